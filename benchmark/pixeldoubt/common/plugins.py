"""Classes that are chosen by name: a built-in name, or a user's `module:Class(setting=value)`."""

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

_YAML_WORDS = {"true": True, "false": False, "null": None}
_OWN_FRAMES = 2
"""The frames at the top of a traceback that are ours: `users_code`, and the function using it."""


class Plugin(NamedTuple):
    """The name of a class, and the keyword arguments with which it is built."""

    name: str
    settings: dict[str, Any]

    @classmethod
    def named(cls, text: str) -> Self:
        """Parse a text such as `knn` or `module:Class(k=3)`. Nothing is evaluated or imported."""
        name, bracket, rest = text.strip().partition("(")
        try:
            settings = _parse_settings(bracket + rest) if bracket else {}
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise UserError(
                f"Cannot read the settings in {text}. Name each, and quote any path, as in "
                "module:Class(k=3, weights='best.pt')."
            ) from None
        return cls(name.strip(), settings)

    def __str__(self) -> str:
        """Return the text with its settings sorted, so that equal plug-ins have equal names."""
        if not self.settings:
            return self.name
        settings = ", ".join(f"{key}={value!r}" for key, value in sorted(self.settings.items()))
        return f"{self.name}({settings})"

    def find(self, what: str, base: type, shipped: Mapping[str, type] | None = None) -> Any:
        """Return the class, and import its module if it is a user's.

        Args:
            what: The kind of plug-in, such as "score", for error messages.
            base: The class that it must derive from. This keeps a recipe from elsewhere from
                calling any function or class that it likes.
            shipped: The built-in classes, by their short names.
        """
        if shipped and ":" not in self.name:
            return look_up(what, self.name, shipped)
        imported = self.resolve(what)
        require(isinstance(imported, type), f"The {what} '{self.name}' is no class. Name one.")
        require(
            base in imported.__mro__,
            f"The {what} '{self.name}' is not a subclass of {base.__name__}. Name one that is.",
        )
        return imported

    def resolve(self, what: str) -> Any:
        """Import and return whatever `module:name` names, without checking its kind."""
        with users_code(f"Importing {self.name}"):
            try:
                return pkgutil.resolve_name(self.name)
            except (ImportError, AttributeError, ValueError) as error:
                raise UserError(
                    f"Cannot import the {what} '{self.name}': {error}. Write it as module:Class, "
                    "and install its package or put its folder on PYTHONPATH."
                ) from error

    def build(self, kind: Any, *arguments: Any) -> Any:
        """Return `kind(*arguments, **settings)`, where `kind` is the class that `find` gave."""
        try:
            inspect.signature(kind).bind(*arguments, **self.settings)
        except TypeError as error:
            raise UserError(
                f"Cannot call {self.name} with {len(arguments)} argument(s) and the settings "
                f"{self.settings}: {error}. Change the settings, or its __init__."
            ) from error
        with users_code(f"Making {self.name}"):
            return kind(*arguments, **self.settings)


def _parse_settings(bracketed: str) -> dict[str, Any]:
    """Return the keyword arguments in a text such as `(k=3, mode=fast)`."""
    call = ast.parse(f"f{bracketed}", mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise ValueError("not a single call with keyword arguments alone")
    settings = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            raise ValueError("`**` names no setting")
        settings[keyword.arg] = _parse_value(keyword.value)
    return settings


def _parse_value(node: ast.expr) -> Any:
    """Return a Python literal. A bare word is text, unless it is `true`, `false` or `null`."""
    if isinstance(node, ast.Name):
        return _YAML_WORDS.get(node.id, node.id)
    return ast.literal_eval(node)


def split_plugin_names(text: str) -> list[str]:
    """Split a list such as `energy, knn(k=3, zoom=2)` at the commas that are outside brackets."""
    names: list[str] = []
    for part in text.strip("[] ").split(","):
        is_inside_brackets = bool(names) and names[-1].count("(") > names[-1].count(")")
        if is_inside_brackets:
            names[-1] += f",{part}"
        else:
            names.append(part)
    return [name.strip() for name in names if name.strip()]


def search_working_folder() -> None:
    """Let plug-ins be imported from the working folder.

    Call this only for a name that the user has typed, and never for one that a stored run holds.
    """
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turn an exception in a user's code into a `UserError` with their part of the traceback.

    Args:
        doing: What the block does, such as "Importing my_plugins:Distance".
    """
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        trace = traceback.TracebackException.from_exception(error)
        del trace.stack[:_OWN_FRAMES]
        raise UserError(f"{doing} failed.\n{''.join(trace.format()).rstrip()}") from error
