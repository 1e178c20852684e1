"""Paths in a study's file, which are relative to the folder of that file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pixeldoubt.common.yaml_files import is_null, is_yaml
from pixeldoubt.options import ScoringOptions
from pixeldoubt.studies.schema import OutsideEntry

Options = TypeVar("Options", ScoringOptions, OutsideEntry)

_PATH_KEYS = (
    "data.root",
    "data.ids",
    "train.start_from",
    "root",
    "classes",
    "validation",
    "in_distribution",
)
_NAME_OR_PATH_KEYS = "data.name", "dataset", "recipe"
"""The keys whose value is either the name of something shipped, or the path of a YAML file."""


def may_be_path(key: str) -> bool:
    """Return whether the value of a key can be a path."""
    return key in _PATH_KEYS or key in _NAME_OR_PATH_KEYS


def resolve_path(folder: Path, key: str, value: Any) -> Any:
    """Return a key's value, joined to `folder` if it is a path."""
    is_path = key in _PATH_KEYS or (key in _NAME_OR_PATH_KEYS and is_yaml(str(value)))
    if not is_path or is_null(value):
        return value
    return str(folder / Path(str(value)).expanduser())


def resolve_paths(folder: Path, options: Options) -> Options:
    """Return a copy of the options in which each path is joined to `folder`."""
    resolved = {key: resolve_path(folder, key, value) for key, value in vars(options).items()}
    return replace(options, **resolved)
