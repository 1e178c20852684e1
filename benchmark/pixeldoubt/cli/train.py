"""pixeldoubt train"""

import argparse

from pixeldoubt.cli.parser import overrides_in
from pixeldoubt.common.console import say
from pixeldoubt.distributed import World, joined
from pixeldoubt.errors import command_line
from pixeldoubt.reporting import draw_maps
from pixeldoubt.runs import Recipe, RunFolder, load_recipe
from pixeldoubt.training import train


def main(flags: argparse.Namespace) -> None:
    with joined(flags.device) as world:
        train_as_told(load_recipe(flags.recipe, overrides_in(flags)), flags, world)


def train_as_told(recipe: Recipe, flags: argparse.Namespace, world: World) -> None:
    train(recipe, flags.out, world, flags.stop_at, draw_maps)
    if RunFolder(flags.out).weights.exists():
        say(f"Next: {command_line('eval', flags.out)}")
