"""The exact values in a target's file, before they are given a meaning."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from pixeldoubt.data.files.images import check_size, is_negative, opened, reading, stored_bits
from pixeldoubt.errors import UserError, require

_FAINT = 1 / 8
"""The share of a mask's brightest value up to which another value may be noise."""
_WHITE = 255
_FLAT_SHARE = 1 / 4
"""A value forms areas if this share of its pixels equal their right and lower neighbours."""
_DOMINANCE = 3
"""Noise surrounds a value that is more than this many times as common as the rarer values."""


class Stored(NamedTuple):
    values: NDArray[Any]
    """(H, W), or (H, W, channels) if the channels differ."""
    palette: NDArray[np.uint8] | None = None
    """(entries, 3), if the values are indices into it. A file of under 8 bits has one of greys."""
    is_negative: bool = False
    """The file shows 0 as white, as `palette` then does."""

    @property
    def shown(self) -> NDArray[Any]:
        """The values as a viewer shows them."""
        if self.palette is None:
            return self.values
        return _merged(np.pad(self.palette, [(0, 256 - len(self.palette)), (0, 0)])[self.values])


def read_values(path: Path) -> Stored:
    if path.suffix.lower() == ".npy":
        return Stored(_merged(_array(path)))
    with opened(path) as file:
        bits = stored_bits(file)
        _check_exact(path, file, bits)
        image = ImageOps.exif_transpose(file)
        values = np.asarray(image)
        if image.mode in ("LA", "PA", "RGBA"):
            values, alpha = values[..., :-1], values[..., -1]
            _check_alpha(path, values, alpha)
        return _with_palette(image, _merged(values), bits, is_negative(file))


def read_region(path: Path) -> NDArray[np.bool_]:
    """Return the (H, W) pixels of a mask that are not 0.

    In a palette, 0 is black. In a palette of colours with no black, it is the first entry.
    """
    stored = read_values(path)
    brightness = np.abs(np.atleast_3d(np.nan_to_num(stored.shown))).max(axis=2)
    if stored.palette is not None and stored.shown.ndim == 3 and brightness.all():
        return stored.values != 0
    _check_no_fringe(path, brightness)
    return brightness != 0


def _check_no_fringe(path: Path, mask: NDArray[Any]) -> None:
    """Refuse a mask with the faint values that a JPEG or a smooth resize leaves around an edge.

    Faint whole numbers may be labels instead, and then count as inside. Beside white they are
    always refused, because 255 may mean either "inside" or "no label".
    """
    levels = np.unique(mask[mask > 0])
    if len(levels) < 2:
        return
    faintest, brightest = levels[0], levels[-1]
    is_faint = faintest <= _FAINT * brightest
    may_be_labels = brightest != _WHITE and (levels % 1 == 0).all()
    if may_be_labels and len(levels) > 3:
        is_faint |= faintest == 1  # however dark the mask, whole numbers have no fainter noise
    if is_faint and (not may_be_labels or _is_noisy(mask)):
        raise UserError(
            f"{path} holds faint values, such as {faintest:g}, beside {brightest:g}. A mask that "
            "was once a JPEG, or was resized smoothly, has such a fringe, and it would count as "
            "part of the mask. Save it with two values: 0 outside, and 255 inside."
        )


def _is_noisy(mask: NDArray[Any]) -> bool:
    """Return whether half or more of a mask's values are scattered. Labels form areas instead."""
    corner = mask[:-1, :-1]
    is_flat = (corner == mask[1:, :-1]) & (corner == mask[:-1, 1:])
    values, counts = np.unique(mask, return_counts=True)
    flat_counts = np.bincount(np.searchsorted(values, corner[is_flat]), minlength=len(values))
    is_scattered = flat_counts < _FLAT_SHARE * counts
    has_dominant_value = counts.max() > _DOMINANCE * np.quantile(counts, 1 / 4)
    return bool(has_dominant_value and is_scattered[values > 0].mean() >= 1 / 2)


def packed(colours: Any) -> Any:
    """(..., channels) of bytes as one number each."""
    channels = np.asarray(colours, np.int32)
    return channels @ (256 ** np.arange(channels.shape[-1], dtype=np.int32))[::-1]


def _array(path: Path) -> NDArray[Any]:
    with reading(path):
        mapped = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
        check_size(path, mapped.shape)
        require(
            mapped.dtype.kind in "biuf" and mapped.ndim in (2, 3) and mapped.size > 0,
            f"{path} holds {mapped.dtype} of shape {mapped.shape}. Save numbers, as (H, W).",
        )
        return np.array(mapped[0] if mapped.ndim == 3 and len(mapped) == 1 else mapped)


def _merged(values: NDArray[Any]) -> NDArray[Any]:
    is_grey = values.ndim == 3 and values.shape[2] <= 4
    return values[..., 0] if is_grey and (values[..., 1:] == values[..., :1]).all() else values


def _with_palette(image: Image.Image, values: NDArray[Any], bits: int, negative: bool) -> Stored:
    if image.mode in ("P", "PA"):
        return Stored(values, np.array(image.getpalette(), np.uint8).reshape(-1, 3))
    if bits > 8 or (bits == 8 and not negative):
        return Stored(values)
    step = 255 // (2**bits - 1)  # by which Pillow stretches all but single bits
    greys = np.arange(0, 256, step, dtype=np.uint8)[:, None].repeat(3, axis=1)
    indices = values.astype(np.uint8) // (1 if bits == 1 else step)
    if negative:  # which Pillow has inverted
        return Stored(len(greys) - 1 - indices, greys[::-1], is_negative=True)
    return Stored(indices, greys)


def _check_exact(path: Path, image: ImageFile, bits: int) -> None:
    is_jpeg = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
    is_lossy = image.format == "AVIF" or (
        image.format == "WEBP" and b"VP8L" not in path.read_bytes()
    )
    require(
        not (is_jpeg or is_lossy),
        f"{path} is a {'JPEG' if is_jpeg else f'lossy {image.format}'}, whose compression has "
        "changed its values. Export the target again as a PNG.",
    )
    require(
        len(image.getbands()) == 1 or bits <= 8,  # Pillow would keep the upper 8
        f"{path} has several channels of 16 bits. Save it with one channel.",
    )


def _check_alpha(path: Path, values: NDArray[np.uint8], alpha: NDArray[np.uint8]) -> None:
    """Transparency may be dropped only where it says nothing that the colours do not."""
    if alpha.min() == alpha.max():
        return
    pairs = np.unique(packed(values).astype(np.int64) << 8 | alpha)
    require(
        len(np.unique(pairs >> 8)) == len(pairs),
        f"{path} has pixels that differ only in their transparency, which is not read. Save it "
        "without an alpha channel: flatten it onto a background, or save the alpha as grey.",
    )
