"""Decoding files into pixels.

One rule holds for photos and targets alike: a file is turned upright as its own EXIF tag says.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pixeldoubt.data.sample import Photo
from pixeldoubt.errors import UserError, require

PIXEL_LIMIT = 300_000_000
Image.MAX_IMAGE_PIXELS = None  # ours takes its place: Pillow's refuses a phone's 200 megapixels

_DECODING_ERRORS = OSError, SyntaxError, ValueError, EOFError, KeyError, IndexError


@contextmanager
def reading(path: Path, *errors: type[Exception], kind: str = "file") -> Iterator[None]:
    """Turn whatever a decoder raises into an error that names the file."""
    caught: tuple[type[Exception], ...] = (*_DECODING_ERRORS, *errors)
    try:
        yield
    except UserError:
        raise
    except caught as error:
        cause = "it is empty" if path.is_file() and not path.stat().st_size else error
        raise UserError(
            f"Cannot read the {kind} {path} ({cause}). Replace or remove it."
        ) from error


def check_size(path: Path, size: Sequence[int]) -> None:
    """Refuse a picture by the size that its header declares."""
    require(
        math.prod(size) <= PIXEL_LIMIT,
        f"{path} has {'×'.join(map(str, size))} pixels, which is over the limit of "
        f"{PIXEL_LIMIT:,}. Shrink it, or cut it into tiles.",
    )


def read_photo(path: Path) -> Photo:
    image = _decode(path)
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    require(
        image.mode not in ("I", "F"),
        f"{path} holds 32-bit values, whose range is unknown. Save it with 8 or 16 bits.",
    )
    return np.array(image.convert("RGB"))


def read_values(path: Path) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
    """A target's exact values, (H, W) or (H, W, channels), and its (256, 3) palette, if any."""
    if path.suffix.lower() == ".npy":
        with reading(path):
            mapped = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
            check_size(path, mapped.shape)
            require(
                mapped.dtype.kind in "biuf" and mapped.ndim in (2, 3) and mapped.size > 0,
                f"{path} holds {mapped.dtype} of shape {mapped.shape}. Save numbers, as (H, W).",
            )
            return np.array(mapped[0] if mapped.ndim == 3 and len(mapped) == 1 else mapped), None

    image, palette = _decode(path, exact=True), None
    if image.mode == "P":
        colours, palette = image.getpalette() or [], np.zeros((256, 3), np.uint8)
        palette.flat[: len(colours)] = colours
    values = np.asarray(image)
    return values[..., :-1] if image.mode in ("LA", "RGBA") else values, palette


def _decode(path: Path, exact: bool = False) -> Image.Image:
    with reading(path, kind="image"), Image.open(path) as image:
        check_size(path, image.size)
        if exact:
            require(
                image.format not in ("JPEG", "MPO"),
                f"{path} is a JPEG, whose compression has changed its values. "
                "Export the target again as a PNG.",
            )
            require(
                len(image.getbands()) == 1 or ";16" not in str(image.tile),  # Pillow keeps 8 bits
                f"{path} has several channels of 16 bits. Save it with one channel.",
            )
        image.load()
        return ImageOps.exif_transpose(image)
