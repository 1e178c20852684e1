"""From a study's axes to its cells."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from pixeldoubt.data import load_spec
from pixeldoubt.data.corruptions import corruptions_named
from pixeldoubt.errors import UserError, look_up, require
from pixeldoubt.evaluation.studies.cells import Cell, Scoring, Target
from pixeldoubt.evaluation.studies.shapes import listed, mapping, named
from pixeldoubt.runs import Recipe, Variant, load_recipe
from pixeldoubt.runs.calibration import check_level
from pixeldoubt.runs.recipe import flattened
from pixeldoubt.yaml_files import is_yaml

MOST_CELLS = 1000
KEYS = "recipes", "settings", "methods", "grid", "fractions", "seeds", "evaluations"
_PATHS = "data.root", "train.start_from", "root"
_NAMES_OR_PATHS = "data.name", "dataset", "recipe"


class _Wanted(NamedTuple):
    """An evaluation, and which runs get it."""

    scoring: Scoring
    methods: Sequence[str]
    of_ensemble: bool


class Grid:
    """`given` is a study's content as YAML reads it, and `text` the same as it was typed."""

    def __init__(
        self, folder: Path, given: dict[str, Any], text: dict[str, Any], root: str | None
    ) -> None:
        self._folder, self._overrides = folder, {"data.root": root} if root else {}
        require(bool(given.get("recipes")), "List its recipes, as in `recipes: [scenes/tiny]`.")
        self._recipes = [self._located("recipe", str(x)) for x in listed(given["recipes"])]
        self._settings = _flat("settings", given.get("settings"))
        methods = named("methods", given.get("methods"), text.get("methods")) or {"": None}
        self._methods = {name: _flat(f"The method {name}", x) for name, x in methods.items()}

        self._axes = {key: listed(x) for key, x in _flat("grid", given.get("grid")).items()}
        fixed = set(self._settings).union(*self._methods.values())
        require(
            "name" not in fixed | set(self._axes), "A cell is named by its method. Remove name."
        )
        for key in fixed & set(self._axes):
            raise UserError(f"{key} is both in the grid and set beside it. Keep one.")
        for key, axis in ("data.fraction", "fractions"), ("seed", "seeds"):
            if given.get(axis) is not None:
                require(key not in fixed | set(self._axes), f"Give {axis} or {key}, not both.")
                self._axes[key] = listed(given[axis])
        self._seeds = self._axes.pop("seed", [None])
        for seed in self._seeds:
            require(
                seed is None or type(seed) is int, f"A seed is a whole number, unlike {seed!r}."
            )
        self._wanted = [
            wanted
            for evaluation in _evaluations(given.get("evaluations"), text.get("evaluations"))
            for wanted in self._wanted_by(*evaluation)
        ]

    def cells(self, room: int) -> list[Cell]:
        """The seeds of one method are neighbours, and the ensembles come after all of them."""
        axes = self._recipes, self._methods, *self._axes.values()
        ensembles = {name for x in self._wanted if x.of_ensemble for name in x.methods}
        points = math.prod(map(len, axes)) // len(self._methods)
        count = points * (len(self._methods) * len(self._seeds) + len(ensembles))
        require(
            count > 0, "One of its lists is empty, so it has no cell. Fill or remove that list."
        )
        require(count <= room, f"It has more cells than the limit of {MOST_CELLS:,}.")
        cells = [cell for each in product(*axes) for cell in self._cells_at(*each)]
        return sorted(cells, key=lambda cell: bool(cell.members))

    def _cells_at(self, source: str, method: str, *values: Any) -> Iterator[Cell]:
        point = dict(zip(self._axes, values, strict=True))
        settings = self._settings | self._methods[method] | point
        located = {key: self._located(key, value) for key, value in settings.items()}
        recipe = load_recipe(source, located | self._overrides)
        words = [method, *(f"{key}={_shown(key, value)}" for key, value in point.items())]
        label = " ".join(filter(None, [recipe.name, *words]))
        short = " ".join(filter(None, words)) if len(self._recipes) == 1 else label
        wanted = [x for x in self._wanted if method in x.methods]
        require(bool(wanted), f"No evaluation is for the method {method}. Add one, or remove it.")

        def cell(name: str, recipe: Recipe, members: tuple[Cell, ...] = ()) -> Cell:
            own = [x.scoring for x in wanted if x.of_ensemble == bool(members)]
            scorings = {slug(name) + _suffix(recipe, scoring): scoring for scoring in own}
            require(len(scorings) == len(own), "An evaluation is listed twice. Keep one.")
            return Cell(slug(name), short or label, recipe, scorings, members)

        seeds = [recipe.seed if seed is None else seed for seed in self._seeds]
        runs = tuple(cell(f"{label} seed{x}", replace(recipe, name=label, seed=x)) for x in seeds)
        yield from runs
        if any(x.of_ensemble for x in wanted):
            require(len(runs) > 1, "An ensemble is of a method's seeds. List two or more.")
            first = replace(runs[0].recipe, name=f"{label}, ensemble of {len(runs)}")
            yield cell(f"{label} ensemble", first, runs)

    def _wanted_by(self, label: str, given: Any, text: Any) -> list[_Wanted]:
        kinds = get_type_hints(Target) | get_type_hints(Variant)
        kinds |= {"corruption": str | None, "severity": int | None}
        kinds |= {"ensemble": bool, "methods": object}
        options = dict(mapping("An evaluation", given))
        methods = list(self._methods)
        if options.pop("methods", None) is not None:
            methods = list(map(str, listed(text["methods"])))
        for name in methods:
            look_up("method", name, self._methods)
        for key, value in options.items():
            kind = look_up("key of an evaluation", str(key), kinds)
            is_right = isinstance(value, kind) and isinstance(value, bool) == (kind is bool)
            wanted = getattr(kind, "__name__", kind)
            require(is_right, f"An evaluation's {key} cannot be {value!r}. Give one {wanted}.")

        of_ensemble = options.pop("ensemble", False)
        variant = Variant(**{key: options.pop(key) for key in Variant._fields if key in options})
        if variant.conformal is not None:
            check_level(variant.conformal)
        corruptions = corruptions_named(
            options.pop("corruption", None), options.pop("severity", None)
        )
        target = Target(**{key: self._located(key, value) for key, value in options.items()})
        require(target.samples is None or target.samples > 0, "samples must be at least 1.")
        is_sweep = bool(label) and len(corruptions) > 1
        scorings = [
            Scoring(target, variant, x, f"{label} {x}" if is_sweep else label) for x in corruptions
        ] or [Scoring(target, variant, None, label)]
        return [_Wanted(scoring, methods, of_ensemble) for scoring in scorings]

    def _located(self, key: str, value: Any) -> Any:
        """Paths are as seen from the study's file."""
        is_path = key in _PATHS or (key in _NAMES_OR_PATHS and is_yaml(str(value)))
        return str(self._folder / Path(str(value)).expanduser()) if is_path and value else value


