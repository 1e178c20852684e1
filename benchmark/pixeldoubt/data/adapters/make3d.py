"""Make3D: photos with a coarse grid of laser ranges, both brought to the protocol's size."""

import zlib
from functools import partial
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from pixeldoubt.common.targets import HOLE
from pixeldoubt.data.adapters.pairs import paired_split
from pixeldoubt.data.dataset import Layout, Sample, Split, mark_if_unofficial
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import with_holes
from pixeldoubt.data.files.finding import find_files, matching
from pixeldoubt.data.files.images import reading
from pixeldoubt.data.files.photos import read_photo
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.errors import require

_IMAGE_FOLDERS = {"train": "Train400Img", "test": "Test134"}
_SCAN_FOLDERS = {"train": "Train400Depth", "test": "Gridlaserdata"}
_GRID_VARIABLE = "Position3DGrid"
_GRID_SHAPE = 55, 305, 4
_RANGE_CHANNEL = 3
"""The grid's first three channels are a point's coordinates."""


def read_ranges(path: Path) -> NDArray[np.float64]:
    """Return a laser scan's ranges in metres: 55 rows, from the photo's top, by 305 columns."""
    matlab_errors = scipy.io.matlab.MatReadError, zlib.error, NotImplementedError
    with reading(path, *matlab_errors), path.open("rb") as file:
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(file)}
        shape = shapes.get(_GRID_VARIABLE)
        require(
            shape == _GRID_SHAPE,
            f"{path} should hold {_GRID_VARIABLE} of shape {_GRID_SHAPE}, and has "
            f"{shape or 'none'}. Use the original file.",
        )
        grid = scipy.io.loadmat(file, variable_names=[_GRID_VARIABLE])[_GRID_VARIABLE]
        return grid[:, :, _RANGE_CHANNEL]


def _read_sample(spec: Spec, image_path: Path, scan_path: Path) -> Sample:
    """Read a photo and its laser scan, and resize both to the data set's size."""
    photo = read_photo(image_path)
    depth = with_holes(read_ranges(scan_path))
    height, width = photo.shape[:2]
    require(
        height >= width,
        f"{image_path} lies on its side, so it would not match its laser scan. Turn it upright.",
    )

    # A range at the laser's limit is no measurement, so it is not trained on either.
    depth_range = spec.protocol().depth_range
    assert depth_range is not None
    _, laser_limit = depth_range
    depth[depth >= laser_limit] = HOLE

    assert spec.size is not None
    return Sample(resize_photo(photo, spec.size), resize_target(depth, spec.size))


def _place_of(frame_id: str) -> str:
    """Return where a photo was taken. Its id is the place, then `-p-` and the pan angle."""
    return frame_id.split("-p-")[0]


def _list_splits(spec: Spec, root: Path) -> list[Split]:
    """Pair each photo `img-NAME` with the laser scan `depth_sph_corr-NAME`."""
    read = partial(_read_sample, spec)
    splits = []
    for name, image_folder in _IMAGE_FOLDERS.items():
        images = find_files(root / image_folder)
        scan_files = find_files(root / _SCAN_FOLDERS[name], {".mat"})
        scans = matching(scan_files, "depth_sph_corr-", "img-")
        split = paired_split(spec, name, images, scans, read, block_of=_place_of)
        splits.append(mark_if_unofficial(split))
    return splits


LAYOUTS = [
    Layout(
        name="official",
        looks_like="Train400Img/, Train400Depth/, Test134/, Gridlaserdata/",
        is_root=lambda folder: any((folder / scans).is_dir() for scans in _SCAN_FOLDERS.values()),
        list_splits=_list_splits,
    )
]
