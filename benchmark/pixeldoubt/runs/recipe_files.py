"""Recipes as YAML: the shipped ones, a user's own, and the resolved one in a run."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_type_hints

import yaml
from jsonargparse import ArgumentError, ArgumentParser, set_parsing_settings

from pixeldoubt.data import Spec
from pixeldoubt.errors import UserError, require, unknown
from pixeldoubt.files import SHIPPED, check_format
from pixeldoubt.runs.recipe import Recipe, flattened, usual_decay
from pixeldoubt.yaml_files import check_limits, is_yaml, read_yaml

FORMAT = 1
OPTIONS = "model.options"
"""The key whose value is a mapping. `model.options.NAME` sets one entry and keeps the rest."""
_TRAINED_ON, _DECAY = "trained_on", "train.weight_decay"
_CONFIGS = SHIPPED / "configs"
STUDIES = _CONFIGS / "studies"
_SECTIONS: dict[str, Any] = {
    name: kind for name, kind in get_type_hints(Recipe).items() if is_dataclass(kind)
}


def shipped_recipes() -> dict[str, Path]:
    paths = sorted(_CONFIGS.glob("*/*.yaml"))
    return {f"{path.parent.name}/{path.stem}": path for path in paths if path.parent != STUDIES}


def recipe_keys() -> dict[str, str]:
    """Every dotted key, with the docstring of its field."""
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    meanings = {action.dest: action.help or "" for action in _parser()._actions}
    return {key: meanings[key] for key in flattened(asdict(Recipe()))}


def load_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe.

    Args:
        source: A shipped name, such as `camvid/quick`, or the path of a YAML file.
        overrides: Values by dotted key, such as `{"train.steps": 100}`. Text is parsed as it
            would be on the command line.
    """
    name, path = _locate(source)
    return _build({"name": name} | _read(path)[0], path, overrides or {})


def load_stored_recipe(path: Path) -> Recipe:
    """A run's config.yaml. It opens even if the YAML file of a user's own data set is gone."""
    settings, facts = _read(path)
    if facts and facts["size"]:
        facts["size"] = tuple(facts["size"])
    return _build(settings, path, {}, Spec(**facts) if facts else None)


def changed_recipe(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Another recipe, with these values by dotted key."""
    return _build(flattened(recipe.as_json()), Path(), overrides)


def dump_recipe(recipe: Recipe) -> str:
    settings = {"format": FORMAT, **recipe.as_json()}
    if is_yaml(recipe.data.name):
        keys = "name", "task", "size", "classes", "ignore"
        settings[_TRAINED_ON] = {key: getattr(recipe.spec, key) for key in keys}
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _build(
    settings: dict[str, Any], path: Path, overrides: Mapping[str, Any], spec: Spec | None = None
) -> Recipe:
    defaults = flattened(asdict(Recipe()))
    parser = _parser()
    values = dict(defaults)
    values[_DECAY] = None
    for origin, given in (f" in {path}", settings), ("", overrides):
        if values[_DECAY] == usual_decay(values["train.optimiser"]):
            values[_DECAY] = None  # so that it follows a change of optimiser
        for key, value in given.items():
            if key.startswith(f"{OPTIONS}."):
                option = key.removeprefix(f"{OPTIONS}.")
                one = f"{option}: {value}" if isinstance(value, str) else {option: value}
                values[OPTIONS] = values[OPTIONS] | _converted(parser, OPTIONS, one, origin)
            elif key in defaults:
                values[key] = _converted(parser, key, value, origin)
            else:
                raise unknown(f"key{origin}", key, defaults)

    sections = {
        section: kind(**{key: values[f"{section}.{key}"] for key in get_type_hints(kind)})
        for section, kind in _SECTIONS.items()
    }
    if spec:
        sections["data"].spec = spec
    return Recipe(values["name"], values["seed"], **sections)


def _parser() -> ArgumentParser:
    """Checks and converts values by the annotations of the recipe's fields."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Recipe)
    return parser


def _locate(source: str | Path) -> tuple[str, Path]:
    shipped, path = shipped_recipes(), Path(source)
    if isinstance(source, str) and source in shipped:
        return source, shipped[source]
    if not path.is_file():
        require(not is_yaml(path), f"There is no file {path}. Check the path.")
        raise unknown("recipe", str(source), shipped)
    return path.stem, path


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """A file's values by dotted key, and the facts of its data set if a run wrote any there."""
    given = read_yaml(path)
    require(isinstance(given, dict), f"{path} is not a recipe: write its keys as `key: value`.")
    recipe = "nyuv2/quick" if given.get("task") == "depth" else "camvid/quick"
    require(
        not {"task", "splits"} <= given.keys(),
        f"{path} describes a data set. Give a recipe for its task, and the file after it: "
        + shlex.join([recipe, "--dataset", str(path)]),
    )
    check_format(path, given.pop("format", FORMAT), FORMAT)
    facts = given.pop(_TRAINED_ON, None)
    # A section whose keys are all commented out is null.
    settings = flattened({k: v for k, v in given.items() if not (k in _SECTIONS and v is None)})
    if is_yaml(dataset := str(settings.get("data.name"))):  # as seen from the recipe
        settings["data.name"] = str(path.parent / Path(dataset).expanduser())
    return settings, facts


def _converted(parser: ArgumentParser, key: str, value: Any, origin: str) -> Any:
    section, _, name = key.rpartition(".")
    kind = get_type_hints(_SECTIONS.get(section, Recipe))[name]
    for text in value if isinstance(value, list) else [value]:
        if isinstance(text, str):
            check_limits(f"{key}{origin}", text)
    with suppress(ArgumentError):
        converted = parser.parse_object({key: value}, defaults=False)[key]
        if converted is not None or NoneType in get_args(kind):  # jsonargparse lets any null pass
            return converted
    expected = kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")
    raise UserError(f"{key}{origin} cannot be {value!r}. Give a value of the type {expected}.")
