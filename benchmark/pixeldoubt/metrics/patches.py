"""Patch accuracy against patch uncertainty (Mukhoti and Gal 2018)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import Statistics, ratio

_SIDE = 4
_ROUNDING = 1 + 1e-6
"""Where the uncertainty is one constant, its last bit must not decide which patches exceed it."""


class PAvPU(Measure):
    """The share of patches that are accurate and certain, or inaccurate and uncertain.

    A patch is judged on its valid pixels, and one that has none is left out.

    Args:
        threshold: The mean of `doubt` on validation data. Without it there is no value.
        doubt: The uncertainty, among `Pixels.values`.
    """

    def __init__(self, threshold: float | None, doubt: str) -> None:
        self.threshold, self.doubt = threshold, doubt

    def statistics(self, pixels: Pixels) -> Statistics:
        if self.threshold is None:
            return {}
        height, width = pixels.valid.shape
        rows, columns = np.arange(height) // _SIDE, np.arange(width) // _SIDE
        patches = (rows[:, None] * (columns[-1] + 1) + columns)[pixels.valid]
        counts = np.bincount(patches)

        def mean(values: NDArray[Any]) -> Floats:
            return np.bincount(patches, values)[counts > 0] / counts[counts > 0]

        is_accurate = mean(pixels.values["wrong"]) < 0.5
        is_uncertain = mean(pixels.values[self.doubt]) > self.threshold * _ROUNDING
        return {"patches": np.array([(is_accurate != is_uncertain).sum(), len(is_accurate)])}

    def values(self, total: Statistics) -> dict[str, float]:
        return {"pavpu": ratio(*total["patches"]) if "patches" in total else math.nan}
