"""Reading photos, label maps and depth maps.

One rule holds for all three: a file is turned upright as its own EXIF tag says.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pixeldoubt.data.sample import Photo
from pixeldoubt.errors import UserError, require
from pixeldoubt.targets import HOLE, VOID

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})


def find_images(folder: Path) -> dict[str, Path]:
    """The images below a folder by id: the path from that folder, without the suffix."""
    found: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in relative.parts)
        if path.suffix.lower() in SUFFIXES and not hidden and not path.is_dir():
            add_image(found, relative.with_suffix("").as_posix(), path)
    return dict(sorted(found.items()))


def add_image(images: dict[str, Path], image_id: str, path: Path) -> None:
    other = images.setdefault(image_id, path)
    require(
        other == path,
        f"{other} and {path} would both have the id '{image_id}'. Rename or move one of them.",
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


def read_labels(path: Path, classes: int, ignore: Collection[int]) -> NDArray[np.uint8]:
    """Class indices, with VOID for the ignored values. A palette file gives its indices."""
    values = _single_channel(path, "class index")
    void = np.isin(values, list(ignore))
    stray = np.unique(values[~void & ~np.isin(values, range(classes))])
    if stray.size:
        raise UserError(
            f"{path} holds the label {stray[0]}, but the classes are 0 to {classes - 1} and void "
            f"is {' or '.join(map(str, ignore)) or 'not declared'}. Correct or remove the file."
        )
    labels = values.astype(np.uint8)
    labels[void] = VOID
    return labels


def read_depth(path: Path, units_per_metre: float | None) -> NDArray[np.float32]:
    """Depth in metres, with HOLE where there is none."""
    values = _single_channel(path, "depth")
    if values.dtype.kind != "f":
        if units_per_metre is None:
            raise UserError(f"{path} holds integers of no known scale. Declare units_per_metre.")
        require(
            values.itemsize > 1 or units_per_metre < 255,
            f"{path} has 8 bits, too few for depth at {units_per_metre:g} units per metre. "
            "It may be a picture of the depth map; use the 16-bit file.",
        )
        values = values / units_per_metre
    return np.where(np.isfinite(values) & (values > 0), values, HOLE).astype(np.float32)


def _single_channel(path: Path, meaning: str) -> NDArray[Any]:
    values = np.asarray(_decode(path))
    require(
        values.ndim == 2,
        f"{path} is a colour image. Save it with one channel that holds each pixel's {meaning}.",
    )
    return values


def _decode(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            image.load()
            return ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path} ({error}). Replace or remove it.") from error
