"""Recipes as YAML: the shipped ones, a user's own, and the resolved one in a run."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import yaml

from pixeldoubt.common.files import check_format
from pixeldoubt.common.schemas import parse_flag
from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.common.yaml_files import is_null, is_yaml, read_yaml, with_yaml_types
from pixeldoubt.data import Spec
from pixeldoubt.errors import UserError, require, unknown_name_error
from pixeldoubt.runs.recipe import Recipe, flattened, usual_decay

FORMAT = 1
OPTIONS = "model.options"
"""The key whose value is a mapping. `model.options.NAME` sets one entry and keeps the rest."""
_TRAINED_ON = "trained_on"
"""The key under which a run's config.yaml describes a user's own data set."""
_TRAINED_ON_FIELDS = "name", "task", "size", "classes", "ignore", "palette"
_WEIGHT_DECAY = "train.weight_decay"
_SECTIONS: dict[str, Any] = {
    name: kind for name, kind in get_type_hints(Recipe).items() if is_dataclass(kind)
}


class _RecipeFile(NamedTuple):
    settings: dict[str, Any]
    """The file's values by dotted key."""
    trained_on: dict[str, Any] | None
    """The facts of a user's own data set, if a run wrote the file."""


def load_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe.

    Args:
        source: A shipped name, such as `camvid/quick`, or the path of a YAML file.
        overrides: Values by dotted key, such as `{"train.steps": 100}`. Text is parsed as it
            would be on the command line.
    """
    name, path = _locate(source)
    return _build({"name": name} | _read(path).settings, path, overrides or {})


def load_stored_recipe(path: Path) -> Recipe:
    """Read a run's config.yaml. It opens even if the YAML file of a user's own data set is gone."""
    settings, trained_on = _read(path)
    if not trained_on:
        return _build(settings, path, {})
    if trained_on["size"]:
        trained_on["size"] = tuple(trained_on["size"])
    return _build(settings, path, {}, Spec(**trained_on))


def changed_recipe(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Return a copy of a recipe with these values, by dotted key."""
    return _build(flattened(recipe.as_json()), Path(), overrides)


def dump_recipe(recipe: Recipe) -> str:
    """Return the text of a run's config.yaml."""
    settings = {"format": FORMAT, **recipe.as_json()}
    if is_yaml(recipe.data.name):
        settings[_TRAINED_ON] = {name: getattr(recipe.spec, name) for name in _TRAINED_ON_FIELDS}
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _build(
    settings: dict[str, Any], path: Path, overrides: Mapping[str, Any], spec: Spec | None = None
) -> Recipe:
    """Return the default recipe, changed by a file's settings and then by the overrides.

    Args:
        spec: The data set's facts, if they are not to be read from its file.
    """
    values = flattened(asdict(Recipe()))
    _apply(settings, values, origin=f" in {path}")
    _apply(overrides, values, origin="")
    sections = {
        section: kind(**{key: values[f"{section}.{key}"] for key in get_type_hints(kind)})
        for section, kind in _SECTIONS.items()
    }
    if spec:
        sections["data"].spec = spec
    return Recipe(values["name"], values["seed"], **sections)


def _apply(changes: Mapping[str, Any], values: dict[str, Any], origin: str) -> None:
    """Check some changes and write them into `values`. `origin` names their file in errors."""
    if values[_WEIGHT_DECAY] == usual_decay(values["train.optimiser"]):
        values[_WEIGHT_DECAY] = None  # so that it follows a change of optimiser
    for key, value in changes.items():
        if key.startswith(f"{OPTIONS}."):
            option = key.removeprefix(f"{OPTIONS}.")
            entry = f"{option}: {value}" if isinstance(value, str) else {option: value}
            values[OPTIONS] = values[OPTIONS] | _parse_value(OPTIONS, entry, origin)
        elif key in values:
            values[key] = _parse_value(key, value, origin)
        else:
            raise unknown_name_error(f"key{origin}", key, values)


def _parse_value(key: str, value: Any, origin: str) -> Any:
    section, _, name = key.rpartition(".")
    field_type = get_type_hints(_SECTIONS.get(section, Recipe))[name]
    return parse_flag(field_type, value, key, origin)


def _locate(source: str | Path) -> tuple[str, Path]:
    """Return a recipe's name and its file."""
    shipped = shipped_recipes()
    if isinstance(source, str) and source in shipped:
        return source, shipped[source]
    path = Path(source)
    if not path.is_file():
        require(not is_yaml(path), f"There is no file {path}. Check the path.")
        raise unknown_name_error("recipe", str(source), shipped)
    return path.stem, path


def _read(path: Path) -> _RecipeFile:
    content = read_yaml(path)
    require(isinstance(content, dict), f"{path} is not a recipe: write its keys as `key: value`.")
    if "task" in content and "splits" in content:
        recipe = "nyuv2/quick" if content["task"] == "depth" else "camvid/quick"
        raise UserError(
            f"{path} describes a data set. Give a recipe for its task, and the file after it: "
            + shlex.join([recipe, "--dataset", str(path)])
        )
    check_format(path, with_yaml_types(content.pop("format", FORMAT)), FORMAT)
    trained_on = with_yaml_types(content.pop(_TRAINED_ON, None))
    for section in _SECTIONS:
        if section in content and is_null(content[section]):  # Its keys are all commented out.
            del content[section]
    settings = flattened(content)

    dataset = str(settings.get("data.name"))
    if is_yaml(dataset):  # A data set's file is named relative to the recipe.
        settings["data.name"] = str(path.parent / Path(dataset).expanduser())
    if trained_on:
        # A run that was stored without this key spread each subfolder over all splits.
        settings.setdefault("data.keep_subfolders", False)
    return _RecipeFile(settings, trained_on)
