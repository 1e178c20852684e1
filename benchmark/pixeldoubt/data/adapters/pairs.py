"""Frames that are one image file and one target file, paired by their ids."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pixeldoubt.common.resampling import Size
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.partition import BlockOf
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.finding import Files
from pixeldoubt.data.files.labels import Mask
from pixeldoubt.data.files.photos import Levels, Photo, PhotoSet
from pixeldoubt.errors import require

ReadPair = Callable[[Path, Path], Sample]
"""Reads a sample from the path of its image and the path of its target."""
ReadTarget = Callable[[Path], Mask | NDArray[Any]]
"""Reads a mask, or a depth map in metres."""

_PUBLISHED_PHOTOS = PhotoSet(known=Levels())
"""The published photos have 8 bits, so a 16-bit copy of them spans the whole 16-bit range."""


def paired_split(
    spec: Spec,
    name: str,
    images: Files,
    targets: Files,
    read: ReadPair,
    block_of: BlockOf | None = None,
) -> Split:
    """Return a split with a frame for each id that has both files. The other files are unpaired.

    Args:
        block_of: Gives a frame's block from its id. By default, each frame is a block of its own.
    """
    frames = []
    unpaired = []
    for frame_id, image_path in images.items():
        if frame_id in targets:
            block = frame_id if block_of is None else block_of(frame_id)
            frames.append(Frame(frame_id, block, partial(read, image_path, targets[frame_id])))
        else:
            unpaired.append(image_path)
    unpaired += [path for frame_id, path in targets.items() if frame_id not in images]
    return Split(spec, name, frames, unpaired)


@dataclass(frozen=True)
class PairReader:
    """Reads a sample of a published data set, whose image and target must be of one size."""

    read_target: ReadTarget

    def __call__(self, image_path: Path, target_path: Path) -> Sample:
        """Return the sample in the two files."""
        target, looks = target_and_looks(self.read_target(target_path))
        return Sample(read_photo_for(target, image_path, target_path), target, looks=looks)


def target_and_looks(decoded: Mask | NDArray[Any]) -> tuple[NDArray[Any], Mapping[int, str]]:
    """Return a target's array, and how its file shows each class. A depth map shows no class."""
    if isinstance(decoded, Mask):
        return decoded.labels, decoded.looks
    return decoded, {}


def read_photo_for(target: NDArray[Any], image_path: Path, target_path: Path) -> Photo:
    """Return a published photo, which must be the size of its target."""
    image = _PUBLISHED_PHOTOS.read(image_path)
    check_same_size(target, target_path, image.shape[:2], image_path)
    return image


def check_same_size(target: NDArray[Any], path: Path, size: Size, image_path: Path) -> None:
    """Refuse the target from `path` unless it has the (height, width) `size` of its image."""
    require(
        size == target.shape,
        f"{path} is {target.shape[1]}×{target.shape[0]}, but its image {image_path} is "
        f"{size[1]}×{size[0]}. Replace the one whose size is wrong.",
    )
