"""The in-distribution photos that `--fit-on` names: a folder, or a data set."""

from functools import partial
from pathlib import Path

import numpy as np

from pixeldoubt.common.yaml_files import is_yaml
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.catalogue import open_dataset
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.description.spec_files import dataset_names
from pixeldoubt.data.files.finding import find_files
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.distributed import World
from pixeldoubt.errors import require

_HELD_OUT_SHARE = 0.2


def open_photos(source: str, world: World) -> FitData:
    """Return photos to fit on, without labels.

    A data set gives its training and validation splits. Of a folder, the last fifth by name is
    held out, so that neighbouring frames of a video stay on one side.
    """
    if is_yaml(source) or source in dataset_names():
        dataset = open_dataset(source)
        spec = dataset.spec
        require(
            not spec.is_anomaly,
            f"{spec.name} shows anomalies. Give --fit-on photos like those of training.",
        )
        train = dataset.split("train")
        return FitData(world, train, lambda: dataset.split(spec.validation_split), has_labels=False)

    folder = Path(source).expanduser()
    require(folder.is_dir(), f"--fit-on {source} is neither a folder nor a data set. Check it.")
    paths = dict(sorted(find_files(folder).items()))
    require(len(paths) >= 2, f"{folder} holds {len(paths)} photo(s). --fit-on needs at least two.")
    photos = PhotoSet(list(paths.values()))
    frames = [Frame(key, key, partial(_read, photos, path)) for key, path in paths.items()]
    held_out = max(round(_HELD_OUT_SHARE * len(frames)), 1)
    spec = Spec(folder.resolve().name, "depth")
    validation = Split(spec, "val", frames[-held_out:])
    train = Split(spec, "train", frames[:-held_out])
    return FitData(world, train, lambda: validation, has_labels=False)


def _read(photos: PhotoSet, path: Path) -> Sample:
    """Return a photo, with a target that has a hole at every pixel."""
    image = photos.read(path)
    return Sample(image, np.zeros(image.shape[:2], np.float32))
