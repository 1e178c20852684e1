"""Make3D: photos with a coarse grid of laser ranges, both brought to the protocol's size."""

import zlib
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from numpy.typing import NDArray

from pixeldoubt.common.targets import HOLE
from pixeldoubt.data.adapters.pairs import paired
from pixeldoubt.data.dataset import Layout, Sample, Split, against_official
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import with_holes
from pixeldoubt.data.files.finding import find_files, matching
from pixeldoubt.data.files.images import reading
from pixeldoubt.data.files.photos import read_photo
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.errors import require

_FOLDERS = {"train": ("Train400Img", "Train400Depth"), "test": ("Test134", "Gridlaserdata")}
_GRID, _SHAPE = "Position3DGrid", (55, 305, 4)


def read_ranges(path: Path) -> NDArray[np.float64]:
    """The laser's ranges in metres: 55 rows, from the top of the photo down, by 305 columns."""
    errors = scipy.io.matlab.MatReadError, zlib.error, NotImplementedError
    with reading(path, *errors), path.open("rb") as file:
        shape = {name: shape for name, shape, _ in scipy.io.whosmat(file)}.get(_GRID)
        require(
            shape == _SHAPE,
            f"{path} should hold {_GRID} of shape {_SHAPE}, and has {shape or 'none'}. "
            "Use the original file.",
        )
        return scipy.io.loadmat(file, variable_names=[_GRID])[_GRID][:, :, 3]


def _read(spec: Spec, image: Path, laser: Path) -> Sample:
    size, depth_range = spec.size, spec.protocol().depth_range
    assert size
    assert depth_range
    photo, depth = read_photo(image), with_holes(read_ranges(laser))
    require(
        photo.shape[0] >= photo.shape[1],
        f"{image} lies on its side, so it would not match its laser scan. Turn it upright.",
    )
    depth[depth >= depth_range[1]] = HOLE  # the laser's limit is no measurement to train on either
    return Sample(resize_photo(photo, size), resize_target(depth, size))


def _list_splits(spec: Spec, root: Path) -> list[Split]:
    splits = []
    for name, (images, lasers) in _FOLDERS.items():
        frames, unpaired = paired(
            find_files(root / images),
            matching(find_files(root / lasers, {".mat"}), "depth_sph_corr-", "img-"),
            partial(_read, spec),
            lambda frame_id: frame_id.split("-p-")[0],  # the place; its pan angle follows
        )
        splits.append(against_official(Split(spec, name, frames, unpaired)))
    return splits


LAYOUTS = [
    Layout(
        "official",
        "Train400Img/, Train400Depth/, Test134/, Gridlaserdata/",
        lambda root: any((root / lasers).is_dir() for _, lasers in _FOLDERS.values()),
        _list_splits,
    )
]
