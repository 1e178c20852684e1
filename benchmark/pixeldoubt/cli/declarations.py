"""The fields of our dataclasses, read from their source. Importing them would import torch."""

import ast
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[2]


class Field(NamedTuple):
    meaning: str
    """Its docstring."""
    is_switch: bool


def options(kind: str = "Options") -> dict[str, Field]:
    return _fields("pixeldoubt.options", kind)


def recipe_keys() -> dict[str, Field]:
    return _fields("pixeldoubt.runs.recipe", "Recipe")


@cache
def _fields(module: str, name: str) -> dict[str, Field]:
    """With those that it inherits. Those of a field that is a `…Config` have dotted names."""
    path = _ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return _fields(str(node.module), name)
        if isinstance(node, ast.ClassDef) and node.name == name:
            bases = (_fields(module, ast.unparse(base)) for base in reversed(node.bases))
            return {k: x for each in (*bases, _own(module, node)) for k, x in each.items()}
    raise LookupError(f"{module} has no class {name}")


def _own(module: str, node: ast.ClassDef) -> dict[str, Field]:
    found: dict[str, Field] = {}
    for line, following in pairwise([*node.body, ast.Pass()]):
        if not isinstance(line, ast.AnnAssign):
            continue
        name, kind = ast.unparse(line.target), ast.unparse(line.annotation)
        if kind.endswith("Config"):
            found |= {f"{name}.{key}": field for key, field in _fields(module, kind).items()}
        elif isinstance(following, ast.Expr):
            found[name] = Field(" ".join(ast.literal_eval(following.value).split()), kind == "bool")
    return found
