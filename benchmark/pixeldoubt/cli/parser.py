"""Flags, and mistakes in them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from pixeldoubt.cli.declarations import options, recipe_keys
from pixeldoubt.errors import UserError, flag_of, unknown_name_error

_OPTION = "option "
_VALUES = {
    **dict.fromkeys(["root", "trained_on_root", "validation", "in_distribution", "export"], "DIR"),
    **dict.fromkeys(["severity", "examples", "seed", "parameters", "fold"], "N"),
    **dict.fromkeys(["dataset", "trained_on"], "NAME|FILE"),
    **dict.fromkeys(["scores", "metrics", "held_out"], "A,B"),
    **{"samples": "T", "memory": "MB", "tile": "PIXELS", "conformal": "LEVEL", "classes": "FILE"},
    **{"pretrained": "true|false", "seconds_per_image": "S"},
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, arguments: Sequence[str]) -> None:
        super().__init__(f"pixeldoubt {command}", description=description, allow_abbrev=False)
        self._arguments = arguments

    def add_root(self, meaning: str) -> None:
        self.add_argument("--data.root", dest="root", metavar="DIR", help=meaning)

    def add_device(self, default: str = "auto") -> None:
        devices, meaning = ("auto", "cpu", "cuda", "mps"), "auto takes a CUDA GPU if there is one"
        self.add_argument("--device", choices=devices, default=default, help=meaning)

    def add_all(self) -> None:
        self.add_argument("--all", action="store_true", help="print every metric, and not ten")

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

    def add_method(self) -> None:
        self.add_device()
        self.add_argument(
            "method",
            metavar="METHOD",
            help="the folder of a run, hf:ID_OR_FOLDER, or module:Class(setting=value)",
        )

    def add_options(self, *names: str, title: str | None = None) -> None:
        """Some of `Options`, which checks their values."""
        group, fields = self.add_argument_group(title) if title else self, options()
        for name in names:
            how: dict[str, Any] = {"metavar": _VALUES.get(name, name.upper())}
            group.add_argument(
                flag_of(name),
                dest=_OPTION + name,
                default=argparse.SUPPRESS,
                help=fields[name].meaning,
                **({"action": "store_true"} if fields[name].is_switch else how),
            )

    def add_training(self, dataset: str) -> None:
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
        self.add_recipe_keys()

    def add_recipe_keys(self, are_listed: bool = True) -> None:
        keys = {k: x.meaning if are_listed else argparse.SUPPRESS for k, x in recipe_keys().items()}
        for argument in self._arguments:
            if argument.startswith("--model.options."):
                keys[argument[2:].partition("=")[0]] = argparse.SUPPRESS
        group = self.add_argument_group("the recipe's keys, which these flags override")
        for key, meaning in keys.items():
            group.add_argument(f"--{key}", default=argparse.SUPPRESS, metavar="VALUE", help=meaning)

    def parse(self) -> argparse.Namespace:
        flags = self._option_string_actions
        for argument in self._arguments:
            flag = argument.partition("=")[0]
            if flag.startswith("--") and flag not in flags:
                error = unknown_name_error("flag", flag, set(flags) - {"-h", "--help"})
                raise UserError(f"{error} --help describes them.")
        return self.parse_args(self._arguments)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def overrides_in(flags: argparse.Namespace) -> dict[str, str]:
    return {
        key: value for key, value in vars(flags).items() if "." in key or key in ("name", "seed")
    }


def options_in(flags: argparse.Namespace) -> dict[str, Any]:
    return {
        key.removeprefix(_OPTION): x for key, x in vars(flags).items() if key.startswith(_OPTION)
    }
