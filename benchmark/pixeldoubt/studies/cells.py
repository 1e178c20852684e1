"""The units of a study's work."""

from dataclasses import dataclass
from typing import NamedTuple

from pixeldoubt.data.loading import DataConfig
from pixeldoubt.data.shifts import Corruption
from pixeldoubt.evaluation.options import Scoring
from pixeldoubt.runs import Recipe
from pixeldoubt.studies.schema import OutsideEntry


class Planned(NamedTuple):
    """One evaluation."""

    options: Scoring
    """Of the clean images."""
    corruption: Corruption | None
    label: str
    """Its name in the study's file, if it has one."""


@dataclass(frozen=True)
class Cell:
    """One seed of one method, and its evaluations by the names of their records."""

    name: str
    method: str
    """What its seeds share, and the other cells of its part do not."""
    seed: int
    data: DataConfig
    scorings: dict[str, Planned]


@dataclass(frozen=True)
class RunCell(Cell):
    recipe: Recipe
    members: tuple["RunCell", ...] = ()
    """If there are any, the run is their ensemble, and the recipe the first one's."""


@dataclass(frozen=True)
class OutsideCell(Cell):
    entry: OutsideEntry
