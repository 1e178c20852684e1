"""A study's file, and the cells that it stands for."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from pixeldoubt.data import load_spec
from pixeldoubt.data.corruptions import Corruption, corruptions_named
from pixeldoubt.errors import UserError, look_up, require, unknown
from pixeldoubt.files import check_format
from pixeldoubt.runs import Recipe, Variant, load_recipe
from pixeldoubt.runs.calibration import check_level
from pixeldoubt.runs.recipe import flattened
from pixeldoubt.runs.recipe_files import STUDIES
from pixeldoubt.yaml_files import is_yaml, read_yaml

FORMAT = 1
MOST_CELLS = 1000
_KEYS = (
    "format",
    "about",
    "recipes",
    "settings",
    "methods",
    "grid",
    "fractions",
    "seeds",
    "evaluations",
)
_PATHS = "data.root", "train.start_from", "root"
_NAMES_OR_PATHS = "data.name", "dataset", "recipe"


class Target(NamedTuple):
    """What to evaluate a run on. These are the arguments of `Evaluation`."""

    split: str | None = None
    dataset: str | None = None
    root: str | None = None
    protocol: str | None = None
    samples: int | None = None


class Scoring(NamedTuple):
    target: Target
    variant: Variant
    corruption: Corruption | None


@dataclass(frozen=True)
class Cell:
    """One run, and its evaluations by the names of their records."""

    name: str
    recipe: Recipe
    scorings: dict[str, Scoring]


class Study(NamedTuple):
    name: str
    cells: list[Cell]


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(STUDIES.glob("*.yaml"))}


def load_study(source: str, root: str | None = None) -> Study:
    """Read a shipped study or a YAML file, and check every cell's settings.

    Args:
        root: The folder of the training data, in place of what the file says.
    """
    require(
        not is_yaml(source) or Path(source).is_file(), f"There is no file {source}. Check the path."
    )
    path = Path(source) if is_yaml(source) else look_up("study", source, shipped_studies())
    given = read_yaml(path)
    try:
        cells = list(_Plan(path, given, {"data.root": root} if root else {}).cells())
        names = [cell.name for cell in cells] + [f"{x}/" for cell in cells for x in cell.scorings]
        (name, count), *_ = Counter(name.casefold() for name in names).most_common(1)
        require(count == 1, f"Two cells would share the name {name}. Remove or rename one.")
    except UserError as error:
        raise UserError(f"In {path}: {error}") from error
    return Study(path.stem, cells)


class _Plan:
    def __init__(self, path: Path, given: Any, overrides: dict[str, Any]) -> None:
        self._folder, self._overrides = path.parent, overrides
        given = _mapping("A study", given)
        for key in given.keys() - set(_KEYS):
            raise unknown("key", str(key), _KEYS)
        check_format(path, given.get("format", FORMAT), FORMAT)
        require(bool(given.get("recipes")), "List its recipes, as in `recipes: [scenes/tiny]`.")
        self._recipes = [self._located("recipe", str(x)) for x in _listed(given["recipes"])]
        self._settings = self._flat("settings", given.get("settings"))

        methods = _mapping("methods", given.get("methods"))
        names = read_yaml(path, as_text=True)["methods"] if methods else {}  # `no` is not False
        require(len(names) == len(methods), "YAML reads two methods' names as one. Quote them.")
        pairs = zip(names, methods.values(), strict=True)
        self._methods = {name: self._flat(f"The method {name}", x) for name, x in pairs} or {"": {}}

        self._axes = {key: _listed(x) for key, x in self._flat("grid", given.get("grid")).items()}
        fixed = set(self._settings).union(*self._methods.values())
        require(
            "name" not in fixed | set(self._axes), "A cell is named by its method. Remove name."
        )
        for key in fixed & set(self._axes):
            raise UserError(f"{key} is both in the grid and set beside it. Keep one.")
        for key, axis in ("data.fraction", "fractions"), ("seed", "seeds"):
            if given.get(axis) is not None:
                require(key not in fixed | set(self._axes), f"Give {axis} or {key}, not both.")
                self._axes[key] = _listed(given[axis])
        self._seeds = self._axes.pop("seed", [None])
        for seed in self._seeds:
            require(
                seed is None or type(seed) is int, f"A seed is a whole number, unlike {seed!r}."
            )

        axes = self._recipes, self._methods, self._seeds, *self._axes.values()
        count = math.prod(map(len, axes))
        require(
            count > 0, "One of its lists is empty, so it has no cell. Fill or remove that list."
        )
        require(count <= MOST_CELLS, f"It has {count:,} cells, over the limit of {MOST_CELLS:,}.")
        evaluations = _listed(given.get("evaluations") or [{}])
        self._scorings = [scoring for each in evaluations for scoring in self._scorings_of(each)]

    def cells(self) -> Iterator[Cell]:
        """The seeds of one method are neighbours."""
        for source, method, *values in product(self._recipes, self._methods, *self._axes.values()):
            point = dict(zip(self._axes, values, strict=True))
            settings = self._settings | self._methods[method] | point
            located = {key: self._located(key, value) for key, value in settings.items()}
            recipe = load_recipe(source, located | self._overrides)
            shown = (f"{key}={_shown(key, value)}" for key, value in point.items())
            label = " ".join(filter(None, [recipe.name, method, *shown]))
            suffixes = [_suffix(recipe, scoring) for scoring in self._scorings]
            require(len(set(suffixes)) == len(suffixes), "An evaluation is listed twice. Keep one.")
            for seed in (recipe.seed if seed is None else seed for seed in self._seeds):
                name = _slug(f"{label} seed{seed}")
                scorings = dict(zip((name + x for x in suffixes), self._scorings, strict=True))
                yield Cell(name, replace(recipe, name=label, seed=seed), scorings)

    def _scorings_of(self, given: Any) -> list[Scoring]:
        kinds = get_type_hints(Target) | get_type_hints(Variant)
        kinds |= {"corruption": str | None, "severity": int | None}
        options = dict(_mapping("An evaluation", given))
        for key, value in options.items():
            kind = look_up("key of an evaluation", str(key), kinds)
            is_right = isinstance(value, kind) and isinstance(value, bool) == (kind is bool)
            wanted = getattr(kind, "__name__", kind)
            require(is_right, f"An evaluation's {key} cannot be {value!r}. Give one {wanted}.")
        variant = Variant(**{key: options.pop(key) for key in Variant._fields if key in options})
        if variant.conformal is not None:
            check_level(variant.conformal)
        corruptions = corruptions_named(
            options.pop("corruption", None), options.pop("severity", None)
        )
        target = Target(**{key: self._located(key, value) for key, value in options.items()})
        require(target.samples is None or target.samples > 0, "samples must be at least 1.")
        shifted = [Scoring(target, variant, corruption) for corruption in corruptions]
        return shifted or [Scoring(target, variant, None)]

    def _flat(self, what: str, given: Any) -> dict[str, Any]:
        """Settings by dotted key, whether they were written so or in sections."""
        flat: dict[str, Any] = {}
        for key, value in _mapping(what, given).items():
            flat |= {key: value} if "." in str(key) else flattened({key: value})
        return flat

    def _located(self, key: str, value: Any) -> Any:
        """Paths are as seen from the study's file."""
        is_path = key in _PATHS or (key in _NAMES_OR_PATHS and is_yaml(str(value)))
        return str(self._folder / Path(str(value)).expanduser()) if is_path and value else value


def _suffix(recipe: Recipe, scoring: Scoring) -> str:
    """What a record's name adds to its cell's. This also checks the names in the evaluation."""
    target = scoring.target
    spec = load_spec(target.dataset) if target.dataset else recipe.spec
    spec.protocol(target.protocol)
    if target.split not in (None, spec.validation_split):
        look_up(f"{spec.name} split", target.split or "", spec.splits)
    parts = [target.dataset and spec.name, target.split or spec.reported_split, target.protocol]
    parts += [f"T{target.samples}" if target.samples else None, *scoring.variant.words]
    return "".join(f"-{_slug(str(part))}" for part in (*parts, scoring.corruption) if part)


def _shown(key: str, value: Any) -> Any:
    return Path(str(value)).name if key in _PATHS + _NAMES_OR_PATHS else value


def _slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mapping(what: str, value: Any) -> dict[Any, Any]:
    require(value is None or isinstance(value, dict), f"{what} must be written as `key: value`.")
    return value or {}
