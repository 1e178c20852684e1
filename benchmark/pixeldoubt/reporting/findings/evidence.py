"""Reading the records of a study's rows, and the quantities that its tests may name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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

TRAINING_PREFIX = "training/"
"""The start of a quantity that is a number in the record's `training`, and not a metric."""


class Measured(NamedTuple):
    """One quantity, for each seed of a method. NaN is undefined."""

    values: Floats
    """(seeds,)"""
    replicates: Floats
    """(seeds, resamples): the value in each bootstrap resample of the images."""

    @property
    def mean(self) -> float:
        """The mean over seeds."""
        return float(self.values.mean())

    @property
    def spread(self) -> float | None:
        """The standard deviation over seeds, or None for one seed."""
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else None

    def divided_by(self, other: "Measured") -> "Measured":
        """Return the ratio of two quantities, within each seed and each resample."""
        return Measured(
            ratios(self.values, other.values), ratios(self.replicates, other.replicates)
        )


class RecordValues(NamedTuple):
    """A record, with every quantity that a test may name."""

    record: Record
    values: dict[str, float]
    replicates: dict[str, Floats]
    is_limited: bool = False
    """Whether the record is incomplete only because the study asks for fewer images."""
    folder: str = ""
    """The record's folder within the folder of results, such as `evidence/NAME`."""

    @property
    def pairing_key(self) -> tuple[str, int]:
        """What two records must share for their resamples to be paired.

        That is a hash of the split, as it is before any shift, and the number of its blocks.
        """
        return self.record.content_hash, self.record.blocks


@dataclass(frozen=True)
class Evidence:
    """The records that exist of one row, which is one evaluation of one method."""

    records: list[RecordValues]
    expected: int
    """The number of records that the study asks for."""

    @property
    def why_unusable(self) -> str:
        """Why no test may use the row, or an empty text if tests may.

        One missing seed is enough, since the seeds that finished are no fair sample of all.
        """
        if len(self.records) < self.expected:
            return f"{len(self.records)} of {self.expected} record(s)"
        if not all(seed.record.complete or seed.is_limited for seed in self.records):
            return "incomplete data"
        return ""

    @property
    def names(self) -> list[str]:
        """The names of the quantities that all the records have."""
        if not self.records:
            return []
        first, *others = self.records
        return [name for name in first.values if all(name in seed.values for seed in others)]

    def is_outdated(self, metric: str) -> bool:
        """Return whether any record has this metric only by an earlier definition."""
        stored_names = [name for seed in self.records for name in seed.values]
        return any(successor_of(name) == metric for name in stored_names)

    def measured(self, name: str) -> Measured:
        """Return a quantity for each seed. Replicates that were not stored are NaN."""
        not_stored = np.full(RESAMPLES, np.nan)
        return Measured(
            values=np.array([seed.values[name] for seed in self.records]),
            replicates=np.array([seed.replicates.get(name, not_stored) for seed in self.records]),
        )


def read_evidence(results: Path, cells: Mapping[str, Cell]) -> Evidence:
    """Read those of a row's records that exist. `cells` has each record's cell, by its name."""
    records = []
    for name, cell in cells.items():
        folder = folder_of(results, name)
        if (folder / RECORD).exists():
            records.append(_read_values(results, folder, cell))
    require(
        len({record.pairing_key for record in records}) <= 1,
        f"The records {', '.join(cells)} are of different copies of the data. Score them on one.",
    )
    return Evidence(records, expected=len(cells))


def _read_values(results: Path, folder: Path, cell: Cell) -> RecordValues:
    """Read a record, which must have been made with the cell's settings."""
    with open_record(folder) as record:
        changes = ", ".join(changed_settings(record, cell))
        require(
            not changes,
            f"{folder} holds a record that differs from the study's cell ({changes}). "
            "Restore the study, or delete the record and its run.",
        )
        values = {}
        for name, estimate in record.metrics.items():
            values[name] = np.nan if estimate.value is None else estimate.value
        training: Mapping[str, object] = record.training or {}
        for name, fact in training.items():
            if isinstance(fact, int | float) and not isinstance(fact, bool):
                values[TRAINING_PREFIX + name] = float(fact)
        replicates = read_replicates(folder, record) | read_strata(folder, record)
        limit = cell.scorings[folder.name].options.limit
        return RecordValues(
            record,
            values,
            replicates,
            is_limited=record.only_limited and record.limit == limit,
            folder=folder.relative_to(results).as_posix(),
        )
