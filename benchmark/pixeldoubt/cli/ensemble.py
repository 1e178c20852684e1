"""pixeldoubt ensemble"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.common.console import say
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.runs import make_ensemble


def main(arguments: Sequence[str]) -> None:
    parser = Parser("ensemble")
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="finished runs, or RUN/snapshots/*"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--name", help="in records (default: made from the members')")
    parser.add_argument(
        "--no-dropout", action="store_true", help="one pass for each member, with dropout off"
    )
    flags = parser.parse(arguments)

    with joined("cpu") as world:
        if world.is_main:
            run = make_ensemble(flags.runs, flags.out, not flags.no_dropout, flags.name)
            print(f"{run.recipe.name}: {run.predictor().samples} pass(es) for each image")
            say(f"Next: {command_line('eval', flags.out)}")
        world.barrier()
