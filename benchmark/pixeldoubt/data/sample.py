"""What adapters yield."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.spec import Spec

Photo = NDArray[np.uint8]
"""RGB, (H, W, 3)."""


@dataclass(frozen=True)
class Sample:
    image: Photo
    target: NDArray[Any]
    """(H, W): uint8 labels, or float32 metres. See `pixeldoubt.targets`."""
    noise: NDArray[np.float32] | None = None
    """(H, W), where it is known: the entropy of the label in nats, or σ of depth in metres."""
    unseen: NDArray[np.bool_] | None = None
    """(H, W), where it is known: the pixels of objects of a kind that training never shows."""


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
    complete: bool = True
    """Whether these are the official frames, all of them and no others."""
    notes: list[str] = field(default_factory=list)
    """What the user and the record must be told about this copy."""
