"""Reading the curves that an evaluation's folder holds. A missing file holds none."""

import csv
import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.evaluation.detection_curves import DETECTION, DetectionCurve
from pixeldoubt.evaluation.records import CALIBRATION, SPARSIFICATION
from pixeldoubt.metrics import Curve, Retention


def read_reliability(folder: Path) -> list[Curve]:
    """Return the reliability curves. An anomaly set has none."""
    return [Curve(name, *columns) for name, columns in _read_curves(folder / CALIBRATION)]


def read_retention(folder: Path) -> list[Retention]:
    """Return the sparsification curve of each map, and the oracle's. An anomaly set has none."""
    return [Retention(name, *columns) for name, columns in _read_curves(folder / SPARSIFICATION)]


def read_detection(folder: Path) -> list[DetectionCurve]:
    """Return each map's precision–recall and ROC curve. Earlier releases did not store them."""
    return [DetectionCurve(name, *columns) for name, columns in _read_curves(folder / DETECTION)]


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
