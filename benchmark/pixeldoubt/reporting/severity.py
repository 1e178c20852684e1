"""A run's scores against the severity of each corruption."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pixeldoubt.data.corruptions import Corruption
from pixeldoubt.files import csv_text, write_text
from pixeldoubt.reporting.pages import render
from pixeldoubt.reporting.plots import Estimates, severity_charts
from pixeldoubt.reporting.tables import heading

CLEAN = "clean"


def write_severity(
    folder: Path, clean: dict[str, Any], damaged: Mapping[Corruption, dict[str, Any]]
) -> Path:
    """From records whose own reports are in folders below this one. Returns the page."""
    sweeps: dict[str, list[Estimates]] = {}
    for corruption, record in damaged.items():
        sweeps.setdefault(corruption.name, [clean["metrics"]]).append(record["metrics"])
    rows = [
        [name, severity, metric, found["value"], found["low"], found["high"]]
        for name, sweep in sweeps.items()
        for severity, metrics in enumerate(sweep)
        for metric, found in metrics.items()
        if "/" not in metric
    ]
    header = ["corruption", "severity", "metric", "value", "low", "high"]
    write_text(folder / "severity.csv", csv_text(header, rows))
    page = render(
        "severity.html",
        title=f"{heading(clean)}, under corruption",
        record=clean,
        charts=severity_charts(sweeps, clean["task"]),
        folders=[CLEAN, *map(str, damaged)],
    )
    write_text(folder / "severity.html", page)
    return folder / "severity.html"
