"""What adapters yield."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.photo_files import Photo, PhotoSet
from pixeldoubt.data.spec import Spec
from pixeldoubt.errors import require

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


@dataclass(frozen=True)
class Frame:
    """A sample that has not been read yet."""

    id: str
    block: str
    """Frames that are not independent, being of one stretch of video or one room, share this."""
    read: Callable[[], Sample]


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

    def __post_init__(self) -> None:
        for frame_id, count in Counter(frame.id for frame in self.frames).most_common(1):
            require(
                count == 1,
                f"This copy of {self.spec.name} has {count} {self.name} frames with the id "
                f"'{frame_id}'. Keep one of them.",
            )


class Mapped(Sequence[T]):
    """`map`, which can be counted, indexed and gone through again. Nothing is kept."""

    def __init__(self, function: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Mapped(self._function, self._items[index])
        return self._function(self._items[index])

    def __iter__(self) -> Iterator[T]:
        return map(self._function, self._items)


def evenly(frames: list[Frame], count: int) -> list[Frame]:
    """Up to `count` of them, at even steps from the first to the last."""
    return [frames[i] for i in np.linspace(0, len(frames) - 1, min(count, len(frames)), dtype=int)]
