"""A data set as adapters give it: its splits, their frames, and a frame once it is read."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.description.partition import REGROUPING
from pixeldoubt.data.description.spec import OwnSpec, Spec
from pixeldoubt.data.files.photos import Photo, PhotoSet
from pixeldoubt.errors import UserError, look_up, require

T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    image: Photo
    target: NDArray[Any]
    """(H, W): uint8 labels, or float32 metres. See `pixeldoubt.common.targets`."""
    noise: NDArray[np.float32] | None = None
    """(H, W), where it is known: the entropy of the label in nats, or σ of depth in metres."""
    unseen: NDArray[np.bool_] | None = None
    """(H, W), where it is known: the pixels of objects of a kind that training never shows."""
    stray_pixels: int = 0
    """How many pixels are void because their colour is no class's."""
    true_labels: NDArray[Any] | None = None
    """(H, W), where it is known: the class of what each pixel shows, without noise."""
    true_depth: NDArray[Any] | None = None
    """(H, W), where it is known: its distance in metres, which for the sky is infinite."""
    looks: Mapping[int, str] = field(default_factory=dict)
    """How its mask shows each class, where masks that disagree on that would be misread."""
    raters: Mapping[int, NDArray[np.uint8]] = field(default_factory=dict)
    """Where the data set has raters: the labels of those who covered this image, by their number
    from 1. `target` is the first of them."""
    region: NDArray[np.bool_] | None = None
    """(H, W), if not all of the image counts. Outside it there is no target."""

    @property
    def targets(self) -> list[NDArray[Any]]:
        """One for each rater."""
        return list(self.raters.values()) or [self.target]

    def with_targets(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        raters = {number: change(labels) for number, labels in self.raters.items()}
        target = next(iter(raters.values())) if raters else change(self.target)
        return replace(self, target=target, raters=raters)


@dataclass(frozen=True)
class Frame:
    """A sample that has not been read yet."""

    id: str
    block: str
    """Frames that are not independent, being of one stretch of video or one room, share this."""
    read: Callable[[], Sample]
    raters: int = 1
    """How many have a file for it."""
    subfolder: str | None = None
    """Its subfolder, where that is taken for a patient or a video that belongs in one split."""


@dataclass(frozen=True)
class Split:
    spec: Spec
    name: str
    frames: list[Frame]
    unpaired: list[Path] = field(default_factory=list)
    """Images without a target, and targets without an image."""
    complete: bool = True
    """Whether these are the official frames, all of them and no others."""
    notes: list[str] = field(default_factory=list)
    """What the user and the record must be told about this copy. They name no path."""
    copy: dict[str, str] = field(default_factory=dict)
    """For the record: its `layout` and, for NYUv2, whether `depth` is raw or in-painted."""
    photos: PhotoSet = field(default_factory=PhotoSet)
    """Of a user's own data set, with those of its other splits."""
    neighbours: Sequence[Frame] = ()
    """A few frames of those other splits, whose masks must mean what its own do."""
    has_raters: bool = False
    keeps_subfolders: bool = False
    """Whether its blocks are subfolders, which holding out validation frames must not part."""

    def __post_init__(self) -> None:
        for frame_id, count in Counter(frame.id for frame in self.frames).most_common(1):
            require(
                count == 1,
                f"This copy of {self.spec.name} has {count} {self.name} frames with the id "
                f"'{frame_id}'. Keep one of them.",
            )


class LazyMap(Sequence[T]):
    """`map`, which can be counted, indexed and gone through again. Nothing is kept."""

    def __init__(self, function: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyMap(self._function, self._items[index])
        return self._function(self._items[index])

    def __iter__(self) -> Iterator[T]:
        return map(self._function, self._items)


def evenly_spaced(frames: list[Frame], count: int) -> list[Frame]:
    """Up to `count` of them, at even steps from the first to the last."""
    return [frames[i] for i in np.linspace(0, len(frames) - 1, min(count, len(frames)), dtype=int)]


@dataclass(frozen=True)
class Layout:
    name: str
    looks_like: str
    holds: Callable[[Path], bool]
    """A quick look: is this folder the root of such a copy?"""
    list_splits: Callable[[Spec, Path], list[Split]]
    """Finds the frames without reading them. A split that the copy lacks may be left out."""


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    layout: str
    folder: Path | None
    splits: dict[str, Split]
    """As they are on disk, before any training frames are held out."""
    remarks: list[str] = field(default_factory=list)
    """How the copy was found. For the user, and not for a record."""

    @property
    def holds_out(self) -> bool:
        """Whether a tenth of the training frames must serve for validation."""
        if "train" not in self.spec.splits:
            return False
        validation = self.splits.get(self.spec.validation_split)
        if isinstance(self.spec, OwnSpec):  # a declared split that is empty is a mistake
            return validation is None
        return not (validation and validation.frames)

    def split(self, name: str) -> Split:
        spec = self.spec
        require(name not in spec.refused_splits, spec.refused_splits.get(name, ""))
        if self.holds_out and name in ("train", spec.validation_split):
            return self._hold_out(name)
        return self._stored(name)

    def relatives(self, split: Split) -> list[Frame]:
        """The frames of the other splits that are of one of this one's groups."""
        groups = {self._group_of(frame) for frame in split.frames} - {None}
        origin = split.name if split.name in self.splits else "train"  # if it is held out of that
        others = (x for name, each in self.splits.items() if name != origin for x in each.frames)
        return [frame for frame in others if self._group_of(frame) in groups]

    def _group_of(self, frame: Frame) -> str | None:
        return frame.block if self.spec.groups else frame.subfolder

    def _stored(self, name: str) -> Split:
        look_up(f"{self.spec.name} split", name, self.spec.splits)
        split = self.splits.get(name)
        if split and split.frames:
            return split
        message = f"{self.folder} has no {name} images with targets."
        if split and split.unpaired:
            first, last = split.unpaired[0], split.unpaired[-1]
            message += f" Files pair by name, and neither {first} nor {last} has a partner."
        elif isinstance(self.spec, OwnSpec):
            message += f" Check the folders {self.spec.sources[name]}."
        if present := [key for key, found in self.splits.items() if found.frames]:
            message += f" The splits that it does have: {', '.join(present)}."
        raise UserError(message)

    def _hold_out(self, name: str) -> Split:
        """Every tenth block of several frames, or else the last tenth: neighbours stay together."""
        train = self._stored("train")
        frames, blocks = train.frames, sorted({frame.block for frame in train.frames})
        require(len(frames) > 1, "One frame cannot both train and validate. Add more.")
        if self.spec.groups or train.keeps_subfolders or 10 <= len(blocks) < len(frames):
            require(len(blocks) > 1, f"One group cannot both train and validate. {REGROUPING}")
            chosen = set(blocks[9::10] or blocks[-1:])
            held = {frame.id for frame in frames if frame.block in chosen}
        else:
            held = {frame.id for frame in frames[-max(len(frames) // 10, 1) :]}
        note = f"There is no validation split, so {len(held)} training frame(s) are held out."
        kept = [frame for frame in frames if (frame.id in held) == (name != "train")]
        lacks_official = self.spec.validation_split in self.splits
        complete = train.complete and not lacks_official
        return replace(train, name=name, frames=kept, complete=complete, notes=[*train.notes, note])


def against_official(split: Split, ids: Collection[str] | None = None) -> Split:
    """Mark a split that is not the official one.

    Args:
        ids: The official id of each of its frames. Without them, the count must do.
    """
    expected, count = split.spec.splits[split.name], len(split.frames)
    known = count if ids is None else len(set(ids) & set(split.spec.official_ids(split.name)))
    if known == count == expected:
        return split
    others = f", and {count - known} others" if count > known else ""
    note = (
        f"This copy of {split.spec.name} has {known} of the {expected} official {split.name} "
        f"frames{others}. Its results are not comparable with published ones."
    )
    return replace(split, complete=False, notes=[*split.notes, note])
