"""pixeldoubt train"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.console import say
from pixeldoubt.distributed import joined
from pixeldoubt.reporting import draw_maps
from pixeldoubt.runs import RunFolder, load_recipe
from pixeldoubt.runs.recipe_files import OPTIONS, recipe_keys, shipped_recipes
from pixeldoubt.training import train


def main(arguments: Sequence[str]) -> None:
    parser = Parser("train")
    parser.usage = "%(prog)s RECIPE --out RUN [--KEY VALUE ...]"
    parser.add_argument(
        "recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
    parser.add_argument("--stop-at", type=int, metavar="STEP", help="save and exit after this step")
    parser.add_argument(
        "--dataset",
        dest="data.name",
        default=argparse.SUPPRESS,
        metavar="NAME|FILE",
        help="train on this in place of the recipe's data set; the same as --data.name",
    )
    parser.add_device()
    keys = recipe_keys()
    for argument in arguments:
        if argument.startswith(f"--{OPTIONS}."):
            keys[argument[2:].partition("=")[0]] = argparse.SUPPRESS
    group = parser.add_argument_group("the recipe's keys, which these flags override")
    for key, meaning in keys.items():
        group.add_argument(f"--{key}", default=argparse.SUPPRESS, metavar="VALUE", help=meaning)
    flags = parser.parse(arguments)

    with joined(flags.device) as world:
        recipe = load_recipe(flags.recipe, {k: v for k, v in vars(flags).items() if k in keys})
        train(recipe, flags.out, world, flags.stop_at, draw_maps)
        if RunFolder(flags.out).weights.exists():
            say(f"Next: pixeldoubt eval {flags.out}")
