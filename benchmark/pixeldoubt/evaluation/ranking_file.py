"""ranking.csv: a row for each image that was predicted into a folder, the most doubtful first."""

import csv
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pixeldoubt.common.files import csv_text, write_text
from pixeldoubt.errors import look_up, require
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.aggregation import Region, aggregated

RANKING = "ranking.csv"
_TEXT = "id", "source", "method"


class Ranking:
    """It keeps the rows that the same method has written there before.

    Args:
        method: A hash of all that decides a photo's maps.
        by: The column that ranks; by default the one that did before, or else the first.
        may_change: Whether the method may have changed though its hash has not. A row is then
            never replaced by one with other values.
    """

    def __init__(
        self,
        folder: Path,
        method: str,
        thresholds: Mapping[str, float],
        by: str | None,
        may_change: bool = False,
    ) -> None:
        self._may_change = may_change
        self.path, self._method, self._thresholds = folder / RANKING, method, thresholds
        self._rows = {row["id"]: row for row in self._stored()} if self.path.exists() else {}
        self._by = by or next((x for row in self._rows.values() for x in row if x != "id"), "")

    def check_free_for(self, key: str, source: str, path: Path) -> None:
        require(
            self._rows.get(key, {}).get("source", source) == source,
            f"{self.path} has a row for '{key}' that is not of {path}. Choose another --out.",
        )

    def add(
        self, key: str, source: str, maps: Prediction, region: Region | None, **more: float
    ) -> None:
        values = aggregated(maps, self._thresholds, region)
        self._by = self._by or next(iter(values), "")
        if self._by:
            look_up("column to rank by", self._by, values)
        if self._may_change:
            self._check_unchanged(key, values)
        row = {"id": key, **values, **more, "source": source, "method": self._method}
        self._rows[key] = self._rows.get(key, {}) | row

    def write(self) -> None:
        def rank(row: Mapping[str, Any]) -> tuple[float, str]:
            value = row.get(self._by)
            return -value if isinstance(value, float) else math.inf, row["id"]

        if not (self._by and (rows := sorted(self._rows.values(), key=rank))):
            return  # it has seen no image yet, or they have no uncertainty to rank by
        others = dict.fromkeys(name for row in rows for name in row if name not in _TEXT)
        header = ["id", *({self._by: None} | others), "source", "method"]
        write_text(self.path, csv_text(header, ([row.get(x) for x in header] for row in rows)))

    def _check_unchanged(self, key: str, values: Mapping[str, float]) -> None:
        stored = self._rows.get(key, {})
        for name in values.keys() & stored.keys():
            require(
                math.isclose(values[name], stored[name], rel_tol=1e-4, abs_tol=1e-9),
                f"{self.path} has other values for '{key}', so the method or the region has "
                "changed. Choose another --out.",
            )

    def _stored(self) -> list[dict[str, Any]]:
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = []
            with suppress(csv.Error):
                rows = list(csv.DictReader(file))
        require(
            bool(rows)
            and all(x.get("method") == self._method and {*_TEXT} <= x.keys() for x in rows),
            f"{self.path} exists, and is not from this method with these flags. Choose another "
            "--out.",
        )
        return [{name: _value(name, x) for name, x in row.items() if name and x} for row in rows]


def _value(name: str, cell: str) -> str | float:
    """As it was before `csv_text`."""
    with suppress(ValueError):
        if name not in _TEXT:
            return float(cell)
    return re.sub(r"^'(?=\s*[=+@-])", "", cell)
