"""Recipes as YAML: the shipped ones, a user's own, and the resolved one in a run."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

import yaml

from pixeldoubt.common.files import check_format
from pixeldoubt.common.schemas import parse_flag
from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.common.yaml_files import is_null, is_yaml, read_yaml, typed
from pixeldoubt.data import Spec
from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.runs.recipe import Recipe, flattened, usual_decay

FORMAT = 1
OPTIONS = "model.options"
"""The key whose value is a mapping. `model.options.NAME` sets one entry and keeps the rest."""
_TRAINED_ON, _DECAY = "trained_on", "train.weight_decay"
_SECTIONS: dict[str, Any] = {
    name: kind for name, kind in get_type_hints(Recipe).items() if is_dataclass(kind)
}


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
        keys = "name", "task", "size", "classes", "ignore", "palette"
        settings[_TRAINED_ON] = {key: getattr(recipe.spec, key) for key in keys}
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _build(
    settings: dict[str, Any], path: Path, overrides: Mapping[str, Any], spec: Spec | None = None
) -> Recipe:
    defaults = flattened(asdict(Recipe()))
    values = dict(defaults)
    values[_DECAY] = None
    for origin, given in (f" in {path}", settings), ("", overrides):
        if values[_DECAY] == usual_decay(values["train.optimiser"]):
            values[_DECAY] = None  # so that it follows a change of optimiser
        for key, value in given.items():
            if key.startswith(f"{OPTIONS}."):
                option = key.removeprefix(f"{OPTIONS}.")
                one = f"{option}: {value}" if isinstance(value, str) else {option: value}
                values[OPTIONS] = values[OPTIONS] | _converted(OPTIONS, one, origin)
            elif key in defaults:
                values[key] = _converted(key, value, origin)
            else:
                raise unknown_name_error(f"key{origin}", key, defaults)

    sections = {
        section: kind(**{key: values[f"{section}.{key}"] for key in get_type_hints(kind)})
        for section, kind in _SECTIONS.items()
    }
    if spec:
        sections["data"].spec = spec
    return Recipe(values["name"], values["seed"], **sections)


def _locate(source: str | Path) -> tuple[str, Path]:
    shipped, path = shipped_recipes(), Path(source)
    if isinstance(source, str) and source in shipped:
        return source, shipped[source]
    if not path.is_file():
        require(not is_yaml(path), f"There is no file {path}. Check the path.")
        raise unknown_name_error("recipe", str(source), shipped)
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
    check_format(path, typed(given.pop("format", FORMAT)), FORMAT)
    facts = typed(given.pop(_TRAINED_ON, None))
    # A section whose keys are all commented out is null.
    settings = flattened({k: v for k, v in given.items() if not (k in _SECTIONS and is_null(v))})
    if is_yaml(dataset := str(settings.get("data.name"))):  # as seen from the recipe
        settings["data.name"] = str(path.parent / Path(dataset).expanduser())
    if facts:  # a run on a user's own data, which parted subfolders if it predates this key
        settings.setdefault("data.keep_subfolders", False)
    return settings, facts


def _converted(key: str, value: Any, origin: str) -> Any:
    section, _, name = key.rpartition(".")
    return parse_flag(get_type_hints(_SECTIONS.get(section, Recipe))[name], value, key, origin)
