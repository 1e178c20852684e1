"""One number for a whole map of uncertainty, in the three ways of Kahl et al. (2024).

- `mean`: the mean over the region.
- `window`: the greatest mean of a square that lies in the image, and at least half in the region.
  If there is no such square, it is the `mean`.
- `above`: the mean of the values above a threshold. If there is none, it is the threshold.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_device, to_widest_float
from pixeldoubt.inference.prediction import SCORE_PREFIX, Prediction
from pixeldoubt.metrics.reductions import count_of, total_of

Region = NDArray[np.bool_]
THRESHOLD_QUANTILE = 0.95
"""The quantile of a map on validation data that is the threshold of `above`."""
_WINDOWS_PER_SIDE = 10
"""How many windows fit along the image's shorter side."""


def aggregated(
    prediction: Prediction, thresholds: Mapping[str, float], region: Region | Tensor | None = None
) -> dict[str, float]:
    """Return the aggregations of each (H, W) map, under names such as `total_mean`.

    Args:
        thresholds: The threshold of each map. A map without one has no `above`.
        region: The (H, W) pixels that count. An empty region has no aggregations.
    """
    height, width = prediction.prediction.shape
    window = math.ceil(min(height, width) / _WINDOWS_PER_SIDE)
    mask = None if region is None else to_device(region, prediction.prediction.device)
    pixel_count = height * width if mask is None else count_of(mask)
    if pixel_count == 0:
        return {}
    window_counts = None if mask is None else _window_sums(mask.float(), window)

    columns = {}
    for name, plane in prediction.uncertainty_maps.items():
        plane = plane.detach()
        if mask is not None:
            plane = plane.where(mask, 0)
        plane = to_widest_float(plane)

        prefix = name.removeprefix(SCORE_PREFIX)
        mean = float(total_of(plane) / pixel_count)
        worst = _greatest_window_mean(plane, window, window_counts)
        columns[f"{prefix}_mean"] = mean
        columns[f"{prefix}_window"] = mean if math.isinf(worst) else worst
        threshold = thresholds.get(name)
        if threshold is not None:
            columns[f"{prefix}_above"] = _mean_above(plane, threshold, mask)
    return columns


def _greatest_window_mean(plane: Tensor, window: int, window_counts: Tensor | None) -> float:
    """Return the greatest mean of a window that is at least half in the region, or else −∞.

    Args:
        plane: (H, W), with 0 outside the region.
        window_counts: The region's pixels in each window. None if the whole image counts.
    """
    sums = _window_sums(plane, window)
    if window_counts is None:
        return float(sums.amax() / window**2)
    is_half_inside = window_counts >= window**2 / 2
    return float((sums / window_counts).where(is_half_inside, -math.inf).amax())


def _mean_above(plane: Tensor, threshold: float, mask: Tensor | None) -> float:
    is_above = plane > threshold
    if mask is not None:
        is_above &= mask
    count = count_of(is_above)
    if count == 0:
        return float(threshold)
    return float(total_of(plane, is_above) / count)


def _window_sums(plane: Tensor, window: int) -> Tensor:
    """Return the sum of every square of window × window pixels, from running sums on each axis."""
    for axis in (1, 0):
        running = plane.cumsum(axis).movedim(axis, 0)
        sums = running[window - 1 :].clone()
        sums[1:] -= running[:-window]
        plane = sums.movedim(0, axis)
    return plane
