"""The base class of an out-of-distribution score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from torch import Tensor

from pixeldoubt.common.targets import Task


class Activations(NamedTuple):
    """What a network computes for one image, with dropout off. Each grid spans the image."""

    features: Tensor
    """(D, h, w), from the score's `layer`."""
    logits: Tensor | None
    """(C, h', w'), without noise. None for depth."""


class Score(ABC):
    """A function from an image's activations to a map that is high out of distribution."""

    name: ClassVar[str]
    """The score's map is called `score_<name>`."""
    tasks: ClassVar[tuple[Task, ...]] = "segmentation", "depth"
    """The tasks that the score suits."""
    layer: str | None = None
    """The source of the features: a name from the network's `named_modules()`, or `backbone`.
    None is for the classifier's input."""
    zoom: float = 1
    """Above 1, the score is the mean of two maps, and the second is from an input whose sides are
    so many times longer. That needs a photo with enough pixels, and a network that
    `takes_any_scale`."""

    def fit(self, samples: Iterable[tuple[Activations, Tensor]]) -> None:  # noqa: B027
        """Learn from each training image's activations and (H, W) target. This is optional."""

    @abstractmethod
    def __call__(self, activations: Activations) -> Tensor:
        """Return the score of each pixel, as a map of any size."""

    @property
    def needs_fit(self) -> bool:
        """Whether the score must see training images. By default, whether it overrides `fit`."""
        return type(self).fit is not Score.fit
