"""Mistakes that the user can put right."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class UserError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = sorted(known)
    message = f"Unknown {kind} '{name}'."
    listed = len(names) <= 16
    if nearest := get_close_matches(name, names, n=1, cutoff=0.6 if listed else 0):
        message += f" Did you mean '{nearest[0]}'?"
    if listed:
        message += f" Choose from: {', '.join(names)}."
    return UserError(message)


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)
