"""The units of a study's work."""

from dataclasses import dataclass
from typing import NamedTuple

from pixeldoubt.data.corruptions import Corruption
from pixeldoubt.runs import Recipe, Variant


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
    label: str
    """Its name in the study's file, if it has one."""


@dataclass(frozen=True)
class Cell:
    """One run, and its evaluations by the names of their records."""

    name: str
    method: str
    """What its seeds share, and the other cells of its part do not."""
    recipe: Recipe
    scorings: dict[str, Scoring]
    members: tuple["Cell", ...] = ()
    """If there are any, the run is their ensemble, and the recipe the first one's."""
