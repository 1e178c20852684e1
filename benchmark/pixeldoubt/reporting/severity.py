"""A method's scores against the severity of each corruption."""

from collections.abc import Mapping
from pathlib import Path

from pixeldoubt.common.files import csv_text
from pixeldoubt.common.generated import Generated, write_generated
from pixeldoubt.data.shifts import Corruption
from pixeldoubt.evaluation import Record
from pixeldoubt.metrics.glossary import headline_extras
from pixeldoubt.reporting.markup import render
from pixeldoubt.reporting.plots import Estimates, severity_charts
from pixeldoubt.reporting.tables import heading

CLEAN = "clean"
_HEADER = "corruption", "severity", "metric", "value", "low", "high"
MARKS = {"severity.csv": ",".join(_HEADER), "severity.html": "under corruption · pixeldoubt<"}


def write_severity(folder: Path, clean: Record, damaged: Mapping[Corruption, Record]) -> Path:
    """From records whose own reports are in folders below this one. Returns the page."""
    sweeps: dict[str, list[Estimates]] = {}
    for corruption, record in damaged.items():
        sweeps.setdefault(corruption.name, [clean.metrics]).append(record.metrics)
    rows = [
        [name, severity, metric, found.value, found.low, found.high]
        for name, sweep in sweeps.items()
        for severity, metrics in enumerate(sweep)
        for metric, found in metrics.items()
        if "/" not in metric
    ]
    page = render(
        "severity.html",
        title=f"{heading(clean)}, under corruption",
        record=clean,
        charts=severity_charts(sweeps, clean.task, headline_extras(clean.overall)),
        folders=[CLEAN, *map(str, damaged)],
    )
    texts = {"severity.csv": csv_text(_HEADER, rows), "severity.html": page}
    write_generated(folder, {name: Generated(text, MARKS[name]) for name, text in texts.items()})
    return folder / "severity.html"
