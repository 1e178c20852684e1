"""Finding marks: the large values that sensors and renderers write for "no reading", or for sky.

A mark that is taken for a depth ruins every metric, so a depth map that seems to hold one is
refused until the user declares it.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_SATURATED_VALUES = {"u2": [65535], "i2": [32767], "f2": [65504], "i4": [65535, 2**31 - 1]}
"""The values at which a measurement is saturated, by NumPy's code for its type."""

_FEWEST_SCENE_DEPTHS = 16
"""A scene with fewer distinct depths shows a few flat things, and a gap in it means nothing."""
_COMMON_SHARE = 0.005
"""A value is common if it has this share of the measured pixels."""
_MOST_COMMON_MARKS = 3
_OUTLIER_SHARE = 0.01
_COMMON_GAP = 2
"""A common value is a mark if it is more than this many times as far as the scene."""
_RARE_GAP = 20
"""Any value is a mark if it is more than this many times as far as the scene."""
_BLENDING_KERNEL = np.ones((7, 7), np.uint8)
"""The neighbours into which resizing may blend a pixel."""


def saturated_value(measured: NDArray[Any]) -> Any | None:
    """Return the greatest of the stored values if it is the limit of their type, or else None."""
    # Values of any other type may have been converted from a 16-bit file.
    limits = _SATURATED_VALUES.get(measured.dtype.str[1:], _SATURATED_VALUES["u2"])
    greatest = measured.max()
    return greatest if float(greatest) in limits else None


def far_mark(measured: NDArray[Any]) -> Any | None:
    """Return a stored value that lies far beyond the rest of the scene, or else None.

    Args:
        measured: (N,) positive values, in the file's own type and units.
    """
    values, counts = np.unique(measured, return_counts=True)
    depths = values.astype(np.float64)
    index = _index_of_common_mark(depths, counts)
    if index is not None:
        return values[index]
    return values[-1] if _has_wide_gap(depths, counts) else None


def _index_of_common_mark(depths: NDArray[np.float64], counts: NDArray[Any]) -> int | None:
    """Return the index of a common depth that lies beyond the scene, among the sorted `depths`."""
    shares = counts / counts.sum()
    cumulative_counts = counts.cumsum()
    is_common = shares >= _COMMON_SHARE
    farthest_first = np.flatnonzero(is_common)[::-1]
    for index in farthest_first[:_MOST_COMMON_MARKS]:
        # If many rare depths lie beyond this one, the scene goes on, and it is a real depth.
        rare_share_beyond = shares[index:][~is_common[index:]].sum()
        if index < _FEWEST_SCENE_DEPTHS or rare_share_beyond >= _OUTLIER_SHARE:
            continue
        # The scene ends at the 99th percentile of the nearer pixels.
        nearer_pixels = cumulative_counts[index - 1]
        scene_end = depths[np.searchsorted(cumulative_counts, (1 - _OUTLIER_SHARE) * nearer_pixels)]
        if depths[index] > _COMMON_GAP * scene_end:
            return int(index)
    return None


def _has_wide_gap(depths: NDArray[np.float64], counts: NDArray[Any]) -> bool:
    """Return whether the sorted `depths` jump by `_RARE_GAP` once most pixels are passed."""
    is_before_gap = depths[1:] > _RARE_GAP * depths[:-1]
    is_past_median = 2 * counts.cumsum()[:-1] > counts.sum()
    ends_scene = is_before_gap & is_past_median
    return bool(ends_scene[_FEWEST_SCENE_DEPTHS - 1 :].any())


def has_blended_marks(
    metres: NDArray[Any], is_measured: NDArray[np.bool_], is_mark: NDArray[np.bool_]
) -> bool:
    """Return whether the depths around the marks lie far beyond all the others.

    That happens when a map is resized smoothly with its marks still in it. All arrays are (H, W).
    """
    is_near_mark = cv2.dilate(is_mark.astype(np.uint8), _BLENDING_KERNEL) != 0
    unaffected = metres[is_measured & ~is_near_mark]
    if unaffected.size <= is_measured.sum() / 4:  # In a sparse map, most pixels are near a mark.
        return False
    return bool(metres[is_measured].max() > _COMMON_GAP * unaffected.max())
