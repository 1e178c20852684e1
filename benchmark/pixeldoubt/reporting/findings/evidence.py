"""The records of a study's rows, and the values that they hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixeldoubt.errors import require
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.per_image import read_replicates, read_strata
from pixeldoubt.evaluation.records import RECORD, folder_of, open_record
from pixeldoubt.metrics.bootstrap import RESAMPLES
from pixeldoubt.metrics.glossary import successor_of
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratios
from pixeldoubt.studies import Cell
from pixeldoubt.studies.staleness import changed_settings

OF_TRAINING = "training/"
"""A name that begins so is of a number in the record's `training`."""


class Measured(NamedTuple):
    """One quantity. NaN is undefined."""

    values: Floats
    """(seeds,)"""
    replicates: Floats
    """(seeds, resamples)"""

    @property
    def spread(self) -> float | None:
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else None

    def over(self, other: "Measured") -> "Measured":
        return Measured(*map(ratios, self, other))


class RecordValues(NamedTuple):
    """A record, with every quantity that a test may name."""

    record: Record
    values: dict[str, float]
    replicates: dict[str, Floats]

    @property
    def scored(self) -> tuple[str, int]:
        """A hash of the split, as it is before any shift, and the number of its blocks."""
        return self.record.content_hash, self.record.blocks


@dataclass(frozen=True)
class Evidence:
    """What there is of one row."""

    records: list[RecordValues]
    expected: int

    @property
    def gap(self) -> str:
        """Why no test may use it. The seeds that finished would be no fair sample of all."""
        if len(self.records) < self.expected:
            return f"{len(self.records)} of {self.expected} record(s)"
        return "" if all(x.record.complete for x in self.records) else "incomplete data"

    @property
    def names(self) -> list[str]:
        """Of the quantities that all its records have."""
        first = self.records[0].values if self.records else {}
        return [name for name in first if all(name in x.values for x in self.records)]

    def is_outdated(self, name: str) -> bool:
        """Whether a record has this metric only as it was once defined."""
        return any(successor_of(x) == name for record in self.records for x in record.values)

    def __getitem__(self, name: str) -> Measured:
        unknown = np.full(RESAMPLES, np.nan)
        return Measured(
            np.array([record.values[name] for record in self.records]),
            np.array([record.replicates.get(name, unknown) for record in self.records]),
        )


def read_evidence(results: Path, cells: Mapping[str, Cell]) -> Evidence:
    """`cells` are by the names of their records."""
    folders = {folder_of(results, name): cell for name, cell in cells.items()}
    found = [_read(folder, cell) for folder, cell in folders.items() if (folder / RECORD).exists()]
    require(
        len({record.scored for record in found}) <= 1,
        f"The records {', '.join(cells)} are of different copies of the data. Score them on one.",
    )
    return Evidence(found, len(cells))


def _read(folder: Path, cell: Cell) -> RecordValues:
    with open_record(folder) as record:
        changes = ", ".join(changed_settings(record, cell))
        require(
            not changes,
            f"{folder} holds a record that differs from the study's cell ({changes}). "
            "Restore the study, or delete the record and its run.",
        )
        values = {k: np.nan if x.value is None else x.value for k, x in record.metrics.items()}
        facts: Mapping[str, Any] = record.training or {}
        values |= {
            OF_TRAINING + key: float(x) for key, x in facts.items() if type(x) in (int, float)
        }
        return RecordValues(
            record, values, read_replicates(folder, record) | read_strata(folder, record)
        )
