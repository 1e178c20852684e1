"""Classes by name: a short one of ours, or a user's `module:Class(setting=value, ...)`."""

import ast
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from pixeldoubt.errors import UserError, look_up, require

_WORDS = {"true": True, "false": False, "null": None}


class Plugin(NamedTuple):
    name: str
    settings: dict[str, Any]

    @classmethod
    def named(cls, text: str) -> Self:
        """The settings are Python literals or bare words. Nothing is evaluated or imported."""
        name, bracket, rest = text.strip().partition("(")
        try:
            call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
            if call.args or call.func.id != "f" or not all(x.arg for x in call.keywords):
                raise ValueError
            return cls(name.strip(), {x.arg: _literal(x.value) for x in call.keywords})
        except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError):
            raise UserError(
                f"Cannot read the settings in {text}. Name each, and quote any path, as in "
                "module:Class(k=3, weights='best.pt')."
            ) from None

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in sorted(self.settings.items()))
        return f"{self.name}({settings})" if settings else self.name

    def find(self, what: str, base: type, shipped: Mapping[str, type] | None = None) -> Any:
        """Its class. That must derive from `base`, whatever a recipe from elsewhere may name."""
        if shipped and ":" not in self.name:
            return look_up(what, self.name, shipped)
        with users_code(f"Importing {self.name}"):
            try:
                kind = pkgutil.resolve_name(self.name)
            except (ImportError, AttributeError, ValueError) as error:
                raise UserError(
                    f"Cannot import the {what} '{self.name}': {error}. Write it as module:Class, "
                    "and install its package or put its folder on PYTHONPATH."
                ) from error
        require(isinstance(kind, type), f"The {what} '{self.name}' is no class. Name one.")
        require(
            base in kind.__mro__,
            f"The {what} '{self.name}' is not a subclass of {base.__name__}. Name one that is.",
        )
        return kind

    def build(self, kind: Any, *arguments: Any) -> Any:
        try:
            inspect.signature(kind).bind(*arguments, **self.settings)
        except TypeError as error:
            raise UserError(
                f"Cannot call {self.name} with {len(arguments)} argument(s) and the settings "
                f"{self.settings}: {error}. Change the settings, or its __init__."
            ) from error
        with users_code(f"Making {self.name}"):
            return kind(*arguments, **self.settings)


def _literal(node: ast.expr) -> Any:
    return _WORDS.get(node.id, node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)


def names_in(text: str) -> list[str]:
    """From a list with commas, which may stand between a plug-in's settings too."""
    names = [""]
    for part in text.strip("[] ").split(","):
        is_inside = names[-1].count("(") > names[-1].count(")")
        names[-1:] = [f"{names[-1]},{part}"] if is_inside else [names[-1], part]
    return list(filter(None, map(str.strip, names)))


def search_working_folder() -> None:
    """For a name that the user has typed. One that a stored run holds never earns this."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Make what the block raises one message, with the part of the traceback that is theirs."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        found = traceback.TracebackException.from_exception(error)
        found.stack[:] = found.stack[2:]  # this function, and the one that holds the block
        raise UserError(f"{doing} failed.\n{''.join(found.format()).rstrip()}") from error
