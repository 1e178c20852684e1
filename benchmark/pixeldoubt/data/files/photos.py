"""Reading photos as 8-bit RGB. All the 16-bit photos of a set are scaled by one rule."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from pixeldoubt.data.files.images import open_image, shows_zero_as_white, stored_bits
from pixeldoubt.errors import UserError, require

Photo = NDArray[np.uint8]
"""RGB, (H, W, 3)."""

_UINT16_MAX = 65535
_OUTPUT_GREYS = 256
_WIDENING_FACTOR = 257
"""An image editor multiplies by this to turn 8 bits into 16."""
_SENSOR_BITS = 8, 10, 12, 14, 16
_OUTLIER_SHARE = 0.001
"""The share of a photo's values, at each end of its range, that may be hot or dead pixels."""
_MOST_CLIPPED_SHARE = 0.01
_FEWEST_GREYS = 8
"""A photo that is left with fewer grey levels than this has lost its contrast."""

_scan_lock = threading.Lock()


class Levels(NamedTuple):
    """The stored values of a 16-bit photo that become black and white."""

    black: int = 0
    white: int = _UINT16_MAX
    is_declared: bool = False
    """Whether a user chose them, and so means the values beyond them to be clipped."""

    @property
    def span(self) -> int:
        """The number of stored values from black to white."""
        return self.white - self.black + 1


class _ValueRange(NamedTuple):
    """The range of the values in one 16-bit photo, without its outliers."""

    path: Path
    least: int
    greatest: int
    is_widened: bool
    """Whether the photo had 8 bits, and an image editor turned them into 16."""


class PhotoSet:
    """Photos that share their `Levels`, so that a dark one stays darker than a bright one.

    Args:
        known: The levels, if they are not to be measured on the photos.
    """

    def __init__(self, paths: Sequence[Path] = (), known: Levels | None = None) -> None:
        self._paths = paths
        self._known_levels = known

    @property
    def levels(self) -> Levels | None:
        """The set's levels, or None if none are known and no photo has 16 bits.

        To measure them, every 16-bit photo is read once.
        """
        if self._known_levels is not None:
            return self._known_levels
        ranges = self._value_ranges()
        if not ranges:
            return None
        if all(photo.is_widened for photo in ranges):
            return Levels()
        return _levels_for(
            least=min(photo.least for photo in ranges),
            greatest=max(photo.greatest for photo in ranges),
        )

    def read(self, path: Path) -> Photo:
        """Return a photo, upright and with 8 bits."""
        values = _decode_rgb(path)
        if values.dtype == np.uint8:
            return values
        levels = self._checked_levels
        if not levels.is_declared:
            _check_little_is_clipped(path, _without_extremes(values), levels)
        greys = (np.arange(_UINT16_MAX + 1) - levels.black) * _OUTPUT_GREYS // levels.span
        lookup_table = greys.clip(0, 255).astype(np.uint8)
        return lookup_table[values]

    @cached_property
    def _checked_levels(self) -> Levels:
        levels = self.levels
        if levels is None:  # The 16-bit photos are pure black and white, so any levels will do.
            return Levels()
        if self._known_levels is None:
            _check_contrast_is_kept(self._value_ranges(), levels)
        return levels

    def _value_ranges(self) -> list[_ValueRange]:
        """Return the range of each 16-bit photo. Only the first call reads the photos."""
        with _scan_lock:  # Without it, each thread that reads photos would scan them all.
            return self._scanned_ranges

    @cached_property
    def _scanned_ranges(self) -> list[_ValueRange]:
        ranges = [_measure_range(path) for path in self._paths]
        return [value_range for value_range in ranges if value_range is not None]


def read_photo(path: Path) -> Photo:
    """Return a single photo as (H, W, 3) RGB bytes. A 16-bit photo is scaled by its own range."""
    return PhotoSet([path]).read(path)


