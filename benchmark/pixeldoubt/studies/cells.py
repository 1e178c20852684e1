"""Cells, which are the units of a study's work: one seed of one method, with its evaluations."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.user_code import file_hash
from pixeldoubt.data.config import DataConfig
from pixeldoubt.options import ScoringOptions
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.options.method_kinds import HUGGING_FACE_PREFIX
from pixeldoubt.runs import Recipe
from pixeldoubt.studies.schema import OutsideEntry

_INPUT_SUFFIXES = ".npz", ".safetensors", ".json"
"""The kinds of file in a method's folder that an evaluation reads."""
_NO_SIZE_LIMIT = 2**62


class PlannedEvaluation(NamedTuple):
    """One evaluation that a cell is to make."""

    options: ScoringOptions
    """The options, without any corruption."""
    corruption: Corruption | None
    label: str
    """The evaluation's name in the study's file, if it has one."""


@dataclass(frozen=True)
class Cell:
    """One seed of one method."""

    name: str
    """The name of the cell's folder."""
    method: str
    """A label that the method's seeds share, and the other cells of its part do not."""
    seed: int
    data: DataConfig
    scorings: dict[str, PlannedEvaluation]
    """The cell's evaluations, by the names of their records."""


@dataclass(frozen=True)
class RunCell(Cell):
    """A cell that trains a run from a recipe, or joins the runs of other cells."""

    recipe: Recipe
    members: tuple["RunCell", ...] = ()
    """If there are any, the run is their ensemble, and the recipe is the first member's."""


@dataclass(frozen=True)
class OutsideCell(Cell):
    """A cell whose method is not trained here: a class, a Hugging Face model or a folder."""

    entry: OutsideEntry

    @cached_property
    def inputs(self) -> str | None:
        """A hash of the files that the entry names, or None if it names none."""
        entry = self.entry
        folder = Path(entry.method.removeprefix(HUGGING_FACE_PREFIX))
        if not folder.is_dir() and not entry.classes:
            return None
        named = [folder, entry.classes, entry.validation, entry.in_distribution]
        paths = [Path(path) for path in named if path]
        hashes = []
        for path in paths:
            for file in [path, *sorted(path.rglob("*"))]:
                if file.is_file() and (file in paths or file.suffix in _INPUT_SUFFIXES):
                    hashes.append(_hash_of_input(file))
        return hash_of(*hashes)


def _hash_of_input(file: Path) -> str:
    """Return a text that changes with a file. An .npz states checksums, and need not be read."""
    if file.suffix == ".npz":
        return repr([file.name, ArrayFile(file, _NO_SIZE_LIMIT).checksums])
    return file_hash(file)


def slug(text: str) -> str:
    """Return a text as the name of a file or folder, with hyphens for spaces and punctuation."""
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")
