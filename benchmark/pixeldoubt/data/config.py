"""Which data a method learns from, and at what size."""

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
from pixeldoubt.data.files.id_lists import among, meant, read_ids
from pixeldoubt.data.files.photos import Levels, Photo
from pixeldoubt.data.resizing import fitted
from pixeldoubt.data.shifts import fraction_of, without_classes
from pixeldoubt.errors import first_few, require, unknown_name_error

_LARGEST = 480, 640


@dataclass
class DataConfig:
    name: str = "scenes"
    """The data set: a name, or the YAML file of your own."""
    root: str | None = None
    """Its folder. Null means $PIXELDOUBT_DATA/<name>, or the folder of that file."""
    size: tuple[int, int] | None = None
    """Images are scaled to as many pixels as this [height, width]. Null is the data set's own."""
    full_resolution: bool = False
    """Where no size is set, keep large images as they are. Train on an augmentation.crop."""
    fold: int = 0
    """Which one, where the data set's file gives a split `folds`."""
    keep_subfolders: bool = True
    """Keep each subfolder of your own images in one split. Older runs have false, and keep it."""
    ids: str | None = None
    """A file that lists the training frames to use: one id on each line, or predict's CSV."""
    fraction: float = 1.0
    """The share of the training frames to use. Under one seed, fractions are nested."""
    held_out: list[str] = field(default_factory=list)
    """Classes whose labels training never sees. eval scores them as out of distribution."""
    in_memory: bool = False
    """Keep the decoded training set in memory, up to 4 GB of it."""
    workers: int = 0
    """Processes that prepare batches, for each rank."""

    def __post_init__(self) -> None:
        require(min(self.size or [1]) > 0, f"data.size must be positive, not {self.size}.")
        require(self.workers >= 0, f"data.workers cannot be {self.workers}.")
        require(
            0 < self.fraction <= 1,
            f"data.fraction must be above 0 and at most 1, not {self.fraction}.",
        )
        self.held_out = sorted(set(self.held_out))
        # The run keeps these paths, and may be evaluated from another folder.
        if self.root is not None:
            self.root = str(Path(self.root).expanduser().absolute())
        if self.ids is not None:
            self.ids = str(Path(self.ids).expanduser().absolute())
        if is_yaml(self.name):
            self.name = str(Path(self.name).expanduser().absolute())

    @cached_property
    def spec(self) -> Spec:
        return load_spec(self.name)

    def located(self, dataset: str | None, root: str | None) -> tuple[str, str | None]:
        """A data set and its folder. What is not given is as here."""
        require(
            bool(dataset) or not is_yaml(self.name) or Path(self.name).is_file(),
            f"This run was trained on {self.name}, which is not there now. Pass it as --dataset.",
        )
        return dataset or self.name, root or (self.root if dataset in (None, self.name) else None)

    def open(
        self, dataset: str | None = None, root: str | None = None, levels: Levels | None = None
    ) -> Dataset:
        """Open the data set that is `located` so.

        The fold and `keep_subfolders` apply to this configuration's own data set alone, wherever
        that is now.
        """
        dataset, root = self.located(dataset, root)
        if load_spec(dataset).name != self.spec.name:
            return open_dataset(dataset, root, levels)
        return open_dataset(dataset, root, levels, self.fold, self.keep_subfolders)

    def training_split(self, dataset: Dataset, seed: int) -> Split:
        """The frames and the classes that are learnt from."""
        split = without_classes(dataset.split("train"), self.held_out)
        if self.ids:
            listed = _listed(Path(self.ids), dataset)
            frames = [frame for frame in split.frames if frame.id in listed]
            require(bool(frames), f"All that {self.ids} lists is held out to validate. List more.")
            note = f"{len(listed) - len(frames)} listed frame(s) validate, and are not learnt from."
            split = replace(split, notes=split.notes + [note] * (len(frames) < len(listed)))
            split = replace(split, frames=frames)
        return fraction_of(split, self.fraction, seed)

    def check_held_out(self) -> None:
        classes = self.spec.classes
        for name in self.held_out:
            require(bool(classes), f"{self.spec.name} has no classes. Leave out data.held_out.")
            if name not in classes:
                raise unknown_name_error("class in data.held_out", name, classes)
        require(
            not self.held_out or len(classes) - len(self.held_out) >= 2,
            "data.held_out must leave at least two classes to learn.",
        )

    def working_size(self, image: Photo) -> Size:
        """The size at which a network sees an image. If none is set, only a large one shrinks."""
        size = image.shape[0], image.shape[1]
        usual = size if self.full_resolution else min(size, _LARGEST, key=math.prod)
        return fitted(size, self.size or self.spec.size or usual)


def _listed(path: Path, dataset: Dataset) -> set[str]:
    """Of the training frames, and of any that are held out of them."""
    spec = dataset.spec
    suffix = spec.sources["train"].images.suffix if isinstance(spec, OwnSpec) else ""
    ids = {name: {frame.id for frame in split.frames} for name, split in dataset.splits.items()}
    entries = read_ids(path, set().union(*ids.values()), suffix)
    for name, theirs in ((name, each - ids["train"]) for name, each in ids.items()):
        found = [x for x in entries if meant(x, theirs, suffix) in theirs]
        require(
            not found,
            f"{path} lists {first_few(found)} of the {name} split, which is not for training. Take "
            "them off the list.",
        )
    return among(entries, ids["train"], str(path), "the training split", suffix)
