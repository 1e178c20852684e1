"""An evaluation's charts and panels as matplotlib figures for a paper, from its stored files."""

import csv
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.evaluation.records import (
    CALIBRATION,
    EXAMPLE_MAPS,
    MAPS,
    SPARSIFICATION,
    read_record,
)
from pixeldoubt.metrics import Curve, Retention
from pixeldoubt.reporting.charts import COLOURS, GUIDE_COLOUR, Chart
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.fonts import families_for
from pixeldoubt.reporting.markup import anchors_for
from pixeldoubt.reporting.panels import Panel
from pixeldoubt.reporting.plots import breakdown_charts, reliability_charts, retention_charts
from pixeldoubt.reporting.record_text import BREAKDOWNS

_FIGURE_INCHES = 3.3, 2.7
"""The width and height of a chart that fills one column of a two-column paper."""
_LINE_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "dots": {"marker": "o"},
    "marks": {"marker": "o", "linestyle": ""},
    "guide": {"linestyle": "--"},
}
"""Matplotlib's keywords for each style of series."""


def figures_of(folder: Path) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of the evaluation in a folder, after its relative path without a suffix."""
    charts = _stored_charts(folder)
    for name, chart in zip(anchors_for(charts), charts.values(), strict=True):
        yield name, _draw_chart(chart)

    if not (folder / EXAMPLE_MAPS).exists():
        return
    spec, examples = load_examples(folder / EXAMPLE_MAPS)
    colouring = colouring_for(spec, examples)
    for example in examples:
        has_truth = np.isfinite(colouring.layers(example)["truth"]).any()
        if not has_truth:
            example = replace(example, target=None)
        yield f"{MAPS}/{example.id}", Panel(example, colouring).draw([example], is_vector=True)


def _stored_charts(folder: Path) -> dict[str, Chart]:
    """Return the charts of the evaluation in a folder, by a title that includes their section."""
    record = read_record(folder)
    reliability = [Curve(name, *columns) for name, columns in _read_curves(folder / CALIBRATION)]
    retention = [
        Retention(name, *columns) for name, columns in _read_curves(folder / SPARSIFICATION)
    ]
    sections = {
        "reliability": reliability_charts(reliability),
        "sparsification": retention_charts(retention, record.task),
    }
    for breakdown in BREAKDOWNS:
        sections[f"by {breakdown}"] = breakdown_charts(record.metrics, breakdown, record.task)

    charts = {}
    for section, section_charts in sections.items():
        for chart in section_charts:
            charts[f"{section} {chart.title}"] = chart
    return charts


def _read_curves(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and the (columns, points) values of each curve in a CSV file, if it exists.

    Each row of the file is a point, and begins with its curve's name. An empty cell is NaN.
    """
    if not path.exists():
        return
    _header, *rows = csv.reader(path.read_text("utf-8").splitlines())
    for name, curve_rows in groupby(rows, key=lambda row: row[0]):
        points = [[float(cell) if cell else math.nan for cell in row[1:]] for row in curve_rows]
        yield name, np.array(points).T


def _draw_chart(chart: Chart) -> Figure:
    """Draw a chart without its title, which a paper gives in the caption."""
    figure = Figure(_FIGURE_INCHES, layout="constrained")
    axes = figure.subplots()
    for series, next_colour in zip(chart.series, cycle(COLOURS), strict=False):
        colour = GUIDE_COLOUR if series.style == "guide" else next_colour
        x, y, low, high = np.array(series.points, float).T
        style = _LINE_STYLES[series.style]
        axes.plot(x, y, label=series.label, color=colour, markersize=3, linewidth=1.2, **style)
        axes.vlines(x, low, high, colour, linewidth=1)

    if chart.names:
        axes.set_xticks(range(len(chart.names)), chart.names, rotation=30, ha="right")
        for label in axes.get_xticklabels():
            label.set(parse_math=False, family=families_for("".join(chart.names)))
    axes.set_xlabel(chart.x_label, size=9)
    axes.set_ylabel(chart.y_label, size=9)
    axes.set_ylim(bottom=0 if chart.from_zero else None)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    if any(series.label for series in chart.series):
        axes.legend(frameon=False, fontsize=8)
    return figure
