"""The contract of a score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from torch import Tensor

from pixeldoubt.common.targets import Task


class Activations(NamedTuple):
    """Of one image, in one pass with dropout off. Each grid spans the image."""

    features: Tensor
    """(D, h, w), of the score's `layer`."""
    logits: Tensor | None
    """(C, h', w'), without noise. None for depth."""


class Score(ABC):
    name: ClassVar[str]
    """Its map is `score_<name>`."""
    tasks: ClassVar[tuple[Task, ...]] = "segmentation", "depth"
    layer: str | None = None
    """As `Network.features` takes it."""
    zoom: float = 1
    """Above 1, it is the mean of two maps, the second from an input with so many times
    longer sides. It needs a photo with the pixels for it, and a network that `takes_any_scale`."""

    def fit(self, samples: Iterable[tuple[Activations, Tensor]]) -> None:  # noqa: B027
        """Learn from the training images, each with its (H, W) target, if there is anything to."""

    @abstractmethod
    def __call__(self, found: Activations) -> Tensor:
        """A map of any size, (h, w)."""

    @property
    def needs_fit(self) -> bool:
        return type(self).fit is not Score.fit
