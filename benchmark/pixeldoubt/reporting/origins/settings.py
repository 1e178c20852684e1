"""How a record's settings differ from those of a shipped recipe."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.runs import load_recipe
from pixeldoubt.runs.recipe import Recipe

Settings = Mapping[str, Any]
"""A recipe's values by dotted key, such as `train.steps`."""

_NOT_COMPARED = "seed", "data.name", "data.classes", "eval.samples"
"""The settings that follow from a command's own flags: `--seed`, `--dataset` and `--samples`."""


def base_recipe_of(name: str) -> str | None:
    """Return the shipped recipe that a method's name begins with, if there is one."""
    first_word = re.split("[ ,]", name)[0]
    return first_word if first_word in shipped_recipes() else None


@cache
def shipped_recipe(name: str) -> Recipe:
    """Return a shipped recipe, which is read only once."""
    return load_recipe(name)


@cache
def shipped_settings(name: str) -> Settings:
    """Return those settings of a shipped recipe that a record stores."""
    return shipped_recipe(name).essentials()


def changed_settings(settings: Settings, base: Settings) -> dict[str, Any]:
    """Return the settings that differ from the base's, in the base's order."""
    return {
        key: settings[key]
        for key, base_value in base.items()
        if key not in _NOT_COMPARED and key in settings and settings[key] != base_value
    }


def as_typed(value: object) -> str:
    """Return a setting's value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
