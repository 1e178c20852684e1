"""Reading depth maps: from the values in a file to metres."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import HOLE
from pixeldoubt.data.files.depth_marks import far_mark, has_blended_marks, saturated_value
from pixeldoubt.data.files.targets import read_values
from pixeldoubt.errors import UserError, require

Depth = NDArray[np.float32]
"""(H, W) metres, with HOLE where there is no measurement."""


@dataclass(frozen=True)
class DepthReader:
    """Reads depth maps in metres, and refuses those whose values could be misread.

    A mark is a stored value that means "no reading", such as 65535.
    """

    units_per_metre: float | None
    """Such as 1000 for millimetres. With None, floats are metres and integers are refused."""
    holes: Sequence[float] = ()
    """The marks that the data set declares."""
    max_depth: float | None = None
    """In metres. A depth at or beyond it is a hole. A far wall short of it is taken as real."""

    def __call__(self, path: Path) -> Depth:
        """Return the depth map in a file."""
        values = read_measurements(path)
        self._check_type(path, values)

        is_mark = self._is_declared_mark(values)
        metres = np.where(is_mark, HOLE, values.astype(np.float64) / self._scale)
        is_measured = np.isfinite(metres) & (metres > 0)
        if self.max_depth:
            is_measured &= metres < self.max_depth

        if is_measured.any():
            self._check_no_undeclared_mark(path, values[is_measured])
        if self.max_depth is None:
            _check_not_blended(path, metres, is_measured, is_far_mark=is_mark & (values > 0))
        return with_holes(np.where(is_measured, metres, HOLE))

    @property
    def _scale(self) -> float:
        return self.units_per_metre or 1

    def _check_type(self, path: Path, values: NDArray[Any]) -> None:
        """Refuse integers of no known scale, and 8-bit values that could span a metre at most."""
        require(
            values.dtype.kind == "f" or self.units_per_metre is not None,
            f"{path} holds integers of no known scale. Declare units_per_metre, such as 1000 for "
            "millimetres.",
        )
        require(
            values.itemsize > 1 or self._scale < 255,
            f"{path} has 8 bits, too few for depth at {self._scale:g} units per metre. "
            "It may be a picture of the depth map; use the 16-bit file.",
        )

    def _is_declared_mark(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        # A mark such as 65.535 matches only once it is rounded to the file's own type of float.
        dtype = values.dtype if values.dtype.kind == "f" else np.float64
        with np.errstate(over="ignore"):
            marks = np.array(self.holes, dtype)
        return np.isin(values, marks)

    def _check_no_undeclared_mark(self, path: Path, measured: NDArray[Any]) -> None:
        mark = saturated_value(measured)
        other_fix = ""
        if mark is None and self.max_depth is None:
            mark = far_mark(measured)
            other_fix = (
                " Or declare a `max_depth`: short of it, or beyond it if it is a real depth."
            )
        if mark is not None:
            raise UserError(
                f"{path} holds the value {mark!s} on {(measured == mark).mean():.2%} of its "
                "measured pixels, which looks like a mark for no reading, and not like "
                f"{float(mark) / self._scale:.4g} m. Declare it as `ignore: [{mark!s}]`.{other_fix}"
            )


def _check_not_blended(
    path: Path,
    metres: NDArray[np.float64],
    is_measured: NDArray[np.bool_],
    is_far_mark: NDArray[np.bool_],
) -> None:
    if is_far_mark.any() and has_blended_marks(metres, is_measured, is_far_mark):
        raise UserError(
            f"The depths around the holes of {path} lie far beyond all its others, as if the "
            "mark for no reading had been blended into them. Resize it from the original by "
            "nearest neighbours, or declare the greatest real depth as `max_depth`."
        )


def read_measurements(path: Path) -> NDArray[Any]:
    """Return the (H, W) quantities in a file, unscaled. A palette file gives its grey levels."""
    stored = read_values(path)
    require(
        not stored.zero_is_white,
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
    """Return the depths as float32, with HOLE for each that is not finite and positive."""
    is_measured = np.isfinite(metres) & (metres > 0)
    return np.where(is_measured, metres, HOLE).astype(np.float32, order="C")
