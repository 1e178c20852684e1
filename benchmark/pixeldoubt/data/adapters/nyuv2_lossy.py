"""The lossy copy of NYUv2 on which the committed records are measured."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from pixeldoubt.common.console import progress_bar
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import read_measurements

_FARTHEST_MILLIMETRES = 9995.5
"""The depth that 255 stands for in the 8-bit files."""
_FOLDER_OF_SPLIT = {"train": "train", "val": "train", "test": "test"}


def rebuild_lossy_copy(spec: Spec, folder: Path) -> None:
    """Turn a download's `photos/` and `depths/`, numbered from 0, into the numbered layout."""
    destinations = {}
    for split, name in _FOLDER_OF_SPLIT.items():
        (folder / name / "rgb").mkdir(parents=True, exist_ok=True)
        (folder / name / "depth").mkdir(exist_ok=True)
        for frame_id in spec.official_ids(split):
            destinations[frame_id] = folder / name

    with progress_bar() as progress:
        for frame_id, destination in progress.track(destinations.items(), description="Rebuilding"):
            index = int(frame_id) - 1
            (folder / f"photos/{index:05d}.jpg").rename(destination / f"rgb/{frame_id}.jpg")
            _convert_depth(folder / f"depths/{index}.png", destination / f"depth/{frame_id}.png")

    shutil.rmtree(folder / "photos")
    shutil.rmtree(folder / "depths")


def _convert_depth(source: Path, destination: Path) -> None:
    """Save an 8-bit depth map in 16-bit millimetres.

    The source is mirrored, and was rounded down to steps of 3.9 cm. Each step becomes its middle.
    """
    steps = read_measurements(source)[:, ::-1]
    millimetres = ((steps + 0.5) * _FARTHEST_MILLIMETRES / 255).round()
    millimetres = np.minimum(millimetres, int(_FARTHEST_MILLIMETRES))
    Image.fromarray(millimetres.astype(np.uint16)).save(destination)
