"""One number for a whole image, in the three ways of Kahl et al. (2024)."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_device, to_widest_float
from pixeldoubt.inference.prediction import SCORE, Prediction
from pixeldoubt.metrics.reductions import Later, later, on_host, total_of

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
    inside = None if region is None else to_device(region, prediction.prediction.device)
    return on_host(aggregations(prediction, thresholds, inside))


def aggregations(
    prediction: Prediction, thresholds: Mapping[str, float], region: Tensor | None
) -> Later:
    """The same, on the device. An empty region has none."""
    height, width = prediction.prediction.shape
    side, found = math.ceil(min(height, width) / _WINDOWS), {}
    count = height * width if region is None else region.count_nonzero()
    counts = None if region is None else _window_sums(region.float(), side)
    for name, doubt in prediction.uncertainty_maps.items():
        plane = to_widest_float(
            doubt.detach() if region is None else doubt.detach().where(region, 0)
        )
        found[column_of(name, "mean")] = mean = later(_mean_or, total_of(plane), count, math.nan)
        sums = _window_sums(plane, side)
        # The greatest mean of a square that lies in the image, and at least half in the region.
        if counts is None:
            worst = sums.amax() / side**2
        else:
            worst = (sums / counts).where(counts >= side**2 / 2, -math.inf).amax()
        found[column_of(name, "window")] = later(lambda x, y: y if np.isinf(x) else x, worst, mean)
        if (threshold := thresholds.get(name)) is not None:
            is_above = plane > threshold if region is None else (plane > threshold) & region
            parts = total_of(plane, is_above), is_above.count_nonzero(), threshold
            found[column_of(name, "above")] = later(_mean_or, *parts)
    return later(lambda any_, x: {k: float(x[k]) for k in x} if any_ else {}, count, found)


def _mean_or(total: Any, count: Any, otherwise: float) -> float:
    return total / count if count else otherwise


def _window_sums(plane: Tensor, side: int) -> Tensor:
    for axis in 1, 0:
        running = plane.cumsum(axis).movedim(axis, 0)
        plane = running[side - 1 :].clone()
        plane[1:] -= running[:-side]
        plane = plane.movedim(0, axis)
    return plane
