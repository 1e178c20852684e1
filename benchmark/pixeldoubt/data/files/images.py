"""Opening picture files, so that nothing in one is dropped in silence.

One rule holds for photos and targets alike: a file is turned upright as its own EXIF tag says.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from pixeldoubt.errors import UserError, require

PIXEL_LIMIT = 300_000_000
Image.MAX_IMAGE_PIXELS = None  # ours takes its place: Pillow's refuses a phone's 200 megapixels

_DECODING_ERRORS = OSError, SyntaxError, ValueError, EOFError, KeyError, IndexError, TypeError
_WHITE_IS_ZERO = 0
_IS_PREVIEW = 1
"""The bit of a TIFF page's NewSubfileType that marks a thumbnail, or a level of a pyramid."""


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


@contextmanager
def opened(path: Path) -> Iterator[ImageFile]:
    """A file that holds one picture, not yet decoded."""
    # Given a path, Pillow maps an uncompressed TIFF at its upright size, and scrambles it.
    with reading(path, kind="image"), path.open("rb") as file, _identified(file) as image:
        check_size(path, image.size)
        require(
            not _has_more_pages(image),
            f"{path} has several pages or frames. Save each as a file of its own.",
        )
        channels = tiff_tag(image, Tag.SamplesPerPixel, 1)
        require(
            channels <= len(image.getbands()),
            f"{path} has {channels} channels, of which only {len(image.getbands())} could be read. "
            "Save the ones that you want as a grey or an RGB image.",
        )
        yield image


def stored_bits(image: ImageFile) -> int:
    """Of one channel in the file, whatever Pillow decodes it to."""
    layout = str(image.tile)
    if image.format == "TIFF":
        return max(tiff_tag(image, Tag.BitsPerSample, (1,)))
    if image.format == "PPM" and "65535)" in layout:
        return 16
    if packed := re.search(r";(16(?=[BLN])|[24]\b)", layout):
        return int(packed[1])
    return 1 if image.mode == "1" else 8


def is_negative(image: ImageFile) -> bool:
    """Whether it shows 0 as white. Pillow inverts such a file only if it has up to 8 bits."""
    return bool(tiff_tag(image, Tag.PhotometricInterpretation, None) == _WHITE_IS_ZERO)


def tiff_tag(image: Image.Image, tag: Tag, default: Any) -> Any:
    return getattr(image, "tag_v2", {}).get(tag, default)


def _identified(file: BinaryIO) -> ImageFile:
    try:
        return Image.open(file)
    except UnidentifiedImageError as error:
        raise ValueError("it is no image, or of a rare kind such as a TIFF of float64") from error


def _has_more_pages(image: ImageFile) -> bool:
    if stack := re.search(r"^images=(\d+)$", str(tiff_tag(image, Tag.ImageDescription, "")), re.M):
        return int(stack[1]) > 1  # ImageJ may list only the first page
    # The further pictures in a camera's JPEG are its preview, gain map or depth.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    kinds = (tiff_tag(page, Tag.NewSubfileType, 0) for page in ImageSequence.Iterator(image))
    found = bool(next(kinds) & _IS_PREVIEW) or not all(kind & _IS_PREVIEW for kind in kinds)
    image.seek(0)
    return found
