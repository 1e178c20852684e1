"""One number for a whole image, in the three ways of Kahl et al. (2024)."""

import math
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.inference.prediction import SCORE, Prediction

Region = NDArray[np.bool_]
QUANTILE = 0.95
"""Of a map on validation data, which is the threshold of `above`."""
_WINDOWS = 10
"""So many fit along the image's shorter side."""


def column_of(name: str, aggregation: str) -> str:
    return f"{name.removeprefix(SCORE)}_{aggregation}"


def aggregated(
    prediction: Prediction, thresholds: Mapping[str, float], region: Region | None = None
) -> dict[str, float]:
    """Of each map, inside the region. A map that has no threshold has no `above`."""
    found = {}
    region = None if region is None or region.all() else region
    for name, doubt in prediction.doubts.items():
        plane = np.ascontiguousarray(doubt.detach().cpu().numpy())
        values = plane if region is None else plane[region]
        if not values.size:
            continue
        found[column_of(name, "mean")] = mean = float(values.mean(dtype=np.float64))
        window = _worst_window(plane, region)
        found[column_of(name, "window")] = mean if math.isinf(window) else window
        if (threshold := thresholds.get(name)) is not None:
            above = values[values > np.float64(threshold)]
            mean = float(above.mean(dtype=np.float64)) if above.size else threshold
            found[column_of(name, "above")] = mean
    return found


def _worst_window(plane: NDArray[Any], region: Region | None) -> float:
    """The greatest mean of a square that lies in the image, and at least half in the region."""
    side = math.ceil(min(plane.shape) / _WINDOWS)
    whole = slice(len(plane) - side + 1), slice(plane.shape[1] - side + 1)

    def sums(values: NDArray[Any]) -> NDArray[Any]:
        return cv2.boxFilter(values, -1, (side, side), anchor=(0, 0), normalize=False)[whole]

    if region is None:
        return float(sums(plane).max()) / side**2
    counts = sums(region.astype(np.float32))
    counted = counts >= side**2 / 2
    return float((sums(plane * region)[counted] / counts[counted]).max(initial=-math.inf))
