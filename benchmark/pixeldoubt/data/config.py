"""The `data` section of a recipe: which data a method learns from, and at what size."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.yaml_files import is_yaml
from pixeldoubt.data.dataset import Dataset, Split
from pixeldoubt.data.description.catalogue import open_dataset
from pixeldoubt.data.description.spec import OwnSpec, Spec
from pixeldoubt.data.description.spec_files import load_spec
from pixeldoubt.data.files.id_lists import read_ids, resolve_entries, resolve_entry
from pixeldoubt.data.files.photos import Levels, Photo
from pixeldoubt.data.resizing import fitted
from pixeldoubt.data.shifts import fraction_of, without_classes
from pixeldoubt.errors import first_few, require, unknown_name_error
from pixeldoubt.options.flags import DataLocation

_LARGEST_DEFAULT_SIZE = 480, 640
"""Where no size is set, an image with more pixels than this is scaled down to as many."""


@dataclass
class DataConfig:
    """The data set that a method learns from, which part of it, and how it is loaded."""

    name: str = "scenes"
    """The name of a built-in data set, or the YAML file that describes your own."""
    root: str | None = None
    """The data set's folder. Null means $PIXELDOUBT_DATA/<name>, or the YAML file's folder."""
    size: tuple[int, int] | None = None
    """Scale each image to as many pixels as this [height, width], and keep its shape. Null means
    the data set's own size."""
    full_resolution: bool = False
    """Do not scale large images down when no size is set. Use it with augmentation.crop."""
    fold: int = 0
    """The fold of cross-validation to use, if the data set's file gives a split `folds`."""
    keep_subfolders: bool = True
    """Keep all the images of a subfolder of your own data set in the same split. A run from before
    this setting has false, and keeps its splits."""
    ids: str | None = None
    """A file that lists the training frames to use: one id on each line, or predict's CSV."""
    fraction: float = 1.0
    """The share of the training frames to use. With the same seed, a smaller share is a subset of
    a larger one."""
    held_out: list[str] = field(default_factory=list)
    """Classes whose labels are hidden in training. eval scores them as out of distribution."""
    in_memory: bool = False
    """Keep the decoded training set in memory, up to 4 GB of it."""
    workers: int = 0
    """The number of processes that prepare batches for each rank."""

    def __post_init__(self) -> None:
        require(
            not self.size or min(self.size) > 0, f"data.size must be positive, not {self.size}."
        )
        require(self.workers >= 0, f"data.workers cannot be {self.workers}. Give 0 or more.")
        require(
            0 < self.fraction <= 1,
            f"data.fraction must be above 0 and at most 1, not {self.fraction}.",
        )
        self.held_out = sorted(set(self.held_out))
        # The run keeps these paths, and may be evaluated from another folder.
        if self.root is not None:
            self.root = _absolute(self.root)
        if self.ids is not None:
            self.ids = _absolute(self.ids)
        if is_yaml(self.name):
            self.name = _absolute(self.name)

    @cached_property
    def spec(self) -> Spec:
        """The description of the data set."""
        return load_spec(self.name)

    def located(self, dataset: str | None, root: str | None) -> DataLocation:
        """Return the data set and the folder that a user means by these two options.

        The data set defaults to this configuration's. The folder does too, but only for this
        configuration's own data set.
        """
        if not dataset and is_yaml(self.name):
            require(
                Path(self.name).is_file(),
                f"This run was trained on {self.name}, which is not there now. Pass it as "
                "--dataset.",
            )
        if not root:
            root = self.root if dataset in (None, self.name) else None
        return DataLocation(dataset or self.name, root)

    def open(
        self, dataset: str | None = None, root: str | None = None, levels: Levels | None = None
    ) -> Dataset:
        """Open this configuration's data set, or the one that `dataset` and `root` name.

        `fold` and `keep_subfolders` apply only to this configuration's own data set, wherever
        that is now.

        Args:
            levels: The black and white levels of 16-bit photos, if a run has fixed them.
        """
        location = self.located(dataset, root)
        if load_spec(location.name).name != self.spec.name:
            return open_dataset(location.name, location.root, levels)
        return open_dataset(location.name, location.root, levels, self.fold, self.keep_subfolders)

    def training_split(self, dataset: Dataset, seed: int) -> Split:
        """Return the training split after `held_out`, `ids` and `fraction` are applied."""
        split = without_classes(dataset.split("train"), self.held_out)
        if self.ids:
            split = _only_listed_frames(split, Path(self.ids), dataset)
        return fraction_of(split, self.fraction, seed)

    def check_held_out(self) -> None:
        """Refuse a `held_out` that names an unknown class, or leaves fewer than two."""
        classes = self.spec.classes
        if not self.held_out:
            return
        require(bool(classes), f"{self.spec.name} has no classes. Leave out data.held_out.")
        for name in self.held_out:
            if name not in classes:
                raise unknown_name_error("class in data.held_out", name, classes)
        require(
            len(classes) - len(self.held_out) >= 2,
            "data.held_out must leave at least two classes to learn.",
        )

    def working_size(self, image: Photo) -> Size:
        """Return the size at which a network sees an image. It has the image's own shape."""
        image_size = image.shape[0], image.shape[1]
        if self.size:
            return fitted(image_size, self.size)
        if self.spec.size:
            return fitted(image_size, self.spec.size)
        if self.full_resolution or math.prod(image_size) <= math.prod(_LARGEST_DEFAULT_SIZE):
            return image_size
        return fitted(image_size, _LARGEST_DEFAULT_SIZE)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _only_listed_frames(split: Split, path: Path, dataset: Dataset) -> Split:
    """Return the training split with only the frames that a file lists."""
    listed_ids = _read_training_ids(path, dataset)
    frames = [frame for frame in split.frames if frame.id in listed_ids]
    require(bool(frames), f"All that {path} lists is held out to validate. List more.")
    notes = list(split.notes)
    validating = len(listed_ids) - len(frames)
    if validating > 0:
        notes.append(f"{validating} listed frame(s) validate, and are not learnt from.")
    return replace(split, frames=frames, notes=notes)


def _read_training_ids(path: Path, dataset: Dataset) -> set[str]:
    """Return the ids that a file lists, and refuse any that belongs to another split.

    The file may list frames that are held out of the training split for validation.
    """
    spec = dataset.spec
    suffix = spec.sources["train"].images.suffix if isinstance(spec, OwnSpec) else ""
    ids_by_split = {
        name: {frame.id for frame in split.frames} for name, split in dataset.splits.items()
    }
    training_ids = ids_by_split["train"]
    entries = read_ids(path, set().union(*ids_by_split.values()), suffix)

    for name, split_ids in ids_by_split.items():
        forbidden = split_ids - training_ids
        leaked = [
            entry for entry in entries if resolve_entry(entry, forbidden, suffix) in forbidden
        ]
        require(
            not leaked,
            f"{path} lists {first_few(leaked)} of the {name} split, which is not for training. "
            "Take them off the list.",
        )
    return resolve_entries(
        entries, training_ids, what=str(path), where="the training split", suffix=suffix
    )
