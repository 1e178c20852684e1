"""Reading the exact values in a mask or a depth map, before they are given a meaning."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps
from PIL.ImageFile import ImageFile

from pixeldoubt.data.files.images import (
    check_size,
    open_image,
    reading,
    shows_zero_as_white,
    stored_bits,
)
from pixeldoubt.errors import UserError, require

_WHITE = 255
_PALETTE_ENTRIES = 256
_MOST_CHANNELS = 4
_FAINT_SHARE = 1 / 8
"""A value may be noise if it is at most this share of the mask's brightest value."""
_FLAT_SHARE = 1 / 4
"""A value forms areas if this share of its pixels equal their right and lower neighbours."""
_DOMINANCE = 3
"""Noise surrounds a value that is more than this many times as common as the rarer values."""


class StoredValues(NamedTuple):
    """The values in a target's file, and the palette through which a viewer shows them."""

    values: NDArray[Any]
    """(H, W), or (H, W, channels) if the channels differ."""
    palette: NDArray[np.uint8] | None = None
    """(entries, 3), if the values are indices into it. A file of under 8 bits has one of greys."""
    zero_is_white: bool = False
    """Whether the file is a TIFF that shows 0 as white. Its `palette` then does too."""

    @property
    def shown(self) -> NDArray[Any]:
        """The values as a viewer shows them: (H, W) if they are grey, or else (H, W, channels)."""
        if self.palette is None:
            return self.values
        missing_entries = _PALETTE_ENTRIES - len(self.palette)  # These are shown as black.
        full_palette = np.pad(self.palette, [(0, missing_entries), (0, 0)])
        return _merge_equal_channels(full_palette[self.values])


def read_values(path: Path) -> StoredValues:
    """Return the upright values in an image or a .npy file. A lossy file is refused."""
    if path.suffix.lower() == ".npy":
        return StoredValues(_merge_equal_channels(_read_npy(path)))

    with open_image(path) as file:
        bits = stored_bits(file)
        _check_lossless(path, file, bits)
        image = ImageOps.exif_transpose(file)
        values = np.asarray(image)
        if image.mode in ("LA", "PA", "RGBA"):
            values = _without_alpha(path, values)
        values = _merge_equal_channels(values)

        if image.mode in ("P", "PA"):
            return StoredValues(values, np.array(image.getpalette(), np.uint8).reshape(-1, 3))
        zero_is_white = shows_zero_as_white(file)
        if bits < 8 or (bits == 8 and zero_is_white):
            return _restore_stored_greys(values, bits, zero_is_white)
        return StoredValues(values)


def read_region(path: Path) -> NDArray[np.bool_]:
    """Return the (H, W) pixels of a mask that are not 0.

    In a palette, 0 is black. In a palette of colours with no black, it is the first entry.
    """
    stored = read_values(path)
    shown = stored.shown
    brightness = np.abs(np.atleast_3d(np.nan_to_num(shown))).max(axis=2)
    has_colour_palette = stored.palette is not None and shown.ndim == 3
    if has_colour_palette and brightness.all():
        return stored.values != 0
    _check_no_fringe(path, brightness)
    return brightness != 0


def pack_colours(colours: Any) -> Any:
    """Return (..., channels) bytes as one number for each colour, such as 0xRRGGBB."""
    channels = np.asarray(colours, np.int32)
    place_values = 256 ** np.arange(channels.shape[-1], dtype=np.int32)
    return channels @ place_values[::-1]


def _read_npy(path: Path) -> NDArray[Any]:
    """Return the (H, W) or (H, W, channels) array in a .npy file. (1, H, W) counts as (H, W)."""
    with reading(path):
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")  # It never unpickles.
        check_size(path, array.shape)
        is_numeric = array.dtype.kind in "biuf"
        require(
            is_numeric and array.ndim in (2, 3) and array.size > 0,
            f"{path} holds {array.dtype} of shape {array.shape}. Save numbers, as (H, W).",
        )
        if array.ndim == 3 and len(array) == 1:
            array = array[0]
        return np.array(array)


def _merge_equal_channels(values: NDArray[Any]) -> NDArray[Any]:
    """Return (H, W, channels) values as (H, W) if all their channels are equal."""
    has_channels = values.ndim == 3 and values.shape[2] <= _MOST_CHANNELS
    if has_channels and (values[..., 1:] == values[..., :1]).all():
        return values[..., 0]
    return values


