"""From the values in a depth map to metres."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.target_files import read_values
from pixeldoubt.errors import UserError, require
from pixeldoubt.targets import HOLE

Depth = NDArray[np.float32]

_LIMITS = {"u2": [65535], "i2": [32767], "f2": [65504], "i4": [65535, 2**31 - 1]}
"""By type, the values at which a measurement is saturated. Any other may come of a 16-bit file."""
_APART, _PILE, _SCENE = 2, 0.005, 16
"""A marker is over twice as far as all else, on this share of a scene of so many other depths."""


@dataclass(frozen=True)
class DepthReader:
    """Reads depth in metres, with HOLE where there is none."""

    units_per_metre: float | None
    """Without it, floats are metres."""
    holes: Sequence[float] = ()
    """Stored values that mean no reading."""
    max_depth: float | None = None
    """In metres. What lies there or beyond is a hole, and a far wall short of it is no marker."""

    def __call__(self, path: Path) -> Depth:
        values, scale = read_measurements(path), self.units_per_metre
        is_float = values.dtype.kind == "f"
        require(
            is_float or scale is not None,
            f"{path} holds integers of no known scale. Declare units_per_metre, such as 1000 for "
            "millimetres.",
        )
        require(
            values.itemsize > 1 or (scale or 1) < 255,
            f"{path} has 8 bits, too few for depth at {scale or 1:g} units per metre. "
            "It may be a picture of the depth map; use the 16-bit file.",
        )
        with np.errstate(over="ignore"):  # 65.535 matches only once it is rounded as the file is
            holes = np.array(self.holes, values.dtype if is_float else np.float64)
        metres = np.where(np.isin(values, holes), HOLE, values.astype(np.float64) / (scale or 1))
        is_measured = (metres > 0) & (metres < (self.max_depth or math.inf))
        if is_measured.any():
            self._check_for_marker(path, values[is_measured])
        return with_holes(np.where(is_measured, metres, HOLE))

    def _check_for_marker(self, path: Path, measured: NDArray[Any]) -> None:
        """Sensors and renderers write "no reading", or the sky, as one great value."""
        top = measured.max()
        share, depth = (measured == top).mean(), float(top) / (self.units_per_metre or 1)
        is_saturated = float(top) in _LIMITS.get(measured.dtype.str[1:], _LIMITS["u2"])
        if is_saturated or (self.max_depth is None and share >= _PILE and _stands_apart(measured)):
            raise UserError(
                f"{path} holds the value {top!s} on {share:.1%} of its measured pixels, which "
                f"looks like a mark for no reading, and not like {depth:.4g} m. Declare it as "
                f"`ignore: [{top!s}]`."
                + " If it is a real depth, declare a `max_depth` beyond it."
                * (not is_saturated)
            )


def read_measurements(path: Path) -> NDArray[Any]:
    """An (H, W) map of quantities. A palette file's values are its grey levels."""
    values = read_values(path).shown
    require(
        values.ndim == 2,
        f"{path} is a colour image. Save it with one channel that holds each pixel's measurement.",
    )
    return values


def with_holes(metres: NDArray[Any]) -> Depth:
    return np.where(np.isfinite(metres) & (metres > 0), metres, HOLE).astype(np.float32, order="C")


def _stands_apart(measured: NDArray[Any]) -> bool:
    distinct = np.unique(measured).astype(np.float64)
    return len(distinct) > _SCENE and distinct[-1] > _APART * distinct[-2]
