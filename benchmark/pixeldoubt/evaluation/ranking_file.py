"""ranking.csv: a row for each image that was predicted into a folder, the most uncertain first."""

import csv
import math
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from pixeldoubt.common.files import csv_text, write_text
from pixeldoubt.errors import look_up, require
from pixeldoubt.inference import Prediction
from pixeldoubt.methods.thresholds import flagged_pixels
from pixeldoubt.metrics.aggregation import Region, aggregated
from pixeldoubt.options.thresholds import Threshold

RANKING = "ranking.csv"
_TEXT_COLUMNS = "id", "source", "method"

_Row = dict[str, Any]


class Ranking:
    """A folder's ranking. It keeps the rows that the same method has written there before.

    Args:
        method: A hash of the method and of the options that decide its maps.
        thresholds: For each map, the value above which a pixel counts as uncertain.
        by: The column to rank by. The default is the one used before, or else the first.
        may_change: Whether the method may have changed though its hash has not. A row is then
            never replaced by one with other values.
        flagging: The threshold behind the column `flagged_share`.
    """

    def __init__(
        self,
        folder: Path,
        method: str,
        thresholds: Mapping[str, float],
        by: str | None,
        may_change: bool = False,
        flagging: Threshold | None = None,
    ) -> None:
        self.path = folder / RANKING
        self._method = method
        self.thresholds = thresholds
        self._may_change = may_change
        self._flagging = flagging
        stored = self._read_rows() if self.path.exists() else []
        self._rows = {row["id"]: row for row in stored}
        self._by = by
        if not by and stored:  # The column that ranks is written next to the id.
            self._by = next(name for name in stored[0] if name != "id")

    def check_free_for(self, image_id: str, source: str, path: Path) -> None:
        """Refuse an image whose id already has a row from another `source`, which is a hash."""
        row = self._rows.get(image_id)
        require(
            row is None or row.get("source", source) == source,
            f"{self.path} has a row for '{image_id}' that is not of {path}. Choose another --out.",
        )

    def values_of(self, maps: Prediction, region: Region | None) -> dict[str, float]:
        """Return the numbers of an image's row: a few for each map."""
        values = aggregated(maps, self.thresholds, region)
        if self._flagging is not None:
            flagged = flagged_pixels(maps, self._flagging).numpy()
            values["flagged_share"] = float((flagged if region is None else flagged[region]).mean())
        return values

    def add(self, image_id: str, source: str, values: Mapping[str, float], **more: float) -> None:
        """Add or update an image's row, with what `values_of` gave and any `more` columns."""
        if not self._by:
            self._by = next(iter(values), None)
        if self._by:
            look_up("column to rank by", self._by, values)
        stored = self._rows.get(image_id, {})
        if self._may_change:
            for name in values.keys() & stored.keys():
                require(
                    math.isclose(values[name], stored[name], rel_tol=1e-4, abs_tol=1e-9),
                    f"{self.path} has other values for '{image_id}', so the method or the region "
                    "has changed. Choose another --out.",
                )
        row = {"id": image_id, **values, **more, "source": source, "method": self._method}
        self._rows[image_id] = stored | row

    def mean_of(self, column: str) -> float:
        """Return the mean of a column of numbers over all rows."""
        return fmean(row[column] for row in self._rows.values() if column in row)

    def write(self) -> None:
        """Write the file, unless there is no image yet or no uncertainty to rank by."""
        by = self._by
        if not by or not self._rows:
            return

        def rank(row: _Row) -> tuple[float, str]:
            value = row.get(by)
            return -value if isinstance(value, float) else math.inf, row["id"]

        rows = sorted(self._rows.values(), key=rank)
        number_columns = [by]
        for row in rows:
            number_columns += [x for x in row if x not in (*_TEXT_COLUMNS, *number_columns)]
        header = ["id", *number_columns, "source", "method"]
        cells = [[row.get(name) for name in header] for row in rows]
        write_text(self.path, csv_text(header, cells))

    def _read_rows(self) -> list[_Row]:
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            try:
                rows = list(csv.DictReader(file))
            except csv.Error:
                rows = []
        is_from_this_method = bool(rows) and all(
            row.keys() >= set(_TEXT_COLUMNS) and row["method"] == self._method for row in rows
        )
        require(
            is_from_this_method,
            f"{self.path} exists, and is not from this method with these flags. Choose another "
            "--out.",
        )
        return [
            {name: _parse_cell(name, cell) for name, cell in row.items() if name and cell}
            for row in rows
        ]


def _parse_cell(column: str, cell: str) -> str | float:
    """Return a cell's number, or its text without the quote that `csv_text` may have added."""
    if column not in _TEXT_COLUMNS:
        try:
            return float(cell)
        except ValueError:
            pass  # The user has added a column of notes.
    return re.sub(r"^'(?=\s*[=+@-])", "", cell)
