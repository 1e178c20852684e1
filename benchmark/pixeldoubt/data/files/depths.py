"""From the values in a depth map to metres."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import HOLE
from pixeldoubt.data.files.depth_marks import are_blended, far_mark, saturated
from pixeldoubt.data.files.targets import read_values
from pixeldoubt.errors import UserError, require

Depth = NDArray[np.float32]


@dataclass(frozen=True)
class DepthReader:
    """Reads depth in metres, with HOLE where there is none."""

    units_per_metre: float | None
    """Without it, floats are metres."""
    holes: Sequence[float] = ()
    """Stored values that mean no reading."""
    max_depth: float | None = None
    """In metres. What lies there or beyond is a hole, and a far wall short of it is no mark."""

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
        is_mark = np.isin(values, holes)
        metres = np.where(is_mark, HOLE, values.astype(np.float64) / (scale or 1))
        is_measured = (metres > 0) & (metres < (self.max_depth or math.inf))
        if is_measured.any():
            self._check_for_mark(path, values[is_measured])
        if self.max_depth is None and (is_mark := is_mark & (values > 0)).any():
            require(
                not are_blended(metres, is_measured, is_mark),
                f"The depths around the holes of {path} lie far beyond all its others, as if the "
                "mark for no reading had been blended into them. Resize it from the original by "
                "nearest neighbours, or declare the greatest real depth as `max_depth`.",
            )
        return with_holes(np.where(is_measured, metres, HOLE))

    def _check_for_mark(self, path: Path, measured: NDArray[Any]) -> None:
        mark, advice = saturated(measured), ""
        if mark is None and self.max_depth is None:
            mark = far_mark(measured)
            advice = " Or declare a `max_depth`: short of it, or beyond it if it is a real depth."
        if mark is not None:
            raise UserError(
                f"{path} holds the value {mark!s} on {(measured == mark).mean():.2%} of its "
                "measured pixels, which looks like a mark for no reading, and not like "
                f"{float(mark) / (self.units_per_metre or 1):.4g} m. Declare it as "
                f"`ignore: [{mark!s}]`.{advice}"
            )


def read_measurements(path: Path) -> NDArray[Any]:
    """An (H, W) map of quantities. A palette file's values are its grey levels."""
    stored = read_values(path)
    require(
        not stored.is_negative,
        f"{path} shows 0 as white, so its stored values and those on the screen are opposites, "
        "and either could be meant. Save it as a PNG.",
    )
    values = stored.shown
    require(
        values.ndim == 2,
        f"{path} is a colour image. Save it with one channel that holds each pixel's measurement.",
    )
    return values


def with_holes(metres: NDArray[Any]) -> Depth:
    return np.where(np.isfinite(metres) & (metres > 0), metres, HOLE).astype(np.float32, order="C")
