"""The argument parser, with the flags that several commands share."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pixeldoubt.cli.declarations import Field, option_fields, recipe_fields
from pixeldoubt.errors import UserError, flag_of, unknown_name_error

HELP_FLAGS = ("-h", "--help")

_OPTION_PREFIX = "option "
"""Marks the options among the parsed flags. An option and a recipe key may have the same name."""
_MODEL_OPTION_PREFIX = "model.options."
"""Begins the recipe keys that are passed on to the network, and so may have any name."""
_METAVARS = {
    "classes": "FILE",
    "conformal": "LEVEL",
    "dataset": "NAME|FILE",
    "examples": "N",
    "export": "DIR",
    "fit_on": "DIR|NAME",
    "fold": "N",
    "held_out": "A,B",
    "in_distribution": "DIR",
    "limit": "N",
    "memory": "MB",
    "metrics": "A,B",
    "parameters": "N",
    "pretrained": "true|false",
    "root": "DIR",
    "samples": "T",
    "scores": "A,B",
    "seconds_per_image": "S",
    "seed": "N",
    "severity": "N",
    "size": "HxW",
    "threshold": "FILE",
    "tile": "PIXELS",
    "trained_on": "NAME|FILE",
    "trained_on_root": "DIR",
    "validation": "DIR",
}
"""What stands for an option's value in `--help`, where that is not the option's name."""


class Parser(argparse.ArgumentParser):
    """The parser of one command. A mistake raises a `UserError`, and does not exit."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"pixeldoubt {command}", description=description, allow_abbrev=False)
        self._takes_recipe_keys = False

    def add_data_root(self, help_text: str) -> None:
        """Add `--data.root`, which is parsed as `root`."""
        self.add_argument("--data.root", dest="root", metavar="DIR", help=help_text)

    def add_device(self, default: str = "auto") -> None:
        """Add `--device`."""
        self.add_argument(
            "--device",
            choices=["auto", "cpu", "cuda", "mps"],
            default=default,
            help="Where to compute. auto takes a CUDA GPU if there is one (default: %(default)s).",
        )

    def add_all_metrics(self) -> None:
        """Add `--all`, which is parsed as `all_metrics`."""
        self.add_argument(
            "--all",
            dest="all_metrics",
            action="store_true",
            help="Print every metric, and not only the main ones.",
        )

    def add_options(self, *names: str, title: str | None = None, help_text: str = "") -> None:
        """Add a flag for each of these fields of `Options`. `given_options` collects them.

        Their values stay text here, because `Options` converts and checks them.

        Args:
            title: A heading for these flags in `--help`.
            help_text: Replaces a field's docstring, where that does not suit this command.
        """
        group = self.add_argument_group(title) if title else self
        for name in names:
            field = option_fields()[name]
            settings: dict[str, Any]
            if field.is_bool:
                settings = {"action": "store_true"}
            else:
                settings = {"metavar": _METAVARS.get(name, name.upper())}
            group.add_argument(
                flag_of(name),
                dest=_OPTION_PREFIX + name,
                default=argparse.SUPPRESS,
                help=help_text or _help_text(field),
                **settings,
            )

    def add_recipe_keys(self, hidden: bool = False) -> None:
        """Add a flag for each key of a recipe. `recipe_overrides` collects them.

        Args:
            hidden: Leave the flags out of `--help`.
        """
        self._takes_recipe_keys = True
        group = self.add_argument_group("the recipe's keys, which these flags override")
        for key, field in recipe_fields().items():
            group.add_argument(
                f"--{key}",
                default=argparse.SUPPRESS,
                metavar="VALUE",
                help=argparse.SUPPRESS if hidden else _help_text(field),
            )

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Return the parsed flags. An unknown flag is refused, with the nearest known one."""
        known_flags = self._option_string_actions
        for argument in arguments:
            flag = argument.partition("=")[0]
            if not flag.startswith("--") or flag in known_flags:
                continue
            if self._takes_recipe_keys and flag.startswith(f"--{_MODEL_OPTION_PREFIX}"):
                self.add_argument(flag, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
            else:
                error = unknown_name_error("flag", flag, known_flags.keys() - HELP_FLAGS)
                raise UserError(f"{error} --help describes them.")
        return self.parse_args(arguments)

    def error(self, message: str) -> NoReturn:
        """Raise a `UserError`, where argparse would print its usage and exit."""
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def recipe_overrides(flags: argparse.Namespace) -> dict[str, str]:
    """Return the recipe keys that the user gave, by dotted name."""
    return {
        key: value
        for key, value in vars(flags).items()
        if key in recipe_fields() or key.startswith(_MODEL_OPTION_PREFIX)
    }


def given_options(flags: argparse.Namespace) -> dict[str, Any]:
    """Return the options that the user gave, as keywords for `Options.of`."""
    return {
        key.removeprefix(_OPTION_PREFIX): value
        for key, value in vars(flags).items()
        if key.startswith(_OPTION_PREFIX)
    }


def _help_text(field: Field) -> str:
    return field.docstring.replace("%", "%%")  # argparse reads % as the start of a format.
