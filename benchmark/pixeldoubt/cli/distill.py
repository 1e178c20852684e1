"""The `distill` command."""

import argparse

from pixeldoubt.cli.parser import recipe_overrides
from pixeldoubt.cli.train import train_recipe
from pixeldoubt.distributed import joined
from pixeldoubt.runs import load_run, student_recipe


def main(flags: argparse.Namespace) -> None:
    """Train a student of a finished run, or resume its training."""
    with joined(flags.device) as world:
        recipe = student_recipe(load_run(flags.teacher, "cpu"), recipe_overrides(flags))
        train_recipe(recipe, flags.out, flags.stop_at, world)
