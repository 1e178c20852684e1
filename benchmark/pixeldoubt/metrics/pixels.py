"""One image as the measures of a suite see it, and their contract."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_device
from pixeldoubt.errors import require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import KINDS, SCORE
from pixeldoubt.metrics.reductions import Addends, Later
from pixeldoubt.metrics.sketches import Order
from pixeldoubt.metrics.sums import Statistics

Plane = Tensor | NDArray[Any]
Reduced = dict[str, Any]
"""`Statistics` that are still on their device: tensors, and what is made of them `Later`."""


@dataclass(frozen=True)
class Cells:
    """Each pixel's stratum in several breakdowns, as one index into the table of them all."""

    index: Tensor
    sizes: dict[str, int]


@dataclass(frozen=True)
class Truth:
    """What is known of an image. Every map is (H, W)."""

    target: Tensor
    region: Tensor | None = None
    """If given, only pixels inside this mask count."""
    unseen: Plane | None = None
    """The pixels of something that training never showed, whether or not they have a target."""
    noise: Plane | None = None
    """The entropy of the label in nats, or σ of depth in metres."""
    true_labels: Plane | None = None
    """Without the target's noise, as is `true_depth`."""
    true_depth: Plane | None = None
    raters: Sequence[Tensor] = ()
    """The labels of each who covered the image, where the data set has raters."""
    cells: Sequence[Cells] = ()
    """For each of `by_rater`, once a suite has `prepared` it."""

    def __post_init__(self) -> None:
        for name, mask in {"region": self.region, "unseen": self.unseen}.items():
            if mask is not None:
                require(
                    mask.shape == self.target.shape,
                    f"{name} has the shape {tuple(mask.shape)}, and the target has "
                    f"{tuple(self.target.shape)}. Transpose or resize it.",
                )

    @property
    def by_rater(self) -> list["Truth"]:
        """Each pair of a pixel and a rater is one observation."""
        found = enumerate(self.raters)
        return [replace(self, target=x, cells=self.cells[i : i + 1]) for i, x in found] or [self]

    def to(self, device: torch.device) -> Self:
        names = "target", "region", "unseen", "noise", "true_labels", "true_depth"
        planes: dict[str, Any] = {
            name: to_device(x, device) for name in names if (x := getattr(self, name)) is not None
        }
        raters = [to_device(labels, device) for labels in self.raters]
        cells = [replace(each, index=each.index.to(device)) for each in self.cells]
        return replace(self, **planes, raters=raters, cells=cells)


@dataclass(frozen=True)
class MetricChoice:
    """The metrics that are wanted. With no names, all are."""

    names: Collection[str] = ()

    def __call__(self, *patterns: str) -> bool:
        """Whether any is that matches one of these, in which * stands for any text."""
        return not self.names or any(fnmatchcase(x, y) for x in self.names for y in patterns)


class Pixels:
    """Every value is a tensor of (H·W,) on the maps' device, and is computed when first used.

    A task's subclass adds properties: the `loss` that `ause` ranks, whether a pixel is `wrong`, and
    whatever else its measures need. One that the method or the truth does not allow is None.
    """

    def __init__(
        self, prediction: Prediction, truth: Truth, valid: Tensor, wants: MetricChoice
    ) -> None:
        self.prediction, self.truth, self.wants = prediction, truth, wants
        self.valid, self.target = valid.flatten(), truth.target.flatten()
        """Valid is what is inside the region, and has a target. Other pixels may hold anything."""
        doubts = prediction.uncertainty_maps
        self.rankings = list(doubts)
        self.maps = {k: x.detach().flatten() for k, x in (doubts | prediction.diagnostics).items()}
        """The kinds of uncertainty that the method gives, its scores and its diagnostics."""
        self.noise = flat(truth.noise)
        self._orders: dict[str, Order] = {}
        self._addends: dict[str, Addends] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.maps or getattr(self, name, None) is not None

    def __getitem__(self, name: str) -> Tensor:
        return self.maps[name] if name in self.maps else getattr(self, name)

    def order(self, name: str) -> Order:
        """Of the valid pixels. Measures share it, since sorting is most of their work."""
        if name not in self._orders:
            # What is derived from float32 has no more digits to be ranked by.
            keys, given = self[name], self.maps.get(name, self.prediction.expectation)
            if keys.itemsize > 4 >= given.itemsize:
                keys = keys.clamp(max=torch.finfo(torch.float32).max).float()
            self._orders[name] = Order(keys, self.valid)
        return self._orders[name]

    def addends(self, name: str) -> Addends:
        """Of the valid pixels."""
        if name not in self._addends:
            self._addends[name] = Addends.of(self[name], self.valid)
        return self._addends[name]

    def checks(self) -> list[Later]:
        """Of what would give a wrong number."""
        return []


class Measure(ABC):
    """A family of metrics. Its statistics have names of their own, with a slash in those of the
    large ones, which are not stored. It finds only those of the metrics that `pixels.wants`."""

    needs_prediction = True
    """Whether it is skipped for a method that gives scores alone."""

    @abstractmethod
    def statistics(self, pixels: Pixels) -> Reduced: ...

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]:
        """From statistics summed over images. An undefined metric is NaN."""


class ImageMeasure(ABC):
    """As a `Measure`, but it sees an image once, whatever the number of its raters."""

    @abstractmethod
    def statistics(self, prediction: Any, truth: Truth) -> Reduced | Later: ...

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]: ...


def flat(plane: Plane | None) -> Tensor | None:
    return None if plane is None else torch.as_tensor(plane).flatten()


def suffix_of(ranking: str) -> str:
    """In the names of its metrics."""
    return KINDS.get(ranking, f"_{ranking.removeprefix(SCORE)}")


def names_under(prefix: str, total: Statistics) -> dict[str, Any]:
    """The statistics whose names begin so, by the rest of their names."""
    return {name.removeprefix(prefix): total[name] for name in total if name.startswith(prefix)}