def _restore_stored_greys(decoded: NDArray[Any], bits: int, zero_is_white: bool) -> StoredValues:
    """Return the values that a grey file stores, with a palette of the greys that they show as.

    Pillow stretches values of 2 or 4 bits to the range of 8, and inverts a file whose 0 is white.
    """
    greatest = 2**bits - 1
    step = _WHITE // greatest
    palette = np.arange(0, _WHITE + 1, step, dtype=np.uint8)[:, None].repeat(3, axis=1)
    values = decoded.astype(np.uint8)
    if bits > 1:  # Single bits are decoded as booleans, and are not stretched.
        values = values // step
    if zero_is_white:
        return StoredValues(len(palette) - 1 - values, palette[::-1], zero_is_white=True)
    return StoredValues(values, palette)


def _check_lossless(path: Path, image: ImageFile, bits: int) -> None:
    """Refuse a file whose values its compression has changed, or that Pillow would change."""
    lossy_format = _lossy_format(path, image)
    require(
        lossy_format is None,
        f"{path} is a {lossy_format}, whose compression has changed its values. Export the target "
        "again as a PNG.",
    )
    require(
        len(image.getbands()) == 1 or bits <= 8,  # Pillow would keep only the upper 8 bits.
        f"{path} has several channels of 16 bits. Save it with one channel.",
    )


def _lossy_format(path: Path, image: ImageFile) -> str | None:
    """Return the name of a file's lossy format, or None if its format is lossless."""
    if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")):
        return "JPEG"
    if image.format == "AVIF":
        return "lossy AVIF"
    if image.format == "WEBP" and b"VP8L" not in path.read_bytes():  # VP8L is the lossless codec.
        return "lossy WEBP"
    return None


def _without_alpha(path: Path, values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the values without their last channel, the alpha.

    The file is refused if the alpha says something that the colours do not.
    """
    colours = values[..., :-1]
    alpha = values[..., -1]
    if alpha.min() != alpha.max():
        colours_with_alpha = np.unique((pack_colours(colours).astype(np.int64) << 8) | alpha)
        distinct_colours = np.unique(colours_with_alpha >> 8)
        require(
            len(distinct_colours) == len(colours_with_alpha),
            f"{path} has pixels that differ only in their transparency, which is not read. Save "
            "it without an alpha channel: flatten it onto a background, or save the alpha as grey.",
        )
    return colours


def _check_no_fringe(path: Path, mask: NDArray[Any]) -> None:
    """Refuse a mask with the faint values that a JPEG or a smooth resize leaves around an edge.

    Faint whole numbers may be labels instead, and then count as inside. Beside white they are
    always refused, because 255 may mean either "inside" or "no label".
    """
    levels = np.unique(mask[mask > 0])
    if len(levels) < 2:
        return
    faintest = levels[0]
    brightest = levels[-1]
    has_faint_values = faintest <= _FAINT_SHARE * brightest
    may_be_labels = brightest != _WHITE and (levels % 1 == 0).all()
    if may_be_labels and len(levels) > 3 and faintest == 1:
        has_faint_values = True  # However dark a mask is, whole numbers have no fainter noise.
    if has_faint_values and (not may_be_labels or _is_noisy(mask)):
        raise UserError(
            f"{path} holds faint values, such as {faintest:g}, beside {brightest:g}. A mask that "
            "was once a JPEG, or was resized smoothly, has such a fringe, and it would count as "
            "part of the mask. Save it with two values: 0 outside, and 255 inside."
        )


def _is_noisy(mask: NDArray[Any]) -> bool:
    """Return whether half or more of a mask's values are scattered. Labels form areas instead."""
    pixels = mask[:-1, :-1]
    is_flat = (pixels == mask[1:, :-1]) & (pixels == mask[:-1, 1:])
    values, counts = np.unique(mask, return_counts=True)
    flat_counts = np.bincount(np.searchsorted(values, pixels[is_flat]), minlength=len(values))
    is_scattered = flat_counts < _FLAT_SHARE * counts
    has_dominant_value = counts.max() > _DOMINANCE * np.quantile(counts, 1 / 4)
    return bool(has_dominant_value and is_scattered[values > 0].mean() >= 1 / 2)
