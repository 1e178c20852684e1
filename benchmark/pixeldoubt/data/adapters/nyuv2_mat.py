"""NYUv2's official file of labelled frames, for both depth and segmentation.

The file is HDF5 as MATLAB writes it, with the axes reversed. It is read one frame at a time.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy
from numpy.typing import NDArray

from pixeldoubt.data.adapters.nyuv2_splits import official_splits
from pixeldoubt.data.dataset import Frame, Layout, Sample, Split
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import with_holes
from pixeldoubt.data.files.images import check_size, reading
from pixeldoubt.data.files.labels import LabelTable
from pixeldoubt.errors import require

_FILE_NAME = "nyu_depth_v2_labeled.mat"
_OFFICIAL_FRAME_COUNT = 1449
_UNLABELLED = 0


@dataclass(frozen=True)
class _LabelledFile:
    """The file, with the kind of target to read from it."""

    path: Path
    variable: str
    """The name of the targets in the file."""
    to_target: Callable[[NDArray[Any], str], NDArray[Any]]
    """Turns one frame's stored values into a target. The text names the frame in an error."""

    def count_frames(self) -> int:
        """Return the number of frames, once the shapes of the arrays have been checked."""
        with reading(self.path), h5py.File(self.path, locking=False) as file:
            images = file["images"]
            targets = file[self.variable]
            require(
                images.dtype == np.uint8
                and targets.ndim == 3
                and images.shape == (len(targets), 3, *targets.shape[1:]),
                f"{self.path} should hold images of bytes, (N, 3, W, H), and {self.variable}, "
                f"(N, W, H), but has {images.dtype} {images.shape} and {targets.shape}. Use the "
                "official file.",
            )
            check_size(self.path, targets.shape[1:])
            return len(targets)

    def read_frame(self, number: int) -> Sample:
        """Read the frame with this number, counted from 1."""
        # The file is opened each time, as a handle does not survive the fork of a loader's worker.
        with reading(self.path), h5py.File(self.path, locking=False) as file:
            image = file["images"][number - 1].T
            values = file[self.variable][number - 1].T
        target = self.to_target(np.ascontiguousarray(values), f"Frame {number} of {self.path}")
        return Sample(np.ascontiguousarray(image), target)


def _list_splits(spec: Spec, root: Path) -> list[Split]:
    path = _find_labelled_file(root)
    assert path is not None
    if spec.task == "depth":
        file = _LabelledFile(path, "depths", _to_metres)
        copy = {"depth": "in-painted"}
    else:
        table = LabelTable((spec.label_ids[name] for name in spec.classes), [_UNLABELLED])
        file = _LabelledFile(path, "labels", table.labels)
        copy = {}

    splits = []
    for name, numbers in _frame_numbers(spec, file).items():
        # `official_splits` gives the frames their blocks.
        frames = [
            Frame(f"{number:04d}", block="", read=partial(file.read_frame, number))
            for number in numbers
        ]
        splits += official_splits(Split(spec, name, frames, copy=copy))
    return splits


def _to_metres(depth: NDArray[Any], frame_name: str) -> NDArray[Any]:
    require(
        depth.dtype.kind == "f", f"{frame_name} has integer depth, of no known scale. Replace it."
    )
    return with_holes(depth)


def _frame_numbers(spec: Spec, file: _LabelledFile) -> dict[str, list[int]]:
    """Return the numbers, from 1, of the `train` and `test` frames. `train` includes our `val`.

    A `splits.mat` beside the file decides them. Without one, the shipped lists do.
    """
    count = file.count_frames()
    splits_path = _find_in_any_case(file.path.parent, "splits.mat")
    if splits_path is not None:
        return _read_splits_file(splits_path, count)

    require(
        count == _OFFICIAL_FRAME_COUNT,
        f"{file.path} has {count} frames, not the official {_OFFICIAL_FRAME_COUNT}, so their split "
        "is not known. Put a splits.mat beside it.",
    )
    train_ids = spec.official_ids("train") + spec.official_ids("val")
    return {
        "train": [int(frame_id) for frame_id in train_ids],
        "test": [int(frame_id) for frame_id in spec.official_ids("test")],
    }


def _read_splits_file(path: Path, frame_count: int) -> dict[str, list[int]]:
    """Return the numbers that a `splits.mat` lists, but for those beyond the last frame."""
    numbers = {}
    with reading(path, scipy.io.matlab.MatReadError, zlib.error, NotImplementedError):
        variables = scipy.io.loadmat(path)
        for name in ("train", "test"):
            listed = [int(number) for number in variables[f"{name}Ndxs"].flat]
            require(
                all(number >= 1 for number in listed),
                f"{path} holds the index 0, but its indices start at 1. Use the official file.",
            )
            numbers[name] = [number for number in listed if number <= frame_count]
    return numbers


def _find_labelled_file(root: Path) -> Path | None:
    """Return the file in `root`. The root may be the file, to choose it over another layout."""
    if root.is_file() and root.suffix.lower() == ".mat":
        return root
    return _find_in_any_case(root, _FILE_NAME)


def _find_in_any_case(folder: Path, lower_case_name: str) -> Path | None:
    for path in folder.glob("*"):
        if path.name.lower() == lower_case_name:
            return path
    return None


LAYOUT = Layout(
    name="mat",
    looks_like=_FILE_NAME,
    is_root=lambda root: _find_labelled_file(root) is not None,
    list_splits=_list_splits,
)
