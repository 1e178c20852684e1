"""The `train` command."""

import argparse
from pathlib import Path

from pixeldoubt.cli.parser import recipe_overrides
from pixeldoubt.common.console import say
from pixeldoubt.distributed import World, joined
from pixeldoubt.errors import command_line
from pixeldoubt.reporting import draw_maps
from pixeldoubt.runs import Recipe, RunFolder, load_recipe
from pixeldoubt.training import train


def main(flags: argparse.Namespace) -> None:
    """Train a recipe, or resume its training."""
    with joined(flags.device) as world:
        recipe = load_recipe(flags.recipe, recipe_overrides(flags))
        train_recipe(recipe, flags.out, flags.stop_at, world)


def train_recipe(recipe: Recipe, out: Path, stop_at: int | None, world: World) -> None:
    """Train a recipe into `out`. If the run finishes, print the command that evaluates it."""
    train(recipe, out, world, stop_at=stop_at, draw_maps=draw_maps)
    if RunFolder(out).weights.exists():
        say(f"Next: {command_line('eval', out)}")
