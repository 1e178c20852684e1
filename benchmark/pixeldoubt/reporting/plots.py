"""The charts of a result: reliability, sparsification, breakdowns and severity."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.metrics import Curve, Estimate, Retention
from pixeldoubt.metrics.strata import FARTHEST
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.metric_names import title_of
from pixeldoubt.reporting.tables import BREAKDOWNS, WORDS

Estimates = Mapping[str, Estimate]

SKY = "sky"
"""What the farthest stratum of a generated scene is shown as. Nothing else there is that far."""

_RELIABILITY = {  # title, horizontal axis, vertical axis
    "top_class": ("The predicted class (ECE)", "confidence", "accuracy"),
    "all_classes": ("Every class (calibration MSE)", "probability", "frequency"),
    "coverage": (
        "Central intervals (AUCE)",
        "probability of the interval",
        "share of targets in it",
    ),
}


def point_at(x: float, found: Estimate) -> Point:
    return Point(x, math.nan if found.value is None else found.value, found.low, found.high)


def reliability_charts(curves: Sequence[Curve]) -> list[Chart]:
    diagonal = Series("calibrated", [Point(0, 0), Point(1, 1)], "guide")
    charts = []
    for curve in curves:
        points = list(map(Point, curve.expected, curve.observed))
        ours = Series("this model", points, "dots" if len(points) <= 20 else "line")
        charts.append(Chart(*_RELIABILITY[curve.name], [ours, diagonal]))
    return _filled(charts)


def retention_charts(curves: Sequence[Retention], task: Kind) -> list[Chart]:
    charts = []
    for field, label in ("error", WORDS[task].risk), ("precision", WORDS[task].precision):
        series = [
            Series(
                "by the true error"
                if curve.ranking == "oracle"
                else f"by {curve.ranking.removeprefix(SCORE)}",
                list(map(Point, curve.kept, getattr(curve, field))),
                "guide" if curve.ranking == "oracle" else "line",
            )
            for curve in curves
        ]
        charts.append(Chart(f"The {field} of what is kept", "share of pixels kept", label, series))
    return _filled(charts)


def by_stratum(metrics: Estimates, breakdown: str, task: Kind) -> dict[str, dict[str, Estimate]]:
    """Return each quantity in each stratum that is not known to be empty.

    A report's text, charts and tables all take their strata from here, and so agree.
    """
    strata: dict[str, dict[str, Estimate]] = defaultdict(dict)
    for name, found in metrics.items():
        quantity, _, rest = name.partition("/")
        if rest and quantity in ("iou", "ece"):
            rest = f"class/{rest}"
        if rest.startswith(f"{breakdown}/"):
            strata[rest.removeprefix(f"{breakdown}/")][quantity] = found
    if breakdown == "depth" and FARTHEST in strata and _is_generated(metrics, task):
        strata[SKY] = strata.pop(FARTHEST)
    return {name: row for name, row in strata.items() if "share" not in row or row["share"].value}


def _is_generated(metrics: Estimates, task: Kind) -> bool:
    """Whether a breakdown by depth is by the noiseless depth, which only generated scenes have."""
    return task != "depth" or f"true_error/depth/{FARTHEST}" in metrics


def breakdown_charts(metrics: Estimates, breakdown: str, task: Kind) -> list[Chart]:
    strata, words = by_stratum(metrics, breakdown, task), WORDS[task]
    return _filled(
        [
            Chart(
                quantity.capitalize(),
                BREAKDOWNS[breakdown],
                words.error if quantity == "error" else words.uncertainties[quantity],
                [Series("", [point_at(i, row[quantity]) for i, row in enumerate(strata.values())])],
                names=list(strata),
                from_zero=True,
            )
            for quantity in ("error", "aleatoric", "epistemic")
            if all(quantity in row for row in strata.values())
        ]
    )


def severity_charts(
    sweeps: Mapping[str, Sequence[Estimates]], task: Kind, others: Sequence[str]
) -> list[Chart]:
    """`sweeps` has, for each corruption, the metrics of the clean images and of each severity."""
    charts = []
    for metric in *WORDS[task].under_corruption, "aleatoric_mean", "epistemic_mean", *others:
        series = [
            Series(name, [point_at(level, found[metric]) for level, found in enumerate(sweep)])
            for name, sweep in sweeps.items()
            if all(metric in found for found in sweep)
        ]
        charts.append(Chart(title_of(metric), "severity (0 is clean)", "", series))
    return _filled(charts)


def _filled(charts: list[Chart]) -> list[Chart]:
    return [chart for chart in charts if not chart.is_empty]
