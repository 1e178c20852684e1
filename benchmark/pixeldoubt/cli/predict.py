"""pixeldoubt predict"""

import argparse

from pixeldoubt.cli.parser import options_in
from pixeldoubt.distributed import World, choose_device
from pixeldoubt.options import Options
from pixeldoubt.workflows.predicting import predict


def main(flags: argparse.Namespace) -> None:
    options, world = Options.of(**options_in(flags)), World(choose_device(flags.device))
    ranking = flags.output, flags.rank_by, flags.region
    count = predict(flags.method, flags.sources, flags.out, options, world, *ranking)
    print(f"Wrote the {flags.output} of {count} image(s) to {flags.out}")