def _evaluations(given: Any, text: Any) -> list[tuple[str, Any, Any]]:
    """Each one's name, if they have names, and its content in both readings."""
    if not given:
        return [("", None, None)]
    if isinstance(given, dict) and all(x is None or isinstance(x, dict) for x in given.values()):
        return [(name, x, text[name]) for name, x in named("evaluations", given, text).items()]
    return [("", *pair) for pair in zip(listed(given), listed(text), strict=True)]


def _flat(what: str, given: Any) -> dict[str, Any]:
    """Settings by dotted key, whether they were written so or in sections."""
    flat: dict[str, Any] = {}
    for key, value in mapping(what, given).items():
        flat |= {key: value} if "." in str(key) else flattened({key: value})
    return flat


def _suffix(recipe: Recipe, scoring: Scoring) -> str:
    """What a record's name adds to its cell's. This also checks the names in the evaluation."""
    target = scoring.target
    spec = load_spec(target.dataset) if target.dataset else recipe.spec
    spec.protocol(target.protocol)
    if target.split not in (None, spec.validation_split):
        look_up(f"{spec.name} split", target.split or "", spec.splits)
    parts = [target.dataset and spec.name, target.split or spec.reported_split, target.protocol]
    parts += [f"T{target.samples}" if target.samples else None, *scoring.variant.words]
    return "".join(f"-{slug(str(part))}" for part in (*parts, scoring.corruption) if part)


def _shown(key: str, value: Any) -> Any:
    return Path(str(value)).name if key in _PATHS + _NAMES_OR_PATHS else value


def slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")
