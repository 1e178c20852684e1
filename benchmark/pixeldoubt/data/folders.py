"""Data sets that are a folder of images beside a folder of targets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pixeldoubt.data.images import find_images, read_photo
from pixeldoubt.data.sample import Frame, Sample, Split
from pixeldoubt.data.spec import Spec
from pixeldoubt.errors import require

ReadTarget = Callable[[Path], NDArray[Any]]


def paired_frames(
    images: Path, targets: Path, read_target: ReadTarget, block_of: Callable[[str], str]
) -> list[Frame]:
    """The frames that have a file of the same id in both folders."""
    target_paths = find_images(targets)
    return [
        Frame(key, block_of(key), partial(_read_pair, path, target_paths[key], read_target))
        for key, path in find_images(images).items()
        if key in target_paths
    ]


def checked_split(spec: Spec, name: str, frames: list[Frame]) -> Split:
    """A split that knows whether it is the official one."""
    official, present = set(spec.official_ids(name)), {frame.id for frame in frames}
    if present == official:
        return Split(spec, name, frames)
    others = f", and {len(present - official)} others" if present - official else ""
    note = (
        f"This copy of {spec.name} has {len(present & official)} of the {len(official)} official "
        f"{name} frames{others}. Its results are not comparable with published ones."
    )
    return Split(spec, name, frames, complete=False, notes=[note])


def _read_pair(image_path: Path, target_path: Path, read_target: ReadTarget) -> Sample:
    image, target = read_photo(image_path), read_target(target_path)
    require(
        image.shape[:2] == target.shape,
        f"{target_path} is {target.shape[1]}×{target.shape[0]}, but its image {image_path} is "
        f"{image.shape[1]}×{image.shape[0]}. Replace the one that is wrong.",
    )
    return Sample(image, target)
