"""Flags, and mistakes in them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, get_args

from pixeldoubt.cli import COMMANDS
from pixeldoubt.distributed import Device
from pixeldoubt.errors import UserError, unknown
from pixeldoubt.evaluation.assessment import EXAMPLES
from pixeldoubt.runs import Variant
from pixeldoubt.runs.recipe_files import OPTIONS, recipe_keys


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None = None) -> None:
        description = description or COMMANDS[command]
        super().__init__(f"pixeldoubt {command}", description=description, allow_abbrev=False)

    def add_root(self, meaning: str) -> None:
        self.add_argument("--data.root", dest="root", metavar="DIR", help=meaning)

    def add_device(self) -> None:
        self.add_argument(
            "--device", choices=get_args(Device), default="auto", help="auto takes a GPU if it can"
        )

    def add_results(self) -> None:
        self.add_argument(
            "results",
            type=Path,
            nargs="?",
            default=Path("results"),
            metavar="RESULTS",
            help="the folder that holds records/ (default: %(default)s)",
        )
        self.add_argument(
            "--out", type=Path, metavar="DIR", help="for the files (default: RESULTS)"
        )
        self.add_argument("--check", action="store_true", help="only exit with 1 if they are stale")

    def add_run(self) -> None:
        self.add_device()
        self.add_argument(
            "run", type=Path, metavar="RUN", help="the folder that train or ensemble wrote"
        )
        self.add_argument(
            "--samples",
            type=int,
            metavar="T",
            help="dropout passes for each member and side (default: the recipe's)",
        )
        self.add_argument("--mirror", action="store_true", help="sample the mirror image too")

    def add_variants(self) -> None:
        self.add_argument(
            "--memory",
            type=float,
            metavar="MB",
            help="for a batch of samples (default: 2000 on a GPU; on a CPU, one at a time)",
        )
        self.add_argument(
            "--tile", type=int, metavar="PIXELS", help="run on tiles of at most this side"
        )
        self.add_argument(
            "--recalibrated", action="store_true", help="apply the factors that calibrate stored"
        )
        self.add_argument(
            "--conformal",
            type=float,
            metavar="LEVEL",
            help="add class sets or depth intervals of this coverage, such as 0.9; after calibrate",
        )

    def add_scoring(self) -> None:
        self.add_argument("--split", help="(default: test; for Cityscapes, val)")
        self.add_argument("--protocol", metavar="NAME", help="(default: the data set's first)")
        self.add_examples()

    def add_examples(self) -> None:
        self.add_argument(
            "--examples",
            type=int,
            default=EXAMPLES,
            metavar="N",
            help="images to keep for the report (default: %(default)s)",
        )

    def add_training(self, arguments: Sequence[str], dataset: str) -> None:
        self.add_argument(
            "--dataset",
            dest="data.name",
            default=argparse.SUPPRESS,
            metavar="NAME|FILE",
            help=f"{dataset}; the same as --data.name",
        )
        self.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
        self.add_argument(
            "--stop-at", type=int, metavar="STEP", help="save and exit after this step"
        )
        self.add_device()
        keys = recipe_keys()
        for argument in arguments:
            if argument.startswith(f"--{OPTIONS}."):
                keys[argument[2:].partition("=")[0]] = argparse.SUPPRESS
        group = self.add_argument_group("the recipe's keys, which these flags override")
        for key, meaning in keys.items():
            group.add_argument(f"--{key}", default=argparse.SUPPRESS, metavar="VALUE", help=meaning)

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        flags = self._option_string_actions
        for argument in arguments:
            flag = argument.partition("=")[0]
            if flag.startswith("--") and flag not in flags:
                error = unknown("flag", flag, set(flags) - {"-h", "--help"})
                raise UserError(f"{error} --help describes them.")
        return self.parse_args(arguments)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def overrides_in(flags: argparse.Namespace) -> dict[str, str]:
    return {
        key: value for key, value in vars(flags).items() if "." in key or key in ("name", "seed")
    }


def variant_in(flags: argparse.Namespace) -> Variant:
    return Variant(flags.mirror, flags.recalibrated, flags.conformal, flags.tile)
