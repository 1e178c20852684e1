"""Frames that are an image file and a target file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pixeldoubt.common.resampling import Size
from pixeldoubt.data.dataset import Frame, Sample
from pixeldoubt.data.files.finding import Files
from pixeldoubt.data.files.labels import Mask
from pixeldoubt.data.files.photos import Levels, Photo, PhotoSet
from pixeldoubt.errors import require

ReadPair = Callable[[Path, Path], Sample]
ReadTarget = Callable[[Path], Mask | NDArray[Any]]

_PUBLISHED = PhotoSet(known=Levels())
"""The published photos have 8 bits, so a copy that has 16 fills them."""


def paired(
    images: Files, targets: Files, read: ReadPair, block_of: Callable[[str], str] = str
) -> tuple[list[Frame], list[Path]]:
    """The frames whose id has both files, and the files that are left over."""
    frames = [
        Frame(key, block_of(key), partial(read, path, targets[key]))
        for key, path in images.items()
        if key in targets
    ]
    unpaired = [path for key, path in images.items() if key not in targets]
    return frames, unpaired + [path for key, path in targets.items() if key not in images]


def pair_reader(read_target: ReadTarget, photos: PhotoSet = _PUBLISHED) -> ReadPair:
    return partial(_read_pair, read_target, photos)


def photo_for(
    target: NDArray[Any], image_path: Path, target_path: Path, photos: PhotoSet = _PUBLISHED
) -> Photo:
    image = photos.read(image_path)
    check_same_size(target, target_path, image.shape[:2], image_path)
    return image


def check_same_size(target: NDArray[Any], path: Path, size: Size, image_path: Path) -> None:
    require(
        size == target.shape,
        f"{path} is {target.shape[1]}×{target.shape[0]}, but its image {image_path} is "
        f"{size[1]}×{size[0]}. Replace the one whose size is wrong.",
    )


def _read_pair(read_target: ReadTarget, photos: PhotoSet, image: Path, path: Path) -> Sample:
    found = read_target(path)
    target, looks = found if isinstance(found, Mask) else (found, {})
    return Sample(photo_for(target, image, path, photos), target, looks=looks)
