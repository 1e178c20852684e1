"""Charts with a curve for each of several methods' maps, on shared axes.

Every chart has a series for each map, in the same order, so a method keeps its colour throughout.
The series is empty where the evaluation has no such curve.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.detection_curves import DetectionCurve
from pixeldoubt.metrics import Retention
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.map_names import metric_on
from pixeldoubt.reporting.plots import points_of, reliability_charts
from pixeldoubt.reporting.record_text import TASK_LABELS
from pixeldoubt.reporting.stored_curves import read_detection, read_reliability, read_retention
from pixeldoubt.reporting.stored_evaluations import ShownMap

_NO_CURVE = Series("", [])


class LabelledCurve(NamedTuple):
    """A detection curve, with its name in a legend and the record that holds its metrics."""

    label: str
    curve: DetectionCurve | None
    record: Record


def shared_charts(
    shown: Sequence[ShownMap], labels: Sequence[str], method_labels: Sequence[str]
) -> dict[str, Chart]:
    """Return each chart that has a curve, by the name of its file.

    Args:
        labels: The name of each map in a legend.
        method_labels: The names for a reliability diagram, which is of a method and not of a map.
    """
    curves = []
    for side, label in zip(shown, labels, strict=True):
        by_map = {curve.ranking: curve for curve in read_detection(side.evaluation.folder)}
        curves.append(LabelledCurve(label, by_map.get(side.layer), side.evaluation.record))
    charts = detection_charts(curves)
    charts |= _reliability_charts(shown, method_labels)
    charts |= _sparsification_charts(shown, labels)
    return {name: chart for name, chart in charts.items() if not chart.is_empty}


def detection_charts(curves: Sequence[LabelledCurve]) -> dict[str, Chart]:
    """Return the precision–recall and the ROC chart. Their legends give each AP and AUROC."""
    precision_series = []
    roc_series = []
    for label, curve, record in curves:
        if curve is None:
            precision_series.append(_NO_CURVE)
            roc_series.append(_NO_CURVE)
            continue
        # The curve is drawn as steps, whose area is the average precision. Each point's precision
        # holds from the recall of the point before it.
        step_ends = np.append(0, curve.recall).repeat(2)[1:-1]
        points = points_of(step_ends, curve.precision.repeat(2))
        ap = _in_brackets("AP", record, metric_on("ood_ap", curve.ranking))
        precision_series.append(Series(label + ap, points, style="line"))

        points = [Point(0, 0), *points_of(curve.false_positive_rate, curve.recall)]
        auroc = _in_brackets("AUROC", record, metric_on("ood_auroc", curve.ranking))
        roc_series.append(Series(label + auroc, points, style="line"))

    chance = Series("", [Point(0, 0), Point(1, 1)], style="guide")
    return {
        "precision-recall": Chart("", "recall", "precision", precision_series, from_zero=True),
        "roc": Chart("", "false positive rate", "true positive rate", [*roc_series, chance]),
    }


def _in_brackets(title: str, record: Record, metric: str) -> str:
    """Return the end of a legend's entry, such as " (AP 0.852)", if the record has the metric."""
    value = record.overall.get(metric)
    return "" if value is None else f" ({title} {value:.3f})"


def _reliability_charts(shown: Sequence[ShownMap], labels: Sequence[str]) -> dict[str, Chart]:
    """Return each kind of reliability diagram. An evaluation that is shown twice has one curve."""
    evaluations = [side.evaluation for side in shown]
    charts: dict[str, Chart] = {}
    for evaluation in dict.fromkeys(evaluations):
        index = evaluations.index(evaluation)
        for own_chart in reliability_charts(read_reliability(evaluation.folder)):
            model, diagonal = own_chart.series
            name = f"reliability {own_chart.title}"
            blank = replace(own_chart, series=[*(_NO_CURVE for _ in shown), diagonal])
            series = list(charts.get(name, blank).series)
            series[index] = replace(model, label=labels[index])
            charts[name] = replace(own_chart, series=series)
    return charts


def _sparsification_charts(shown: Sequence[ShownMap], labels: Sequence[str]) -> dict[str, Chart]:
    """Return the error of the pixels that are kept, and its gap from each method's own oracle."""
    error_series = []
    gap_series = []
    for side, label in zip(shown, labels, strict=True):
        by_map = {curve.ranking: curve for curve in read_retention(side.evaluation.folder)}
        curve = by_map.get(side.layer)
        if curve is None:
            error_series.append(_NO_CURVE)
            gap_series.append(_NO_CURVE)
            continue
        error_series.append(Series(label, points_of(curve.kept, curve.error), style="line"))
        ause = _in_brackets("AUSE", side.evaluation.record, metric_on("ause", side.layer))
        gaps = _gaps_from_oracle(curve, by_map.get("oracle"))
        gap_series.append(Series(label + ause, gaps, style="line"))

    x_label = "share of pixels kept"
    risk = TASK_LABELS[shown[0].evaluation.record.task].risk
    return {
        "sparsification": Chart("", x_label, risk, error_series, from_zero=True),
        "sparsification-error": Chart("", x_label, "sparsification error", gap_series),
    }


def _gaps_from_oracle(curve: Retention, oracle: Retention | None) -> list[Point]:
    """Return (error − the oracle's error) / the error of all pixels. Its area is the AUSE."""
    if oracle is None or not oracle.error[0] > 0:
        return []
    return points_of(curve.kept, (curve.error - oracle.error) / oracle.error[0])
