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
_MOST_FLAT_SHARE = 0.9
"""In a map of labels, and in no photo, more pixels than this equal their neighbours."""


def open_photos(source: str, root: str | None, world: World) -> FitData:
    """Return photos to fit on, without labels.

    A data set gives its training and validation splits. Of a folder, the last fifth by name is
    held out, so that neighbouring frames of a video stay on one side.

    Args:
        root: The data set's folder, if that is not under $PIXELDOUBT_DATA.
    """
    if is_yaml(source) or source in dataset_names():
        dataset = open_dataset(source, root)
        spec = dataset.spec
        require(
            not spec.is_anomaly,
            f"{spec.name} shows anomalies. Give --fit-on photos like those of training.",
        )
        train = dataset.split("train")
        validation_of = partial(dataset.split, spec.validation_split)
        return FitData(world, train, validation_of, has_labels=False, is_training_split=False)

    folder = Path(source).expanduser()
    require(folder.is_dir(), f"--fit-on {source} is neither a folder nor a data set. Check it.")
    paths = find_files(folder)
    require(len(paths) >= 2, f"{folder} holds {len(paths)} photo(s). --fit-on needs at least two.")
    photos = PhotoSet(list(paths.values()))
    frames = [Frame(key, key, partial(_read, photos, path)) for key, path in paths.items()]
    held_out = max(round(_HELD_OUT_SHARE * len(frames)), 1)
    spec = Spec(folder.resolve().name, "depth")
    validation = Split(spec, "val", frames[-held_out:])
    train = Split(spec, "train", frames[:-held_out])
    return FitData(world, train, lambda: validation, has_labels=False, is_training_split=False)


def _read(photos: PhotoSet, path: Path) -> Sample:
    """Return a photo, with zeros in place of a target. A map of labels is refused."""
    image = photos.read(path)
    corner = image[:-1, :-1]
    is_flat = ((corner == image[1:, :-1]) & (corner == image[:-1, 1:])).all(-1)
    require(
        is_flat.mean() <= _MOST_FLAT_SHARE,
        f"{path} looks like a map of labels. Give --fit-on a folder of only training photos, or "
        "the name or the YAML file of their data set.",
    )
    return Sample(image, np.zeros(image.shape[:2], np.float32))
