"""NYUv2's official labelled file, which is HDF5 with its axes reversed. It is read by the frame."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from numpy.typing import NDArray

from pixeldoubt.data.adapters.nyuv2_splits import labelled
from pixeldoubt.data.dataset import Frame, Layout, Sample, Split
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import with_holes
from pixeldoubt.data.files.images import check_size, reading
from pixeldoubt.data.files.labels import LabelTable
from pixeldoubt.errors import require

NAME = "nyu_depth_v2_labeled.mat"
_FRAMES = 1449
_UNLABELLED = 0

Convert = Callable[[NDArray[Any], str], NDArray[Any]]


def _find(root: Path, name: str) -> Path | None:
    return next((path for path in root.glob("*") if path.name.lower() == name), None)


def _mat_file(root: Path) -> Path | None:
    """The root may be the file itself, to choose it over another layout in its folder."""
    return root if root.is_file() and root.suffix.lower() == ".mat" else _find(root, NAME)


def _list_splits(spec: Spec, root: Path) -> list[Split]:
    path = _mat_file(root)
    assert path
    convert: Convert
    if spec.task == "depth":
        variable, convert, copy = "depths", _metres, {"depth": "in-painted"}
    else:
        table = LabelTable((spec.label_ids[name] for name in spec.classes), [_UNLABELLED])
        variable, convert, copy = "labels", table.labels, {}

    splits = []
    for name, numbers in _numbers(spec, path, _count(path, variable)).items():
        frames = [
            Frame(f"{number:04d}", "", partial(_read, path, number, variable, convert))
            for number in numbers
        ]
        splits += labelled(Split(spec, name, frames, copy=copy))
    return splits


def _count(path: Path, variable: str) -> int:
    with reading(path), h5py.File(path, locking=False) as file:
        images, targets = file["images"], file[variable]
        require(
            images.dtype == np.uint8
            and targets.ndim == 3
            and images.shape == (len(targets), 3, *targets.shape[1:]),
            f"{path} should hold images of bytes, (N, 3, W, H), and {variable}, (N, W, H), but has "
            f"{images.dtype} {images.shape} and {targets.shape}. Use the official file.",
        )
        check_size(path, targets.shape[1:])
        return len(targets)


def _numbers(spec: Spec, path: Path, count: int) -> dict[str, list[int]]:
    """The frames of train and test, counted from 1."""
    if not (splits := _find(path.parent, "splits.mat")):
        require(
            count == _FRAMES,
            f"{path} has {count} frames, not the official {_FRAMES}, so their split is not known. "
            "Put a splits.mat beside it.",
        )
        ids = {name: spec.official_ids(name) for name in ("train", "val", "test")}
        return {"train": [*map(int, ids["train"] + ids["val"])], "test": [*map(int, ids["test"])]}

    with reading(splits, scipy.io.matlab.MatReadError, zlib.error, NotImplementedError):
        stored = scipy.io.loadmat(splits)
        numbers = {name: [int(n) for n in stored[f"{name}Ndxs"].flat] for name in ("train", "test")}
    require(
        min(numbers["train"] + numbers["test"], default=1) >= 1,
        f"{splits} holds the index 0, but its indices start at 1. Use the official file.",
    )
    return {name: [n for n in listed if n <= count] for name, listed in numbers.items()}


def _read(path: Path, number: int, variable: str, convert: Convert) -> Sample:
    # Opened for each frame, because a handle does not survive the fork of a loader's worker.
    with reading(path), h5py.File(path, locking=False) as file:
        image, target = file["images"][number - 1].T, file[variable][number - 1].T
    target = convert(np.ascontiguousarray(target), f"Frame {number} of {path}")
    return Sample(np.ascontiguousarray(image), target)


def _metres(depth: NDArray[Any], source: str) -> NDArray[Any]:
    require(depth.dtype.kind == "f", f"{source} has integer depth, of no known scale. Replace it.")
    return with_holes(depth)


LAYOUT = Layout("mat", NAME, lambda root: bool(_mat_file(root)), _list_splits)
