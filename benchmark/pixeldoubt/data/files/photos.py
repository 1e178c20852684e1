"""Photos as RGB bytes. Those of 16 bits are brought to 8 by one rule for a whole set of them."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from pixeldoubt.data.files.images import is_negative, opened, stored_bits
from pixeldoubt.errors import UserError, require

Photo = NDArray[np.uint8]
"""RGB, (H, W, 3)."""

_GREATEST = 65535
_SENSOR_BITS = 8, 10, 12, 14, 16
_MOST_HOT, _MOST_CLIPPED = 0.001, 0.01
_FEWEST_GREYS = 8
_searching = threading.Lock()


class Levels(NamedTuple):
    """The stored values of a 16-bit photo that are black and white."""

    black: int = 0
    white: int = _GREATEST
    is_declared: bool = False
    """A user who chose them means the values beyond them to be clipped."""

    @property
    def span(self) -> int:
        return self.white - self.black + 1


class _Extent(NamedTuple):
    """The values of one 16-bit photo, but for the few at either end that may be hot or dead."""

    path: Path
    least: int
    greatest: int
    is_widened: bool
    """From 8 bits, by an image editor."""


class PhotoSet:
    """Photos that share their `Levels`, so that a dark one stays darker than a bright one.

    Args:
        known: The levels, if they are not to be found from the photos.
    """

    def __init__(self, paths: Sequence[Path] = (), known: Levels | None = None) -> None:
        self._paths, self._known = paths, known

    @property
    def levels(self) -> Levels | None:
        """None if no photo has 16 bits. To find them, every photo that has is read once."""
        if self._known or not (extents := self._searched()):
            return self._known
        if all(x.is_widened for x in extents):
            return Levels()
        return _levels_for(min(x.least for x in extents), max(x.greatest for x in extents))

    def read(self, path: Path) -> Photo:
        values = _decoded(path)
        if values.dtype == np.uint8:
            return values
        levels = self._checked_levels
        if not levels.is_declared:
            _check_within(path, _measured(values), levels)
        shades = (np.arange(_GREATEST + 1) - levels.black) * 256 // levels.span
        return shades.clip(0, 255).astype(np.uint8)[values]

    @cached_property
    def _checked_levels(self) -> Levels:
        levels = self.levels or Levels()  # any will do for photos of pure black and white
        if not self._known:
            _check_shared(self._searched(), levels)
        return levels

    def _searched(self) -> list[_Extent]:
        with _searching:  # threads that read side by side would each search
            return self._extents

    @cached_property
    def _extents(self) -> list[_Extent]:
        return [extent for path in self._paths if (extent := _extent_of(path))]


def read_photo(path: Path) -> Photo:
    """A photo that belongs to no set."""
    return PhotoSet([path]).read(path)


def _extent_of(path: Path) -> _Extent | None:
    with suppress(UserError):  # it will be named when it is read for use
        with opened(path) as image:
            if stored_bits(image) <= 8:
                return None
        if (values := _measured(_decoded(path))).size:
            stray = int(_MOST_HOT * values.size)
            least, greatest = np.partition(values, ends := [stray, -1 - stray])[ends].tolist()
            return _Extent(path, least, greatest, not (values % 257).any())
    return None


def _levels_for(least: int, greatest: int) -> Levels:
    """The sensor's whole range, unless the values keep to a corner of it, as thermal ones do."""
    span = next(2**bits for bits in _SENSOR_BITS if greatest < 2**bits)
    if span > 256 and 0 < greatest - least < span // 4:
        return Levels(least, max(greatest, least + 255))
    return Levels(0, span - 1)


def _measured(values: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """The two ends of the type are black and white under any levels, and mark dead pixels."""
    return values[(values > 0) & (values < _GREATEST)]


def _check_shared(extents: Sequence[_Extent], levels: Levels) -> None:
    """Refuse a rule that a few photos set, and that leaves most of them a handful of greys."""
    coarse = _FEWEST_GREYS * levels.span // 256
    flat = [x for x in extents if _FEWEST_GREYS <= x.greatest - x.least < coarse]
    if levels.span > 256 and 2 * len(flat) > len(extents) and not flat[0].is_widened:
        raise UserError(
            f"The 16-bit photos hold values from {min(x.least for x in extents)} to "
            f"{max(x.greatest for x in extents)}, but most keep to a small part of that, as "
            f"{flat[0].path} does to {flat[0].least} to {flat[0].greatest}, and would lose their "
            "contrast. Save all in one range, or declare `photo_range` in their data set's file."
        )


def _check_within(path: Path, values: NDArray[np.uint16], levels: Levels) -> None:
    if ((values < levels.black) | (values > levels.white)).sum() > _MOST_CLIPPED * values.size:
        raise UserError(
            f"{path} holds values from {values.min()} to {values.max()}, and the run was trained "
            f"on photos from {levels.black} to {levels.white}. Save it in that range or with 8 "
            "bits, or declare `photo_range` in its data set's file."
        )


def _decoded(path: Path) -> NDArray[Any]:
    """RGB, with as many bits as the file has."""
    with opened(path) as image:
        require(
            image.mode not in ("I", "F"),
            f"{path} holds signed or 32-bit values, whose range is unknown. Save it with 8 or 16 "
            "bits, unsigned.",
        )
        is_deep = stored_bits(image) > 8
        upright = ImageOps.exif_transpose(image)
        if not is_deep:
            return np.array(upright.convert("RGB"))
        if image.mode.startswith("I;16"):
            grey = np.asarray(upright).astype(np.uint16)
            return (~grey if is_negative(image) else grey)[..., None].repeat(3, axis=2)
        # Pillow keeps only the upper 8 bits of a photo that has several channels.
        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if values is None:
            raise ValueError("its 16-bit channels cannot be decoded")
        return np.ascontiguousarray(values[..., ::-1], np.uint16)
