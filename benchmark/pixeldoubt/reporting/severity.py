"""A method's metrics against the severity of each corruption."""

from collections.abc import Mapping
from pathlib import Path

from pixeldoubt.common.files import csv_text
from pixeldoubt.common.generated import Generated, write_generated
from pixeldoubt.evaluation import Record
from pixeldoubt.metrics.glossary import headline_extras
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.reporting.markup import render
from pixeldoubt.reporting.plots import Estimates, severity_charts
from pixeldoubt.reporting.record_text import heading

CLEAN = "clean"
"""The subfolder for the evaluation of the images without corruption."""
_TABLE = "severity.csv"
_PAGE = "severity.html"
_HEADER = "corruption", "severity", "metric", "value", "low", "high"
MARKS = {_TABLE: ",".join(_HEADER), _PAGE: "under corruption · pixeldoubt<"}
"""The text that tells each file written here from a user's own, by the file's name."""


def write_severity(folder: Path, clean: Record, corrupted: Mapping[Corruption, Record]) -> Path:
    """Write a table and a page of the metrics against severity, and return the page's path.

    Args:
        folder: The parent of the records' own folders, to whose reports the page links.
        clean: The record of the images without corruption.
        corrupted: The record under each corruption, from its lowest severity to its highest.
    """
    sweeps: dict[str, list[Estimates]] = {}
    for corruption, record in corrupted.items():
        sweep = sweeps.setdefault(corruption.name, [clean.metrics])
        sweep.append(record.metrics)

    page = render(
        "severity.html",
        title=f"{heading(clean)}, under corruption",
        record=clean,
        severity_charts=severity_charts(sweeps, clean.task, headline_extras(clean.overall)),
        folders=[CLEAN, *(str(corruption) for corruption in corrupted)],
    )
    files = {_TABLE: Generated(_table(sweeps), MARKS[_TABLE]), _PAGE: Generated(page, MARKS[_PAGE])}
    write_generated(folder, files)
    return folder / _PAGE


def _table(sweeps: Mapping[str, list[Estimates]]) -> str:
    """Return CSV text with a row for each corruption, severity and metric. Severity 0 is clean."""
    rows = []
    for corruption, sweep in sweeps.items():
        for severity, metrics in enumerate(sweep):
            for name, estimate in metrics.items():
                if "/" not in name:  # Those with a slash are of one class or stratum.
                    rows.append(
                        [corruption, severity, name, estimate.value, estimate.low, estimate.high]
                    )
    return csv_text(_HEADER, rows)
