"""An evaluation's panels and plots for a paper, from the files that it left."""

import csv
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.evaluation.records import (
    CALIBRATION,
    EXAMPLE_MAPS,
    MAPS,
    SPARSIFICATION,
    read_record,
)
from pixeldoubt.metrics import Curve, Retention
from pixeldoubt.reporting.charts import COLOURS, GUIDE, Chart
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.fonts import families_for
from pixeldoubt.reporting.markup import anchors_for
from pixeldoubt.reporting.panels import Panel
from pixeldoubt.reporting.plots import breakdown_charts, reliability_charts, retention_charts
from pixeldoubt.reporting.tables import BREAKDOWNS

_COLUMN = 3.3, 2.7
"""Of a paper with two, in inches."""
_LINES: dict[str, dict[str, Any]] = {
    "line": {},
    "dots": {"marker": "o"},
    "marks": {"marker": "o", "linestyle": ""},
    "guide": {"linestyle": "--", "color": GUIDE},
}


def figures_of(folder: Path) -> Iterator[tuple[str, Figure]]:
    """Each with its path, less the suffix."""
    record = read_record(folder)
    groups = {
        "reliability": reliability_charts([Curve(*x) for x in _curves(folder / CALIBRATION)]),
        "sparsification": retention_charts(
            [Retention(*x) for x in _curves(folder / SPARSIFICATION)], record.task
        ),
        **{f"by {x}": breakdown_charts(record.metrics, x, record.task) for x in BREAKDOWNS},
    }
    charts = {f"{group} {chart.title}": chart for group, each in groups.items() for chart in each}
    yield from zip(anchors_for(charts), map(_drawn, charts.values()), strict=True)
    if (folder / EXAMPLE_MAPS).exists():
        spec, examples = load_examples(folder / EXAMPLE_MAPS)
        colouring = colouring_for(spec, examples)
        for example in examples:
            has_truth = np.isfinite(colouring.layers(example)["truth"]).any()
            shown = example if has_truth else replace(example, target=None)
            yield f"{MAPS}/{example.id}", Panel(shown, colouring).draw([shown], is_vector=True)


def _curves(path: Path) -> Iterator[tuple[Any, ...]]:
    """The name of each, and then its columns."""
    _, *rows = csv.reader(path.read_text("utf-8").splitlines()) if path.exists() else [[]]
    for name, points in groupby(rows, lambda row: row[0]):
        yield name, *np.array([[float(x or math.nan) for x in row[1:]] for row in points]).T


def _drawn(chart: Chart) -> Figure:
    figure, colours = Figure(_COLUMN, layout="constrained"), cycle(COLOURS)
    axes = figure.subplots()
    for series in chart.series:
        x, y, low, high = np.array(series.points, float).T
        style: dict[str, Any] = {"color": next(colours), "markersize": 3, "linewidth": 1.2}
        style |= _LINES[series.style]
        axes.plot(x, y, label=series.label, **style)
        axes.vlines(x, low, high, style["color"], linewidth=1)
    if chart.names:
        axes.set_xticks(range(len(chart.names)), chart.names, rotation=30, ha="right")
        for text in axes.get_xticklabels():
            text.set(parse_math=False, family=families_for("".join(chart.names)))
    axes.set_xlabel(chart.x_label, size=9)
    axes.set_ylabel(chart.y_label, size=9)
    axes.set_ylim(bottom=0 if chart.from_zero else None)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    if any(series.label for series in chart.series):
        axes.legend(frameon=False, fontsize=8)
    return figure
