"""pixeldoubt distill"""

import argparse

from pixeldoubt.cli.parser import overrides_in
from pixeldoubt.cli.train import train_as_told
from pixeldoubt.distributed import joined
from pixeldoubt.runs import load_run, student_recipe


def main(flags: argparse.Namespace) -> None:
    with joined(flags.device) as world:
        recipe = student_recipe(load_run(flags.teacher, "cpu"), overrides_in(flags))
        train_as_told(recipe, flags, world)
