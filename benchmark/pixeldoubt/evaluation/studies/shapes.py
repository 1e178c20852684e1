"""The shapes that a value in a study's file may take."""

from collections.abc import Sequence
from typing import Any

from pixeldoubt.errors import require, unknown


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def mapping(what: str, value: Any, keys: Sequence[str] = ()) -> dict[Any, Any]:
    """With `keys`, it may have no others."""
    require(value is None or isinstance(value, dict), f"{what} must be written as `key: value`.")
    for key in value if value and keys else ():
        if key not in keys:
            raise unknown("key", str(key), keys)
    return value or {}


def named(what: str, value: Any, as_text: Any) -> dict[str, Any]:
    """A mapping under its names as they were typed: `no` is not False."""
    if not mapping(what, value):
        return {}
    require(len(as_text) == len(value), f"YAML reads two names of {what} as one. Quote them.")
    return dict(zip(as_text, value.values(), strict=True))