def _measure_range(path: Path) -> _ValueRange | None:
    """Return a photo's range, or None if it has 8 bits, is pure black and white, or is broken."""
    try:
        with open_image(path) as image:
            if stored_bits(image) <= 8:
                return None
        values = _without_extremes(_decode_rgb(path))
    except UserError:  # A broken file is reported when it is read for use.
        return None
    if values.size == 0:
        return None
    outliers = int(_OUTLIER_SHARE * values.size)
    ranks = [outliers, values.size - 1 - outliers]
    least, greatest = np.partition(values, ranks)[ranks].tolist()
    is_widened = not (values % _WIDENING_FACTOR).any()
    return _ValueRange(path, least, greatest, is_widened)


def _levels_for(least: int, greatest: int) -> Levels:
    """Return the levels for photos with these values: the whole range of their likely sensor.

    Values that fill under a quarter of that range, as thermal ones do, get their own range.
    """
    sensor_span = next(2**bits for bits in _SENSOR_BITS if greatest < 2**bits)
    is_narrow = 0 < greatest - least < sensor_span // 4
    if sensor_span > _OUTPUT_GREYS and is_narrow:
        return Levels(black=least, white=max(greatest, least + _OUTPUT_GREYS - 1))
    return Levels(black=0, white=sensor_span - 1)


def _without_extremes(values: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Return the values other than 0 and 65535, as a flat array.

    Those two are black and white under any levels, and often mark dead pixels.
    """
    return values[(values > 0) & (values < _UINT16_MAX)]


def _check_contrast_is_kept(ranges: Sequence[_ValueRange], levels: Levels) -> None:
    """Refuse levels that a few photos have set, and that leave most photos a handful of greys."""
    if levels.span <= _OUTPUT_GREYS:
        return
    needed_width = _FEWEST_GREYS * levels.span // _OUTPUT_GREYS
    flattened = [
        photo for photo in ranges if _FEWEST_GREYS <= photo.greatest - photo.least < needed_width
    ]
    if len(flattened) > len(ranges) / 2 and not flattened[0].is_widened:
        example = flattened[0]
        raise UserError(
            f"The 16-bit photos hold values from {min(photo.least for photo in ranges)} to "
            f"{max(photo.greatest for photo in ranges)}, but most keep to a small part of that, "
            f"as {example.path} does to {example.least} to {example.greatest}, and would lose "
            "their contrast. Save all in one range, or declare `photo_range` in their data set's "
            "file."
        )


def _check_little_is_clipped(path: Path, values: NDArray[np.uint16], levels: Levels) -> None:
    """Refuse a photo that has many values outside the levels of the run that is to see it."""
    is_clipped = (values < levels.black) | (values > levels.white)
    if is_clipped.sum() > _MOST_CLIPPED_SHARE * values.size:
        raise UserError(
            f"{path} holds values from {values.min()} to {values.max()}, and the run was trained "
            f"on photos from {levels.black} to {levels.white}. Save it in that range or with 8 "
            "bits, or declare `photo_range` in its data set's file."
        )


def _decode_rgb(path: Path) -> NDArray[Any]:
    """Return the upright (H, W, 3) RGB values: uint16 if the file has over 8 bits, else uint8."""
    with open_image(path) as image:
        require(
            image.mode not in ("I", "F"),
            f"{path} holds signed or 32-bit values, whose range is unknown. Save it with 8 or 16 "
            "bits, unsigned.",
        )
        bits = stored_bits(image)  # Pillow forgets this once it has decoded the image.
        upright = ImageOps.exif_transpose(image)
        if bits <= 8:
            return np.array(upright.convert("RGB"))

        if image.mode.startswith("I;16"):
            grey = np.asarray(upright).astype(np.uint16)
            if shows_zero_as_white(image):
                grey = ~grey
            return grey[..., None].repeat(3, axis=2)

        # Pillow keeps only the upper 8 bits of a photo that has several channels.
        bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if bgr is None:
            raise ValueError("its 16-bit channels cannot be decoded")
        return np.ascontiguousarray(bgr[..., ::-1], np.uint16)
