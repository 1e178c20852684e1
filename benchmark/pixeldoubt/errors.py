"""Errors that end a command with a message and no traceback, and helpers that word them."""

import shlex
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_MOST_EXAMPLES = 5
_MOST_CHOICES = 16
_LONGEST_LINE = 2000
"""In characters. A message may quote a user's value, which can be of any length."""
_SIGNAL_STATUS = 128
"""A shell reports death by a signal as this status plus the signal's number."""


class UserError(ValueError):
    """Bad input. The message names the cause and the fix, and the command exits with status 2."""


class DivergedError(UserError):
    """A run's numbers are no longer finite. Every rank raises this, so a caller may go on."""


class UnfinishedError(Exception):
    """A command did only part of its work, and has said which part. It exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal asked for a stop, and the work so far has been saved.

    Args:
        number: The signal's number.
    """

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.signal_number = number


class Exit(NamedTuple):
    """The exit status and the message with which a command ends."""

    status: int
    message: str

    def show(self) -> None:
        """Print the message to standard error."""
        lines = [_shortened(line) for line in self.message.split("\n")]
        print("pixeldoubt: " + "\n".join(lines), file=sys.stderr, flush=True)


def _shortened(line: str) -> str:
    """Return a long line without its middle. Its start names the place, and its end the fix."""
    if len(line) <= _LONGEST_LINE:
        return line
    half = _LONGEST_LINE // 2
    return f"{line[:half]} … {line[-half:]}"


def explain(error: BaseException) -> Exit | None:
    """Return how a command ends on this error, or None for a bug, which needs its traceback."""
    if isinstance(error, UserError):
        return Exit(2, str(error))
    if isinstance(error, UnfinishedError):
        return Exit(1, str(error))
    if isinstance(error, OSError) and error.filename is not None:
        return Exit(2, f"Cannot use {error.filename}: {error.strerror}.")
    if isinstance(error, Interrupted):
        return Exit(_SIGNAL_STATUS + error.signal_number, str(error))
    if isinstance(error, KeyboardInterrupt):
        return Exit(_SIGNAL_STATUS + signal.SIGINT, "Interrupted.")
    return None


def require(condition: bool, message: str) -> None:
    """Raise a `UserError` with this message unless the condition holds."""
    if not condition:
        raise UserError(message)


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Put "In <place>: " before the message of a `UserError` in the block, if there is a place."""
    try:
        yield
    except UserError as error:
        raise UserError(f"In {place}: {error}" if place else str(error)) from error


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    """Return `table[name]`, or raise `unknown_name_error`."""
    if name not in table:
        raise unknown_name_error(kind, name, table)
    return table[name]


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Return the error for a name that is not in `known`, with the nearest name that is.

    Args:
        kind: What the name should be the name of, such as "metric".
    """
    choices = sorted(known)
    lists_choices = len(choices) <= _MOST_CHOICES
    least_similarity = 0.6 if lists_choices else 0.5  # With no list, a weaker guess still helps.
    nearest = get_close_matches(name, choices, n=1, cutoff=least_similarity)

    message = f"Unknown {kind} '{name}'."
    if nearest:
        message += f" Did you mean '{nearest[0]}'?"
    if lists_choices:
        message += f" Choose from: {', '.join(choices)}."
    return UserError(message)


def first_few(cases: Sequence[object]) -> str:
    """Return the start of a list for a message, such as "a, b, c, d, e, and 7 more"."""
    text = ", ".join(str(case) for case in cases[:_MOST_EXAMPLES])
    if len(cases) > _MOST_EXAMPLES:
        text += f", and {len(cases) - _MOST_EXAMPLES} more"
    return text


def command_line(*arguments: object) -> str:
    """Return a pixeldoubt command, quoted so that it can be pasted into a shell."""
    return shlex.join(["pixeldoubt", *map(str, arguments)])


def flag_of(option: str) -> str:
    """Return the command-line flag of an option, such as `--seconds-per-image`."""
    if option in ("root", "fold"):
        return f"--data.{option}"
    return "--" + option.replace("_", "-")
