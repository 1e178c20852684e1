"""The options and the recipe keys, read from the source of the dataclasses that declare them.

A field's docstring is its text in `--help`, and Python keeps such a docstring nowhere but in the
source. Importing `Recipe` would also import torch, so that `--help` and a mistyped flag would each
take seconds.
"""

import ast
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_IMPORT_ROOT = Path(__file__).parents[2]


class Field(NamedTuple):
    """A dataclass field that has a docstring."""

    docstring: str
    """The docstring, on one line."""
    is_bool: bool


def option_fields(class_name: str = "Options") -> dict[str, Field]:
    """Return the fields of a class in `pixeldoubt.options`, by name."""
    return _read_fields("pixeldoubt.options", class_name)


def recipe_fields() -> dict[str, Field]:
    """Return the keys of a recipe, by dotted name, such as `train.steps`."""
    return _read_fields("pixeldoubt.runs.recipe", "Recipe")


@cache
def _read_fields(module: str, class_name: str) -> dict[str, Field]:
    """Return the fields of a class that a module defines or imports. Inherited ones come first."""
    for node in ast.parse(_source_file(module).read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and class_name in (alias.name for alias in node.names):
            return _read_fields(str(node.module), class_name)
        if isinstance(node, ast.ClassDef) and node.name == class_name:
            inherited: dict[str, Field] = {}
            for base in reversed(node.bases):
                inherited |= _read_fields(module, ast.unparse(base))
            return inherited | _own_fields(module, node)
    raise LookupError(f"{module} has no class {class_name}")


def _own_fields(module: str, definition: ast.ClassDef) -> dict[str, Field]:
    """Return the fields in a class's body. A field of a `…Config` type gives that type's fields."""
    fields = {}
    for statement, next_statement in pairwise([*definition.body, None]):
        if not isinstance(statement, ast.AnnAssign):
            continue
        name = ast.unparse(statement.target)
        annotation = ast.unparse(statement.annotation)
        if annotation.endswith("Config"):
            for key, field in _read_fields(module, annotation).items():
                fields[f"{name}.{key}"] = field
        elif isinstance(next_statement, ast.Expr):
            docstring = ast.literal_eval(next_statement.value)
            fields[name] = Field(" ".join(docstring.split()), is_bool=annotation == "bool")
    return fields


def _source_file(module: str) -> Path:
    path = _IMPORT_ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
