"""The `predict` command."""

import argparse

from pixeldoubt.cli.parser import given_options
from pixeldoubt.distributed import World, choose_device
from pixeldoubt.options import Options
from pixeldoubt.workflows.predicting import predict


def main(flags: argparse.Namespace) -> None:
    """Write a method's maps, ranking or label ids for some photos and videos."""
    options = Options.of(**given_options(flags))
    world = World(choose_device(flags.device))
    count = predict(
        flags.method,
        flags.sources,
        flags.out,
        options,
        world,
        output=flags.output,
        rank_by=flags.rank_by,
        region=flags.region,
    )
    print(f"Wrote the {flags.output} of {count} image(s) to {flags.out}")
