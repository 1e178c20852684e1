"""From a study's axes to its cells."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pixeldoubt.common.yaml_files import is_null, is_yaml, typed
from pixeldoubt.data import load_spec
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import look_up, require
from pixeldoubt.methods.huggingface_loading import PREFIX
from pixeldoubt.options import ScoringOptions, names_of
from pixeldoubt.runs import Recipe, load_recipe
from pixeldoubt.studies.cells import Cell, OutsideCell, Planned, RunCell
from pixeldoubt.studies.schema import EvaluationEntry, OutsideEntry, PartEntry

MOST_CELLS = 1000
_PATHS = (
    "data.root",
    "data.ids",
    "train.start_from",
    "root",
    "classes",
    "validation",
    "in_distribution",
)
_NAMES_OR_PATHS = "data.name", "dataset", "recipe"


class Grid:
    """`flags` are recipe keys from the command line. They override the file, but not an axis."""

    def __init__(self, folder: Path, given: PartEntry, flags: Mapping[str, Any]) -> None:
        require(
            bool(given.recipes or given.outside),
            "List its recipes, as in `recipes: [scenes/tiny]`.",
        )
        self._folder, self._given, self._flags = folder, given, dict(flags)
        self._recipes = [self._located("recipe", name) for name in given.recipes]
        self._methods, self._axes = given.methods or {"": {}}, dict(given.grid)
        fixed = set(given.settings).union(*self._methods.values())
        require(
            "name" not in {*fixed, *self._axes, *flags},
            "A cell is named by its method. Remove name.",
        )
        for key in self._axes:
            require(key not in fixed, f"{key} is both in the grid and set beside it. Keep one.")
        for key, axis in ("data.fraction", "fractions"), ("seed", "seeds"):
            if (values := getattr(given, axis)) is not None:
                require(key not in {*fixed, *self._axes}, f"Give {axis} or {key}, not both.")
                self._axes[key] = values
        self._seeds = self._axes.pop("seed", [None])
        if "seed" in flags:
            self._seeds = [self._flags.pop("seed")]
        for key in set(self._axes).union(*self._methods.values()) - {"data.root"}:
            require(key not in flags, f"Its cells differ in {key}, and would not under --{key}.")
        self._evaluations = given.evaluations or [("", EvaluationEntry())]
        for name in (name for _, entry in self._evaluations for name in entry.methods or ()):
            look_up("method", name, {**self._methods, **given.outside})
        for name in given.outside:
            require(
                name not in self._methods, f"{name} is in both methods and outside. Rename one."
            )

    def cells(self, room: int) -> list[Cell]:
        """The seeds of one method are neighbours, and the ensembles come after all of them."""
        axes = self._recipes, self._methods, *self._axes.values()
        ensembles = sum(bool(self._entries(name, of_ensemble=True)) for name in self._methods)
        count = math.prod(map(len, axes)) // len(self._methods)
        count *= len(self._methods) * len(self._seeds) + ensembles
        count += sum(len(entry.seeds) for entry in self._given.outside.values())
        require(
            count > 0, "One of its lists is empty, so it has no cell. Fill or remove that list."
        )
        require(count <= room, f"It has more cells than the limit of {MOST_CELLS:,}.")
        runs = [cell for each in product(*axes) for cell in self._cells_at(*each)]
        outside = [x for item in self._given.outside.items() for x in self._outside(*item, runs)]
        return [*sorted(runs, key=lambda cell: bool(cell.members)), *outside]

    def _cells_at(self, source: str, method: str, *values: Any) -> Iterator[RunCell]:
        point = dict(zip(self._axes, values, strict=True))
        settings = self._given.settings | self._methods[method] | point
        settings = {key: self._located(key, value) for key, value in settings.items()} | self._flags
        seeds = [{} if seed is None else {"seed": seed} for seed in self._seeds]
        recipes = [load_recipe(source, settings | seed) for seed in seeds]
        words = [method, *(f"{key}={_shown(key, value)}" for key, value in point.items())]
        label = " ".join(filter(None, [recipes[0].name, *words]))
        short = " ".join(filter(None, words)) if len(self._recipes) == 1 else label

        def cell(name: str, recipe: Recipe, members: tuple[RunCell, ...] = ()) -> RunCell:
            planned = self._planned(slug(name), method, recipe.data, bool(members))
            return RunCell(
                slug(name), short or label, recipe.seed, recipe.data, planned, recipe, members
            )

        runs = tuple(cell(f"{label} seed{x.seed}", replace(x, name=label)) for x in recipes)
        yield from runs
        if self._entries(method, of_ensemble=True):
            require(len(runs) > 1, "An ensemble is of a method's seeds. List two or more.")
            first = replace(runs[0].recipe, name=f"{label}, ensemble of {len(runs)}")
            yield cell(f"{label} ensemble", first, runs)

    def _outside(
        self, name: str, entry: OutsideEntry, runs: list[RunCell]
    ) -> Iterator[OutsideCell]:
        """Unless it names its data, it has that of the study's own runs."""
        require(
            not (entry.name or entry.seed or entry.trained_on or entry.trained_on_root),
            f"{name} is named by its key, and takes `seeds` and `dataset`. Remove the others.",
        )
        entry = replace(self._with_paths(entry), name=name)
        prefix = PREFIX * entry.method.startswith(PREFIX)
        if (path := self._folder / Path(entry.method.removeprefix(prefix)).expanduser()).is_dir():
            entry = replace(entry, method=f"{prefix}{path}")
        if entry.dataset:
            root = self._flags.get("data.root", entry.root)
            data = DataConfig(entry.dataset, root, fold=entry.fold or 0)
        else:
            used = {(x.data.name, x.data.root, x.data.fold, *x.data.held_out) for x in runs}
            require(len(used) == 1, f"Say which `dataset` {name} is for.")
            first = runs[0].data
            data = DataConfig(first.name, first.root, fold=first.fold, held_out=first.held_out)
        data = replace(data, held_out=list(entry.held_out or data.held_out))
        for seed in entry.seeds:
            key = slug(f"{data.spec.name} {name} seed{seed}")
            yield OutsideCell(key, name, seed, data, self._planned(key, name, data, False), entry)

    def _entries(self, method: str, of_ensemble: bool) -> list[tuple[str, EvaluationEntry]]:
        wanted = [(k, x) for k, x in self._evaluations if x.methods is None or method in x.methods]
        require(bool(wanted), f"No evaluation is for the method {method}. Add one, or remove it.")
        return [(label, entry) for label, entry in wanted if entry.ensemble == of_ensemble]

    def _planned(
        self, cell: str, method: str, data: DataConfig, of_ensemble: bool
    ) -> dict[str, Planned]:
        found = []
        for label, entry in self._entries(method, of_ensemble):
            options = self._with_paths(
                ScoringOptions(**{x: getattr(entry, x) for x in names_of(ScoringOptions)})
            )
            clean, sweep = replace(options, corruption=None, severity=None), options.corruptions
            is_labelled = bool(label) and len(sweep) > 1
            found += [Planned(clean, x, f"{label} {x}" if is_labelled else label) for x in sweep]
            found += [] if sweep else [Planned(clean, None, label)]
        planned = {cell + _suffix(data, each): each for each in found}
        require(len(planned) == len(found), "An evaluation is listed twice. Keep one.")
        return planned

    def _with_paths(self, entry: Any) -> Any:
        return replace(entry, **{key: self._located(key, x) for key, x in vars(entry).items()})

    def _located(self, key: str, value: Any) -> Any:
        """Paths are as seen from the study's file."""
        is_path = key in _PATHS or (key in _NAMES_OR_PATHS and is_yaml(str(value)))
        return (
            str(self._folder / Path(str(value)).expanduser())
            if is_path and not is_null(value)
            else value
        )


def _suffix(data: DataConfig, planned: Planned) -> str:
    """What a record's name adds to its cell's. This also checks the names in the evaluation."""
    options = planned.options
    spec = load_spec(options.dataset) if options.dataset else data.spec
    spec.protocol(options.protocol)
    if options.split not in (None, spec.validation_split):
        look_up(f"{spec.name} split", options.split or "", spec.splits)
    parts = [options.dataset and spec.name, options.split or spec.reported_split, options.protocol]
    parts += [options.align, f"T{options.samples}" if options.samples else None]
    words = *parts, *options.variant.words, planned.corruption
    return "".join(f"-{slug(str(word))}" for word in words if word)


def _shown(key: str, value: Any) -> Any:
    """In the name of a cell, and so of a folder that must be found again."""
    return (
        Path(str(value)).name if key in _PATHS + _NAMES_OR_PATHS else typed(value, exponents=False)
    )


def slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")
