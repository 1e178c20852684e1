"""A data set as adapters give it: its splits, their frames, and a frame once it is read."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.description.partition import GROUPING_ADVICE
from pixeldoubt.data.description.spec import OwnSpec, Spec
from pixeldoubt.data.files.photos import Photo, PhotoSet
from pixeldoubt.errors import UserError, look_up, require

T = TypeVar("T")

_HOLD_OUT_ONE_IN = 10
"""A data set without a validation split gives up one training frame or block in this many."""


@dataclass(frozen=True)
class Sample:
    """An image with its ground truth."""

    image: Photo
    """(H, W, 3), in RGB."""
    target: NDArray[Any]
    """(H, W): uint8 labels, or float32 metres. See `pixeldoubt.common.targets`."""
    noise: NDArray[np.float32] | None = None
    """(H, W), where it is known: the entropy of the label in nats, or σ of depth in metres."""
    unseen: NDArray[np.bool_] | None = None
    """(H, W), where it is known: the pixels of objects that are out of distribution."""
    stray_pixels: int = 0
    """How many pixels are void because their colour belongs to no class."""
    true_labels: NDArray[Any] | None = None
    """(H, W), where it is known: the class of each pixel, without label noise."""
    true_depth: NDArray[Any] | None = None
    """(H, W), where it is known: the noiseless depth in metres, which is infinite in the sky."""
    looks: Mapping[int, str] = field(default_factory=dict)
    """How the mask's file shows each class, such as "#ff0000". Masks that disagree are misread."""
    raters: Mapping[int, NDArray[np.uint8]] = field(default_factory=dict)
    """The labels of each rater who covered this image, by the rater's number from 1. `target` is
    the first of them. Empty if the data set has no raters."""
    region: NDArray[np.bool_] | None = None
    """(H, W): the pixels that count, if not all do. Outside the region there is no target."""

    @property
    def targets(self) -> list[NDArray[Any]]:
        """Every rater's target, or the one target of a data set without raters."""
        if self.raters:
            return list(self.raters.values())
        return [self.target]

    def with_targets(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        """Return a copy in which `change` has been applied to each of the `targets`."""
        raters = {number: change(labels) for number, labels in self.raters.items()}
        target = next(iter(raters.values())) if raters else change(self.target)
        return replace(self, target=target, raters=raters)


@dataclass(frozen=True)
class Frame:
    """A sample that has not been read yet."""

    id: str
    """Unique within its split."""
    block: str
    """A name shared by frames that are not independent, such as those of one video or one room."""
    read: Callable[[], Sample]
    raters: int = 1
    """How many raters have a file for this frame."""
    subfolder: str | None = None
    """The frame's subfolder, if that stands for a patient or a video that belongs in one split."""


@dataclass(frozen=True)
class Split:
    """The frames of one split, as they were found in one copy of a data set."""

    spec: Spec
    name: str
    frames: list[Frame]
    unpaired: list[Path] = field(default_factory=list)
    """Images without a target, and targets without an image."""
    complete: bool = True
    """Whether these are the official frames, all of them and no others."""
    notes: list[str] = field(default_factory=list)
    """What the user and the record must be told about this copy. No note names a path."""
    copy: dict[str, str] = field(default_factory=dict)
    """For the record: the copy's `layout` and, for NYUv2, whether `depth` is raw or in-painted."""
    photos: PhotoSet = field(default_factory=PhotoSet)
    """In a user's own data set, the photos of all its splits, which share their 16-bit levels."""
    neighbours: Sequence[Frame] = ()
    """In a user's own data set, a few frames of the other splits, to compare masks with."""
    has_raters: bool = False
    keeps_subfolders: bool = False
    """Whether the blocks are subfolders, which holding out validation frames must not part."""
    only_limited: bool = False
    """Whether the split was complete until `--limit` left out some of its frames."""

    def __post_init__(self) -> None:
        """Refuse two frames with one id."""
        for frame_id, count in Counter(frame.id for frame in self.frames).most_common(1):
            require(
                count == 1,
                f"This copy of {self.spec.name} has {count} {self.name} frames with the id "
                f"'{frame_id}'. Keep one of them.",
            )


@dataclass(frozen=True)
class Layout:
    """One way in which people arrange the files of a data set."""

    name: str
    looks_like: str
    """Its typical files and folders, for messages."""
    is_root: Callable[[Path], bool]
    """Says, at a quick look, whether a folder is the root of a copy in this layout."""
    list_splits: Callable[[Spec, Path], list[Split]]
    """Finds the frames under a root, without reading them. It may leave out a missing split."""


@dataclass(frozen=True)
class Dataset:
    """One copy of a data set, with the frames of all its splits."""

    spec: Spec
    layout: str
    folder: Path | None
    """None if the data set is generated."""
    splits: dict[str, Split]
    """The splits as they are on disk, before any training frames are held out. See `split`."""
    remarks: list[str] = field(default_factory=list)
    """How the copy was found. These are for the user, and not for a record."""

    @property
    def holds_out(self) -> bool:
        """Whether a tenth of the training frames must serve for validation."""
        if "train" not in self.spec.splits:
            return False
        validation = self.splits.get(self.spec.validation_split)
        if validation is None:
            return True
        if isinstance(self.spec, OwnSpec):
            return False  # If a split that the user declared is empty, that is a mistake to report.
        return not validation.frames

    def split(self, name: str) -> Split:
        """Return a split to train on or to score. Validation frames are held out if need be."""
        if name in self.spec.refused_splits:
            raise UserError(self.spec.refused_splits[name])
        if self.holds_out and name in ("train", self.spec.validation_split):
            return self._part_of_train(name)
        return self._stored_split(name)

    def frames_sharing_groups(self, split: Split) -> list[Frame]:
        """Return the frames of other splits that share a group, such as a patient, with `split`."""
        groups = {self._group_of(frame) for frame in split.frames} - {None}
        # A split that is not on disk was held out of the training split.
        origin = split.name if split.name in self.splits else "train"
        related = []
        for name, other in self.splits.items():
            if name != origin:
                related += [frame for frame in other.frames if self._group_of(frame) in groups]
        return related

    def _group_of(self, frame: Frame) -> str | None:
        """Return the group that a frame must share a split with, if it has one."""
        return frame.block if self.spec.groups else frame.subfolder

    def _stored_split(self, name: str) -> Split:
        """Return a split as it is on disk. If it has no frames, raise an error that says why."""
        look_up(f"{self.spec.name} split", name, self.spec.splits)
        split = self.splits.get(name)
        if split is not None and split.frames:
            return split

        message = f"{self.folder} has no {name} images with targets."
        if split is not None and split.unpaired:
            first, last = split.unpaired[0], split.unpaired[-1]
            message += f" Files pair by name, and neither {first} nor {last} has a partner."
        elif isinstance(self.spec, OwnSpec):
            message += f" Check the folders {self.spec.sources[name]}."
        present = [other.name for other in self.splits.values() if other.frames]
        if present:
            message += f" The splits that it does have: {', '.join(present)}."
        raise UserError(message)

    def _part_of_train(self, name: str) -> Split:
        """Return the training frames that are held out to validate or, for `train`, the others."""
        train = self._stored_split("train")
        held_out = _ids_to_hold_out(train)
        if name == "train":
            frames = [frame for frame in train.frames if frame.id not in held_out]
        else:
            frames = [frame for frame in train.frames if frame.id in held_out]

        note = f"There is no validation split, so {len(held_out)} training frame(s) are held out."
        # The layout has an official validation split, which is empty in this copy.
        lacks_official_split = self.spec.validation_split in self.splits
        return replace(
            train,
            name=name,
            frames=frames,
            complete=train.complete and not lacks_official_split,
            notes=[*train.notes, note],
        )


def _ids_to_hold_out(train: Split) -> set[str]:
    """Return the ids of about a tenth of a split, chosen so that similar frames stay together.

    Every tenth block is taken if the blocks are groups, or if there are at least ten and some have
    several frames. Otherwise the last tenth of the frames is taken.
    """
    frames = train.frames
    require(len(frames) > 1, "One frame cannot both train and validate. Add more.")
    blocks = sorted({frame.block for frame in frames})
    blocks_are_groups = bool(train.spec.groups) or train.keeps_subfolders

    if blocks_are_groups or _HOLD_OUT_ONE_IN <= len(blocks) < len(frames):
        require(len(blocks) > 1, f"One group cannot both train and validate. {GROUPING_ADVICE}")
        held_out_blocks = set(blocks[_HOLD_OUT_ONE_IN - 1 :: _HOLD_OUT_ONE_IN])
        if not held_out_blocks:
            held_out_blocks = {blocks[-1]}
        return {frame.id for frame in frames if frame.block in held_out_blocks}

    count = max(len(frames) // _HOLD_OUT_ONE_IN, 1)
    return {frame.id for frame in frames[-count:]}


def mark_if_unofficial(split: Split, official_ids: Collection[str] | None = None) -> Split:
    """Return the split, marked as incomplete and with a note unless it is the official one.

    Args:
        official_ids: The id that each frame has in the official lists. Without these, only the
            number of frames is compared.
    """
    expected = split.spec.splits[split.name]
    count = len(split.frames)
    if official_ids is None:
        official_count = count
    else:
        official_count = len(set(official_ids) & set(split.spec.official_ids(split.name)))
    if official_count == count == expected:
        return split

    others = f", and {count - official_count} others" if count > official_count else ""
    note = (
        f"This copy of {split.spec.name} has {official_count} of the {expected} official "
        f"{split.name} frames{others}. Its results are not comparable with published ones."
    )
    return replace(split, complete=False, notes=[*split.notes, note])


def evenly_spaced(frames: list[T], count: int) -> list[T]:
    """Return up to `count` frames, at even steps from the first frame to the last."""
    indices = np.linspace(0, len(frames) - 1, min(count, len(frames)), dtype=int)
    return [frames[index] for index in indices]


class LazyMap(Sequence[T]):
    """A sequence whose element `i` is `function(items[i])`, computed anew on each access.

    Unlike `map`, it can be counted, indexed and iterated again. It keeps no result in memory.
    """

    def __init__(self, function: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._function = function
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyMap(self._function, self._items[index])
        return self._function(self._items[index])

    def __iter__(self) -> Iterator[T]:
        return map(self._function, self._items)
