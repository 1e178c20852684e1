"""From the axes of a study's part to its cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pixeldoubt.common.yaml_files import with_yaml_types
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import require
from pixeldoubt.options.method_kinds import HUGGING_FACE_PREFIX
from pixeldoubt.runs import Recipe, load_recipe
from pixeldoubt.studies.cells import Cell, OutsideCell, RunCell, slug
from pixeldoubt.studies.paths import may_be_path, resolve_path, resolve_paths
from pixeldoubt.studies.planning import EvaluationPlan
from pixeldoubt.studies.schema import OutsideEntry, PartEntry

MOST_CELLS = 1000


class Grid:
    """The product of a part's recipes, methods, axes and seeds, and its methods from outside.

    Args:
        folder: The folder of the study's file, where relative paths start.
        part: The part's keys.
        flags: Recipe keys from the command line. They override the file, but may not set a key in
            which the cells differ. `seed` is the exception, and replaces the list of seeds.
    """

    def __init__(self, folder: Path, part: PartEntry, flags: Mapping[str, Any]) -> None:
        require(
            bool(part.recipes or part.outside), "List its recipes, as in `recipes: [scenes/tiny]`."
        )
        self._folder = folder
        self._part = part
        self._recipes = [resolve_path(folder, "recipe", source) for source in part.recipes]
        self._methods = part.methods or {"": {}}  # by default, one method with no name or settings
        require(
            "name" not in {*_fixed_keys(part), *part.grid, *flags},
            "A cell is named by its method. Remove name.",
        )

        self._axes = _axes_of(part)
        self._seeds = self._axes.pop("seed", [None])  # None keeps the seed of the recipe
        self._flags = dict(flags)
        if "seed" in flags:
            self._seeds = [self._flags.pop("seed")]
        # A flag may always set data.root, since moving the data does not change a method.
        varied_keys = set(self._axes).union(*self._methods.values()) - {"data.root"}
        for key in flags:
            require(
                key not in varied_keys, f"Its cells differ in {key}, and would not under --{key}."
            )

        self._plan = EvaluationPlan(folder, part)
        for name in part.outside:
            require(
                name not in self._methods, f"{name} is in both methods and outside. Rename one."
            )

    def cells(self, limit: int) -> list[Cell]:
        """Return the cells: the runs, then the ensembles, then the methods from outside.

        The seeds of one method are neighbours. More cells than `limit` are refused before any
        recipe is read.
        """
        count = self._count_cells()
        require(
            count > 0, "One of its lists is empty, so it has no cell. Fill or remove that list."
        )
        require(count <= limit, f"It has more cells than the limit of {MOST_CELLS:,}.")

        runs = []
        ensembles = []
        for source, method, *values in product(self._recipes, self._methods, *self._axes.values()):
            point = dict(zip(self._axes, values, strict=True))
            seeds = self._seed_cells(source, method, point)
            runs += seeds
            if self._plan.has_ensemble(method):
                ensembles.append(self._ensemble_cell(method, seeds))
        outside = []
        for name, entry in self._part.outside.items():
            outside += self._outside_cells(name, entry, runs)
        return [*runs, *ensembles, *outside]

    def _count_cells(self) -> int:
        count = sum(len(entry.seeds) for entry in self._part.outside.values())
        if self._recipes:
            points = len(self._recipes) * math.prod(len(values) for values in self._axes.values())
            ensembles = sum(self._plan.has_ensemble(method) for method in self._methods)
            count += points * (len(self._methods) * len(self._seeds) + ensembles)
        return count

    def _seed_cells(self, source: str, method: str, point: dict[str, Any]) -> list[RunCell]:
        """Return a cell for each seed of one recipe and method, at one value of each axis."""
        recipes = self._load_recipes(source, self._part.settings | self._methods[method] | point)
        words = [f"{key}={_value_in_name(key, value)}" for key, value in point.items()]
        if method:
            words.insert(0, method)
        run_name = " ".join(word for word in [recipes[0].name, *words] if word)
        # Within a part that has one recipe, its name tells no method from another.
        label = " ".join(words) if words and len(self._recipes) == 1 else run_name

        cells = []
        for recipe in recipes:
            name = slug(f"{run_name} seed{recipe.seed}")
            cell = RunCell(
                name=name,
                method=label,
                seed=recipe.seed,
                data=recipe.data,
                scorings=self._plan.for_cell(name, method, recipe.data),
                recipe=replace(recipe, name=run_name),
            )
            cells.append(cell)
        return cells

    def _load_recipes(self, source: str, settings: Mapping[str, Any]) -> list[Recipe]:
        """Return a recipe for each seed, with the file's settings and then the flags applied."""
        overrides = {key: resolve_path(self._folder, key, value) for key, value in settings.items()}
        overrides |= self._flags
        recipes = []
        for seed in self._seeds:
            seeded = overrides if seed is None else overrides | {"seed": seed}
            recipes.append(load_recipe(source, seeded))
        return recipes

    def _ensemble_cell(self, method: str, members: Sequence[RunCell]) -> RunCell:
        require(len(members) > 1, "An ensemble is of a method's seeds. List two or more.")
        first = members[0]
        name = slug(f"{first.recipe.name} ensemble")
        return replace(
            first,
            name=name,
            scorings=self._plan.for_cell(name, method, first.data, is_ensemble=True),
            recipe=replace(first.recipe, name=f"{first.recipe.name}, ensemble of {len(members)}"),
            members=tuple(members),
        )

    def _outside_cells(
        self, method: str, entry: OutsideEntry, runs: Sequence[RunCell]
    ) -> list[OutsideCell]:
        """Return a cell for each seed of a method that is not trained here."""
        require(
            not (entry.name or entry.seed or entry.trained_on or entry.trained_on_root),
            f"{method} is named by its key, and takes `seeds` and `dataset`. Remove the others.",
        )
        entry = resolve_paths(self._folder, entry)
        entry = replace(entry, name=method, method=self._resolve_source(entry.method))
        data = self._data_of_outside(method, entry, runs)
        cells = []
        for seed in entry.seeds:
            name = slug(f"{data.spec.name} {method} seed{seed}")
            scorings = self._plan.for_cell(name, method, data)
            cells.append(OutsideCell(name, method, seed, data, scorings, entry))
        return cells

    def _resolve_source(self, source: str) -> str:
        """Return an outside method's source, joined to the study's folder if it names a folder."""
        prefix = HUGGING_FACE_PREFIX if source.startswith(HUGGING_FACE_PREFIX) else ""
        path = self._folder / Path(source.removeprefix(prefix)).expanduser()
        return f"{prefix}{path}" if path.is_dir() else source

    def _data_of_outside(
        self, method: str, entry: OutsideEntry, runs: Sequence[RunCell]
    ) -> DataConfig:
        """Return the data that an outside method names, or else that of the part's own runs."""
        if entry.dataset:
            root = self._flags.get("data.root", entry.root)
            data = DataConfig(entry.dataset, root, fold=entry.fold or 0)
        else:
            distinct_data = {
                (run.data.name, run.data.root, run.data.fold, *run.data.held_out) for run in runs
            }
            require(len(distinct_data) == 1, f"Say which `dataset` {method} is for.")
            shared = runs[0].data
            data = DataConfig(shared.name, shared.root, fold=shared.fold, held_out=shared.held_out)
        return replace(data, held_out=list(entry.held_out or data.held_out))


def _fixed_keys(part: PartEntry) -> set[str]:
    """Return the recipe keys that the part's `settings` or any of its `methods` set."""
    return set(part.settings).union(*part.methods.values())


def _axes_of(part: PartEntry) -> dict[str, list[Any]]:
    """Return the values that each varied recipe key takes: `grid`, `fractions` and `seeds`."""
    fixed_keys = _fixed_keys(part)
    for key in part.grid:
        require(key not in fixed_keys, f"{key} is both in the grid and set beside it. Keep one.")
    axes = dict(part.grid)
    for shorthand, key in {"fractions": "data.fraction", "seeds": "seed"}.items():
        values = getattr(part, shorthand)
        if values is not None:
            require(key not in {*fixed_keys, *axes}, f"Give {shorthand} or {key}, not both.")
            axes[key] = values
    return axes


def _value_in_name(key: str, value: Any) -> Any:
    """Return an axis's value as a cell's name shows it.

    That name finds the cell's folder again, so it must not change when the data is moved.
    """
    if may_be_path(key):
        return Path(str(value)).name
    return with_yaml_types(value, exponents=False)
