"""detection.csv: the precision–recall and ROC curves of each map, on out-of-distribution pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixeldoubt.common.files import csv_text, write_text
from pixeldoubt.metrics import Statistics
from pixeldoubt.metrics.pixels import names_under
from pixeldoubt.metrics.sketches import Floats

DETECTION = "detection.csv"
_STEPS = 200
"""The recall and the false positive rate are each cut into this many steps. Of the points within a
step, only the first and the last are stored."""


class DetectionCurve(NamedTuple):
    """What one map flags as its threshold falls. Each array has a value for each threshold."""

    ranking: str
    """A kind of uncertainty, or a score."""
    recall: Floats
    precision: Floats
    false_positive_rate: Floats


def detection_curves(total: Statistics) -> list[DetectionCurve]:
    """Return each map's curve, from the summed histograms that give `ood_ap` and `ood_auroc`.

    There are no curves unless the split has both positives and negatives.
    """
    curves = []
    for ranking, histogram in names_under("ood/", total).items():
        counts = histogram[:, histogram.any(0)][:, ::-1]  # (2, thresholds), the highest first
        if not counts.any(1).all():
            continue
        false_positives, true_positives = counts.cumsum(1)
        recall = true_positives / true_positives[-1]
        precision = true_positives / (true_positives + false_positives)
        rate = false_positives / false_positives[-1]
        kept = _ends_of_steps(recall) | _ends_of_steps(rate)
        curves.append(DetectionCurve(ranking, recall[kept], precision[kept], rate[kept]))
    return curves


def _ends_of_steps(shares: Floats) -> np.ndarray:
    """Return a mask of the first and the last of the rising shares within each step."""
    steps = np.floor(shares * _STEPS)
    is_first = np.diff(steps, prepend=-1) > 0
    is_last = np.diff(steps, append=np.inf) > 0
    return is_first | is_last


def write_detection_curves(folder: Path, curves: Sequence[DetectionCurve]) -> None:
    """Write the file, with a row for each point."""
    rows = []
    for ranking, *columns in curves:
        for point in np.column_stack(columns).tolist():
            rows.append([ranking, *(f"{value:.6g}" for value in point)])
    write_text(folder / DETECTION, csv_text(DetectionCurve._fields, rows))
