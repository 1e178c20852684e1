"""The `ensemble` command."""

import argparse

from pixeldoubt.common.console import say
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.runs import make_ensemble


def main(flags: argparse.Namespace) -> None:
    """Copy some runs into an ensemble. Under torchrun, rank 0 copies and the others wait."""
    with joined("cpu") as world:
        if world.is_main:
            run = make_ensemble(
                flags.runs, flags.out, dropout=not flags.no_dropout, name=flags.name
            )
            print(f"{run.recipe.name}: {run.predictor().samples} pass(es) for each image")
            say(f"Next: {command_line('eval', flags.out)}")
        world.barrier()
