"""Opening image files with Pillow, so that no page or channel of one is dropped in silence.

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
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit would refuse a phone's 200 megapixels.

_DECODING_ERRORS = OSError, SyntaxError, ValueError, EOFError, KeyError, IndexError, TypeError
_WHITE_IS_ZERO = 0
"""The PhotometricInterpretation of a TIFF that shows 0 as white."""
_PREVIEW_BIT = 1
"""The bit of a TIFF page's NewSubfileType that marks a thumbnail, or a level of a pyramid."""


@contextmanager
def reading(path: Path, *errors: type[Exception], kind: str = "file") -> Iterator[None]:
    """Turn what a decoder raises in the block into a `UserError` that names the file.

    Args:
        errors: The decoder's own types of exception, beside the usual ones.
        kind: What the message calls the file.
    """
    caught: tuple[type[Exception], ...] = (*_DECODING_ERRORS, *errors)
    try:
        yield
    except UserError:
        raise
    except caught as error:
        is_empty = path.is_file() and path.stat().st_size == 0
        cause = "it is empty" if is_empty else error
        raise UserError(
            f"Cannot read the {kind} {path} ({cause}). Replace or remove it."
        ) from error


def check_size(path: Path, size: Sequence[int]) -> None:
    """Refuse an image that is too large. Call this with its header's size, before decoding it."""
    require(
        math.prod(size) <= PIXEL_LIMIT,
        f"{path} has {'×'.join(map(str, size))} pixels, which is over the limit of "
        f"{PIXEL_LIMIT:,}. Shrink it, or cut it into tiles.",
    )


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile]:
    """Yield an image that is not decoded yet. A failure in the block becomes a `UserError`.

    A file is refused if it is too large, or has pages or channels that Pillow would drop.
    """
    # Given a path and not a file, Pillow maps an uncompressed TIFF into memory at its upright
    # size, which scrambles a TIFF that is stored on its side.
    with reading(path, kind="image"), path.open("rb") as file, _identify(file) as image:
        check_size(path, image.size)
        require(
            not _has_several_pages(image),
            f"{path} has several pages or frames. Save each as a file of its own.",
        )
        stored_channels = _tiff_tag(image, Tag.SamplesPerPixel, default=1)
        readable_channels = len(image.getbands())
        require(
            stored_channels <= readable_channels,
            f"{path} has {stored_channels} channels, of which only {readable_channels} could be "
            "read. Save the ones that you want as a grey or an RGB image.",
        )
        yield image


def stored_bits(image: ImageFile) -> int:
    """Return the bits for each channel in the file, whatever Pillow decodes them to."""
    if image.format == "TIFF":
        return max(_tiff_tag(image, Tag.BitsPerSample, default=(1,)))
    # For other formats, the bits show only in the arguments that Pillow keeps for its decoder:
    # a PPM's greatest value, or a raw mode such as `RGB;16B` or `P;4`.
    decoder_arguments = str(image.tile)
    if image.format == "PPM" and "65535)" in decoder_arguments:
        return 16
    raw_mode = re.search(r";(?P<bits>16(?=[BLN])|[24]\b)", decoder_arguments)
    if raw_mode:
        return int(raw_mode["bits"])
    return 1 if image.mode == "1" else 8


def shows_zero_as_white(image: ImageFile) -> bool:
    """Return whether a TIFF shows 0 as white. Pillow inverts it only if it has up to 8 bits."""
    return bool(_tiff_tag(image, Tag.PhotometricInterpretation, default=None) == _WHITE_IS_ZERO)


def _tiff_tag(image: Image.Image, tag: Tag, default: Any) -> Any:
    """Return the value of a tag, or the default if the image lacks it or is no TIFF."""
    return getattr(image, "tag_v2", {}).get(tag, default)


def _identify(file: BinaryIO) -> ImageFile:
    try:
        return Image.open(file)
    except UnidentifiedImageError as error:
        raise ValueError("it is no image, or of a rare kind such as a TIFF of float64") from error


def _has_several_pages(image: ImageFile) -> bool:
    """Return whether a file holds more than one picture. Previews after the first do not count."""
    # ImageJ states the length of a stack in the description, and may list only its first page.
    description = str(_tiff_tag(image, Tag.ImageDescription, default=""))
    stack = re.search(r"^images=(?P<length>\d+)$", description, re.MULTILINE)
    if stack:
        return int(stack["length"]) > 1
    if image.format == "MPO":  # The further pictures of a camera are a preview, gain map or depth.
        return False
    if not getattr(image, "is_animated", False):
        return False

    pages = ImageSequence.Iterator(image)
    starts_with_preview = _is_preview(next(pages))
    has_several = starts_with_preview or not all(_is_preview(page) for page in pages)
    image.seek(0)
    return has_several


def _is_preview(page: Image.Image) -> bool:
    return bool(_tiff_tag(page, Tag.NewSubfileType, default=0) & _PREVIEW_BIT)
