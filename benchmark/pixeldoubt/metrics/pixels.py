"""One image as the measures of a suite see it, and their contract."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import KINDS, SCORE
from pixeldoubt.metrics.sketches import Floats, Indices
from pixeldoubt.metrics.sums import Statistics


@dataclass(frozen=True)
class Truth:
    """What is known of an image. Every map is (H, W)."""

    target: Tensor
    region: Tensor | None = None
    """If given, only pixels inside this mask count."""
    unseen: NDArray[np.bool_] | None = None
    """The pixels of something that training never showed, whether or not they have a target."""
    noise: NDArray[Any] | None = None
    """The entropy of the label in nats, or σ of depth in metres."""
    true_labels: NDArray[Any] | None = None
    """Without the target's noise, as is `true_depth`."""
    true_depth: NDArray[Any] | None = None
    raters: Sequence[Tensor] = ()
    """The labels of each who covered the image, where the data set has raters."""

    @property
    def by_rater(self) -> list["Truth"]:
        """Each pair of a pixel and a rater is one observation."""
        return [replace(self, target=labels) for labels in self.raters] or [self]


@dataclass
class Pixels:
    prediction: Prediction
    truth: Truth
    target: NDArray[Any]
    """(H, W), on the CPU as is all that follows."""
    valid: NDArray[np.bool_]
    """(H, W): inside the region, and with a target."""
    maps: dict[str, Floats]
    """(H, W): the kinds of uncertainty that the method gives, its scores and its diagnostics."""
    values: dict[str, NDArray[Any]]
    """For each valid pixel: the maps, the `loss` that `ause` ranks, whether it is `wrong`, and
    whatever else the task's measures need."""
    _orders: dict[str, Indices] = field(default_factory=dict)

    @property
    def rankings(self) -> list[str]:
        """The maps by which pixels are ranked."""
        kinds = [kind for kind in KINDS if kind in self.maps]
        return kinds + [name for name in self.maps if name.startswith(SCORE)]

    def order(self, name: str) -> Indices:
        """What sorts these values. Measures share it, since sorting is most of their work."""
        if name not in self._orders:
            self._orders[name] = self.values[name].argsort()
        return self._orders[name]


class Measure(ABC):
    """A family of metrics. Its statistics have names of their own, with a slash in those of the
    large ones, which are not stored."""

    @abstractmethod
    def statistics(self, pixels: Pixels) -> Statistics: ...

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]:
        """From statistics summed over images. An undefined metric is NaN."""


class ImageMeasure(ABC):
    """As a `Measure`, but it sees an image once, whatever the number of its raters."""

    @abstractmethod
    def statistics(self, prediction: Any, truth: Truth) -> Statistics: ...

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]: ...


def suffix_of(ranking: str) -> str:
    """In the names of its metrics."""
    return KINDS.get(ranking, f"_{ranking.removeprefix(SCORE)}")


def below(prefix: str, total: Statistics) -> dict[str, Any]:
    """The statistics whose names begin so, by the rest of their names."""
    return {name.removeprefix(prefix): total[name] for name in total if name.startswith(prefix)}
