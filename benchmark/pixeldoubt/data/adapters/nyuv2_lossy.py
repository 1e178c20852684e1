"""The lossy copy of NYUv2 on which the committed records are measured."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from pixeldoubt.common.console import progress_bar
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import read_measurements

_FARTHEST = 9995.5
"""In millimetres: the depth that the 8-bit files were scaled by."""


def rebuild_lossy_copy(spec: Spec, folder: Path) -> None:
    """Turn `photos/` and `depths/`, both numbered from 0, into the numbered layout."""
    folders = {"train": "train", "val": "train", "test": "test"}
    frames = [(key, name) for split, name in folders.items() for key in spec.official_ids(split)]
    with progress_bar() as progress:
        for key, name in progress.track(frames, description="Rebuilding"):
            index = int(key) - 1
            for kind in "rgb", "depth":
                (folder / name / kind).mkdir(parents=True, exist_ok=True)
            (folder / f"photos/{index:05d}.jpg").rename(folder / name / f"rgb/{key}.jpg")
            # Those files are mirrored, and were rounded down to steps of 3.9 cm.
            steps = read_measurements(folder / f"depths/{index}.png")[:, ::-1]
            millimetres = np.minimum(((steps + 0.5) * _FARTHEST / 255).round(), int(_FARTHEST))
            Image.fromarray(millimetres.astype(np.uint16)).save(folder / name / f"depth/{key}.png")
    for name in "photos", "depths":
        shutil.rmtree(folder / name)
