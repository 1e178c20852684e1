"""The charts of a result: reliability, sparsification, breakdowns and severity."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.metrics import Curve, Estimate, Retention
from pixeldoubt.metrics.strata import FARTHEST_STRATUM
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.metric_names import title_of
from pixeldoubt.reporting.record_text import BREAKDOWNS, TASK_LABELS

Estimates = Mapping[str, Estimate]
"""Metrics with their intervals, by name."""
Strata = dict[str, dict[str, Estimate]]
"""A breakdown's estimates by stratum and then by quantity: `strata["2-4 m"]["error"]`."""

SKY = "sky"
"""The name shown for the farthest stratum of a generated scene. Nothing else there is that far."""
_MAX_DOTS = 20
"""A reliability curve with more points than this is drawn as a plain line."""


class _Labels(NamedTuple):
    title: str
    x: str
    y: str


_RELIABILITY_LABELS = {
    "top_class": _Labels("The predicted class (ECE)", x="confidence", y="accuracy"),
    "all_classes": _Labels("Every class (calibration MSE)", x="probability", y="frequency"),
    "coverage": _Labels(
        "Central intervals (AUCE)", x="probability of the interval", y="share of targets in it"
    ),
}


def reliability_charts(curves: Sequence[Curve]) -> list[Chart]:
    """Return a reliability diagram for each curve."""
    diagonal = Series("calibrated", [Point(0, 0), Point(1, 1)], style="guide")
    charts = []
    for curve in curves:
        points = points_of(curve.expected, curve.observed)
        model = Series("this model", points, style="dots" if len(points) <= _MAX_DOTS else "line")
        labels = _RELIABILITY_LABELS[curve.name]
        charts.append(Chart(labels.title, labels.x, labels.y, [model, diagonal]))
    return _without_empty(charts)


def retention_charts(curves: Sequence[Retention], task: Kind) -> list[Chart]:
    """Return charts of the error and the precision as the most uncertain pixels are dropped."""
    words = TASK_LABELS[task]
    errors = [_retention_series(curve, curve.error) for curve in curves]
    precisions = [_retention_series(curve, curve.precision) for curve in curves]
    x_label = "share of pixels kept"
    return _without_empty(
        [
            Chart("The error of what is kept", x_label, words.risk, errors),
            Chart("The precision of what is kept", x_label, words.precision, precisions),
        ]
    )


def _retention_series(curve: Retention, values: Iterable[float]) -> Series:
    points = points_of(curve.kept, values)
    if curve.ranking == "oracle":
        return Series("by the true error", points, style="guide")
    return Series(f"by {curve.ranking.removeprefix(SCORE_PREFIX)}", points, style="line")


def by_stratum(metrics: Estimates, breakdown: str, task: Kind) -> Strata:
    """Return each quantity in each stratum of a breakdown, less the strata known to be empty.

    Metrics in a stratum are named `QUANTITY/BREAKDOWN/STRATUM`, but for `iou/CLASS` and
    `ece/CLASS`. A report's text, charts and tables all take their strata from here, and so agree.
    """
    strata: Strata = {}
    for name, estimate in metrics.items():
        quantity, _, place = name.partition("/")
        if place and quantity in ("iou", "ece"):
            place = f"class/{place}"
        if place.startswith(f"{breakdown}/"):
            stratum = place.removeprefix(f"{breakdown}/")
            strata.setdefault(stratum, {})[quantity] = estimate
    if breakdown == "depth" and FARTHEST_STRATUM in strata and _is_generated(metrics, task):
        strata[SKY] = strata.pop(FARTHEST_STRATUM)
    return {name: row for name, row in strata.items() if "share" not in row or row["share"].value}


def _is_generated(metrics: Estimates, task: Kind) -> bool:
    """Return whether a breakdown by depth is by noiseless depth, which only generated data has."""
    return task != "depth" or f"true_error/depth/{FARTHEST_STRATUM}" in metrics


def breakdown_charts(metrics: Estimates, breakdown: str, task: Kind) -> list[Chart]:
    """Return charts of the error and of each kind of uncertainty over a breakdown's strata."""
    strata = by_stratum(metrics, breakdown, task)
    words = TASK_LABELS[task]
    charts = []
    for quantity in "error", "aleatoric", "epistemic":
        if not all(quantity in row for row in strata.values()):
            continue
        points = _points_with_intervals(row[quantity] for row in strata.values())
        chart = Chart(
            title=quantity.capitalize(),
            x_label=BREAKDOWNS[breakdown],
            y_label=words.error if quantity == "error" else words.uncertainties[quantity],
            series=[Series("", points)],
            names=list(strata),
            from_zero=True,
        )
        charts.append(chart)
    return _without_empty(charts)


def severity_charts(
    sweeps: Mapping[str, Sequence[Estimates]], task: Kind, extra_metrics: Sequence[str]
) -> list[Chart]:
    """Return a chart of each main metric against severity, with a line for each corruption.

    Args:
        sweeps: For each corruption, the metrics of the clean images and then of each severity.
        extra_metrics: Metrics to chart besides the task's usual ones.
    """
    charts = []
    for name in (
        *TASK_LABELS[task].under_corruption,
        "aleatoric_mean",
        "epistemic_mean",
        *extra_metrics,
    ):
        series = []
        for corruption, sweep in sweeps.items():
            if all(name in metrics for metrics in sweep):
                points = _points_with_intervals(metrics[name] for metrics in sweep)
                series.append(Series(corruption, points))
        charts.append(Chart(title_of(name), "severity (0 is clean)", y_label="", series=series))
    return _without_empty(charts)


def points_of(xs: Iterable[float], ys: Iterable[float]) -> list[Point]:
    """Return the points with these coordinates."""
    return [Point(x, y) for x, y in zip(xs, ys, strict=True)]


def _points_with_intervals(estimates: Iterable[Estimate]) -> list[Point]:
    """Return the estimates as points at x = 0, 1, 2 and so on. An undefined one is NaN."""
    points = []
    for index, estimate in enumerate(estimates):
        value = math.nan if estimate.value is None else estimate.value
        points.append(Point(index, value, estimate.low, estimate.high))
    return points


def _without_empty(charts: list[Chart]) -> list[Chart]:
    return [chart for chart in charts if not chart.is_empty]
