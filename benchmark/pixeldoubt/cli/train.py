"""pixeldoubt train"""

import argparse
from collections.abc import Sequence

from pixeldoubt.cli.parser import Parser, overrides_in
from pixeldoubt.common.console import say
from pixeldoubt.distributed import World, joined
from pixeldoubt.errors import command_line
from pixeldoubt.reporting import draw_maps
from pixeldoubt.runs import Recipe, RunFolder, load_recipe
from pixeldoubt.runs.recipe_files import shipped_recipes
from pixeldoubt.training import train


def main(arguments: Sequence[str]) -> None:
    parser = Parser("train")
    parser.usage = "%(prog)s RECIPE --out RUN [--KEY VALUE ...]"
    parser.add_argument(
        "recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}"
    )
    parser.add_training(arguments, "train on this in place of the recipe's data set")
    flags = parser.parse(arguments)

    with joined(flags.device) as world:
        train_as_told(load_recipe(flags.recipe, overrides_in(flags)), flags, world)


def train_as_told(recipe: Recipe, flags: argparse.Namespace, world: World) -> None:
    train(recipe, flags.out, world, flags.stop_at, draw_maps)
    if RunFolder(flags.out).weights.exists():
        say(f"Next: {command_line('eval', flags.out)}")
