"""The units of a study's work."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.user_code import file_hash
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.shifts import Corruption
from pixeldoubt.methods.huggingface_loading import PREFIX
from pixeldoubt.options import ScoringOptions
from pixeldoubt.runs import Recipe
from pixeldoubt.studies.schema import OutsideEntry

_READ = ".npz", ".safetensors", ".json"


class Planned(NamedTuple):
    """One evaluation."""

    options: ScoringOptions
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

    @cached_property
    def inputs(self) -> str | None:
        """A hash of the files that its entry names, if there are any."""
        entry = self.entry
        if not (folder := Path(entry.method.removeprefix(PREFIX))).is_dir() and not entry.classes:
            return None
        named = folder, entry.classes, entry.validation, entry.in_distribution
        paths = [Path(path) for path in named if path]
        files = (x for path in paths for x in (path, *sorted(path.rglob("*"))) if x.is_file())
        return hash_of(*(_hash(x) for x in files if x in paths or x.suffix in _READ))


def _hash(path: Path) -> str:
    if path.suffix == ".npz":  # which states its own checksums
        return repr([path.name, ArrayFile(path, 2**62).checksums])
    return file_hash(path)
