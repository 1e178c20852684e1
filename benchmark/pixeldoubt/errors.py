"""Mistakes that the user can put right, and other ends that need no traceback."""

import shlex
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_NAMED, _LONGEST_LINE = 5, 2000


class UserError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with 2."""


class DivergedError(UserError):
    """A run's numbers are no longer finite. All ranks raise it, so a caller may go on."""


class UnfinishedError(Exception):
    """The command did what it could, and has said what it could not. It exits with 1."""


class Interrupted(KeyboardInterrupt):
    """A signal asked for a stop, and the work so far has been saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


class Exit(NamedTuple):
    status: int
    message: str

    def show(self) -> None:
        lines = "\n".join(map(_shortened, self.message.split("\n")))
        print(f"pixeldoubt: {lines}", file=sys.stderr, flush=True)


def _shortened(line: str) -> str:
    """A message may quote a user's value. Its start names the place, and its end the fix."""
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} … {line[-half:]}"


def explain(error: BaseException) -> Exit | None:
    """How a command ends on this error. None for a fault of ours, which needs its traceback."""
    if isinstance(error, UserError):
        return Exit(2, str(error))
    if isinstance(error, UnfinishedError):
        return Exit(1, str(error))
    if isinstance(error, OSError) and error.filename is not None:
        return Exit(2, f"Cannot use {error.filename}: {error.strerror}.")
    if isinstance(error, Interrupted):
        return Exit(128 + error.number, str(error))
    if isinstance(error, KeyboardInterrupt):
        return Exit(128 + signal.SIGINT, "Interrupted.")
    return None


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = sorted(known)
    message = f"Unknown {kind} '{name}'."
    listed = len(names) <= 16
    if nearest := get_close_matches(name, names, n=1, cutoff=0.6 if listed else 0.5):
        message += f" Did you mean '{nearest[0]}'?"
    if listed:
        message += f" Choose from: {', '.join(names)}."
    return UserError(message)


def command_line(*arguments: object) -> str:
    """A command of ours, which can be pasted into a shell whatever its paths hold."""
    return shlex.join(["pixeldoubt", *map(str, arguments)])


def flag_of(option: str) -> str:
    return f"--data.{option}" if option in ("root", "fold") else f"--{option.replace('_', '-')}"


def first_few(cases: Sequence[object]) -> str:
    """The first few, for a message."""
    more = f", and {len(cases) - _NAMED} more" if len(cases) > _NAMED else ""
    return ", ".join(map(str, cases[:_NAMED])) + more


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Say where a mistake in the block lies, unless `place` is empty."""
    try:
        yield
    except UserError as error:
        raise UserError(f"In {place}: {error}" if place else str(error)) from error


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown_name_error(kind, name, table)
    return table[name]


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)
