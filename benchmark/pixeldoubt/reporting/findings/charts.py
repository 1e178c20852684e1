"""The charts of the figures that a study asks for."""

from collections.abc import Mapping

import numpy as np

from pixeldoubt.metrics.bootstrap import bca_interval
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.findings.evidence import TRAINING_PREFIX, Evidence, Measured
from pixeldoubt.reporting.metric_names import title_of
from pixeldoubt.reporting.record_text import BREAKDOWNS

_OFFSET = 0.2
"""How far points are moved aside so as not to hide each other. Names on the x axis are 1 apart."""
_LETTERS_IN_MARGIN = 12
"""How many slanted letters fit to the left of a plot."""
_LETTERS_ACROSS = 58
"""How many slanted letters fit across a plot."""


def charts_of(figures: list[str], rows: Mapping[str, Evidence]) -> list[Chart]:
    """Return a chart of each figure that has something to draw.

    Args:
        figures: Metrics such as `nll`, or breakdowns such as `error/boundary`. A number from
            training has no interval, and gets no chart.
        rows: The evidence of each row to draw, by its label.
    """
    charts = []
    for figure in figures:
        quantity, _, breakdown = figure.partition("/")
        if breakdown in BREAKDOWNS:
            charts.append(_breakdown_chart(quantity, breakdown, rows))
        elif not figure.startswith(TRAINING_PREFIX):
            charts.append(_metric_chart(figure, rows))
    return [chart for chart in charts if not chart.is_empty]


def _metric_chart(metric: str, rows: Mapping[str, Evidence]) -> Chart:
    """Return a chart with each row's mean and interval, and its seeds beside them."""
    labels = [label for label, evidence in rows.items() if metric in evidence.names]
    blanks = _blanks_before(labels)
    means = []
    seeds = []
    for position, label in enumerate(labels, start=len(blanks)):
        measured = rows[label].measured(metric)
        means.append(_mean_point(position, measured))
        seeds += [Point(position + _OFFSET, value) for value in measured.values]
    series = [
        Series("mean over seeds, and its 95% interval over images", means, style="marks"),
        Series("each seed", seeds, style="marks"),
    ]
    names = blanks + labels
    return Chart(title=title_of(metric), x_label="", y_label="", series=series, names=names)


def _blanks_before(labels: list[str]) -> list[str]:
    """Return empty names to begin the x axis with, so that no slanted label runs off the chart."""
    for count in range(len(labels)):
        letters_per_place = _LETTERS_ACROSS / (count + len(labels))
        if all(
            len(label) <= _LETTERS_IN_MARGIN + (place + 0.5) * letters_per_place
            for place, label in enumerate(labels, start=count)
        ):
            return [""] * count
    return [""] * len(labels)


def _breakdown_chart(quantity: str, breakdown: str, rows: Mapping[str, Evidence]) -> Chart:
    """Return a chart with a line for each row, over the strata of a breakdown."""
    prefix = f"{quantity}/{breakdown}/"
    strata_by_row = {label: _defined_strata(evidence, prefix) for label, evidence in rows.items()}
    names = list(dict.fromkeys(name for strata in strata_by_row.values() for name in strata))
    series = []
    for index, (label, strata) in enumerate(strata_by_row.items()):
        offset = _OFFSET * (2 * index + 1 - len(rows)) / len(rows)
        points = [
            _mean_point(names.index(name) + offset, measured) for name, measured in strata.items()
        ]
        # A row without points still takes its colour, so that colours agree between the charts.
        series.append(Series(label if points else "", points))
    return Chart(
        title=quantity,
        x_label=BREAKDOWNS[breakdown],
        y_label="",
        series=series,
        names=names,
        from_zero=True,
    )


def _defined_strata(evidence: Evidence, prefix: str) -> dict[str, Measured]:
    """Return the quantities under a prefix that are finite for every seed, by their strata."""
    strata = {}
    for name in evidence.names:
        if name.startswith(prefix):
            measured = evidence.measured(name)
            if np.isfinite(measured.values).all():
                strata[name.removeprefix(prefix)] = measured
    return strata


def _mean_point(position: float, measured: Measured) -> Point:
    """Return the mean over seeds, with its interval over the images alone."""
    low, high = bca_interval(measured.replicates.mean(0)) or (None, None)
    return Point(position, measured.mean, low, high)
