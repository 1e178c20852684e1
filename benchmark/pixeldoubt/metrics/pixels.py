"""One image as the metrics see it, and the interface of a family of metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_device
from pixeldoubt.errors import require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import SCORE_PREFIX, UNCERTAINTY_KINDS
from pixeldoubt.metrics.order import Order, Orders
from pixeldoubt.metrics.reductions import count_of, sums_by_bin, total_of, zero_outside
from pixeldoubt.metrics.sums import Statistics

Plane = Tensor | NDArray[Any]
T = TypeVar("T")


class PixelStrata(NamedTuple):
    """Each pixel's stratum in several breakdowns, such as by depth and by class."""

    cells: Tensor
    """(H, W): a flat index into a table that has an axis for each breakdown."""
    sizes: dict[str, int]
    """The number of strata of each breakdown, in the order of the axes."""


@dataclass(frozen=True)
class Truth:
    """The ground truth of one image. Every map is (H, W)."""

    target: Tensor
    """The labels, or the depth in metres."""
    region: Tensor | None = None
    """If given, only pixels inside this mask count."""
    unseen: Plane | None = None
    """The out-of-distribution pixels, whether or not they have a target."""
    noise: Plane | None = None
    """The target's true noise: the entropy of the label in nats, or σ of depth in metres."""
    true_labels: Plane | None = None
    """The labels without their noise."""
    true_depth: Plane | None = None
    """The depth without its noise."""
    raters: Sequence[Tensor] = ()
    """The labels of each rater who covered the image, where the data set has raters."""
    strata: Sequence[PixelStrata] = ()
    """The strata of each item of `by_rater`. A suite's `prepared` fills them in."""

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
        """One `Truth` for each rater, with that rater's labels as the target.

        Without raters, the list holds only this `Truth`. The usual metrics count each pair of a
        pixel and a rater as one observation.
        """
        if not self.raters:
            return [self]
        return [
            replace(self, target=labels, strata=self.strata[index : index + 1])
            for index, labels in enumerate(self.raters)
        ]

    def to(self, device: torch.device) -> Self:
        """Return the truth with every map as a tensor on the device."""

        def moved(plane: Plane | None) -> Tensor | None:
            return None if plane is None else to_device(plane, device)

        return replace(
            self,
            target=to_device(self.target, device),
            region=moved(self.region),
            unseen=moved(self.unseen),
            noise=moved(self.noise),
            true_labels=moved(self.true_labels),
            true_depth=moved(self.true_depth),
            raters=[to_device(labels, device) for labels in self.raters],
            strata=[PixelStrata(cells.to(device), sizes) for cells, sizes in self.strata],
        )


@dataclass(frozen=True)
class MetricChoice:
    """The metrics that the user wants. With no names, all are wanted."""

    names: Collection[str] = ()

    def __call__(self, *patterns: str) -> bool:
        """Return whether a wanted metric matches any pattern, in which * stands for any text."""
        if not self.names:
            return True
        return any(fnmatchcase(name, pattern) for name in self.names for pattern in patterns)


class Pixels:
    """The per-pixel values of one image, each a tensor of (H·W,) on the prediction's device.

    A value is one of the method's maps, or an attribute of this object. A task's subclass adds
    those that its metrics need, such as the `loss` and whether a pixel is `wrong`, and computes
    each when it is first used. `pixels[name]` looks up either kind. `name in pixels` is false for
    a value that the method or the truth does not allow.

    Args:
        valid: (H, W), the pixels that are inside the region and have a target. At other pixels, a
            value may be anything.
        wants: The metrics to compute.
    """

    def __init__(
        self, prediction: Prediction, truth: Truth, valid: Tensor, wants: MetricChoice
    ) -> None:
        self.prediction = prediction
        self.truth = truth
        self.wants = wants
        self.valid = valid.flatten()
        self.is_all_valid = count_of(self.valid) == len(self.valid)
        self.target = truth.target.flatten()
        self.noise = flat(truth.noise)

        uncertainty_maps = prediction.uncertainty_maps
        self.rankings = list(uncertainty_maps)
        """The names of the maps that rank pixels: the kinds of uncertainty, and the scores."""
        planes = uncertainty_maps | prediction.diagnostics
        self.maps = {name: plane.detach().flatten() for name, plane in planes.items()}
        """The maps of `rankings`, and the method's diagnostics."""

        self._orders = Orders(self.valid)
        self._order_by_name: dict[str, Order] = {}
        self._masked: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.maps or getattr(self, name, None) is not None

    def __getitem__(self, name: str) -> Tensor:
        return self.maps[name] if name in self.maps else getattr(self, name)

    def check(self) -> None:
        """Raise a `UserError` for input that would give a wrong number."""

    def masked(self, name: str) -> Tensor:
        """Return a value with 0 at the pixels that are not valid."""
        if name not in self._masked:
            values = self[name]
            self._masked[name] = values if self.is_all_valid else zero_outside(values, self.valid)
        return self._masked[name]

    def sum(self, name: str) -> Any:
        """Return the sum of a value over the valid pixels."""
        return total_of(self.masked(name))

    def sums_by_bin(self, name: str, bins: Tensor, bin_count: int) -> NDArray[Any]:
        """Return the sum of a value over the valid pixels of each bin."""
        return sums_by_bin(self.masked(name), bins, bin_count)

    def counts_by_bin(self, bins: Tensor, bin_count: int) -> NDArray[np.int64]:
        """Return the number of valid pixels in each bin."""
        return sums_by_bin(self.valid, bins, bin_count)

    def order(self, name: str) -> Order:
        """Return the valid pixels sorted by a value. Metrics share this, their costliest step."""
        self._sort_by([name])
        return self._order_by_name[name]

    def map_orders(self, function: Callable[[Order], T], names: Sequence[str]) -> list[T]:
        """Return a function of the `order` by each of some values. They are done side by side."""
        self._sort_by(names)
        return self._orders.map(function, [self._order_by_name[name] for name in names])

    def _sort_by(self, names: Sequence[str]) -> None:
        unsorted = [name for name in names if name not in self._order_by_name]
        if unsorted:
            orders = self._orders.by_each([self._keys(name) for name in unsorted])
            self._order_by_name.update(zip(unsorted, orders, strict=True))

    def _keys(self, name: str) -> Tensor:
        keys = self[name]
        source = self.maps.get(name, self.prediction.expectation)
        # A float64 that was derived from float32 has no more digits to be ranked by.
        if keys.itemsize > source.itemsize and keys.dtype == torch.float64:
            return keys.clamp(max=torch.finfo(torch.float32).max).float()
        return keys


class Measure(ABC):
    """A family of metrics: one image's statistics, and a function of their total.

    The statistics of all measures share one mapping, so each needs names of its own. The name of a
    large statistic has a slash in it, which keeps it from being stored for each image.
    """

    needs_prediction = True
    """Whether the measure is skipped for a method that gives only scores."""
    needs_probabilities = False
    """Whether the measure may read the probability of every class."""

    @abstractmethod
    def statistics(self, pixels: Pixels) -> Statistics:
        """Return one image's statistics, for only those metrics that `pixels.wants`."""

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]:
        """Return the metrics, from statistics summed over images. An undefined metric is NaN."""


class ImageMeasure(ABC):
    """A family of metrics that sees an image once, where a `Measure` sees it for each rater."""

    @abstractmethod
    def statistics(self, prediction: Any, truth: Truth) -> Statistics:
        """Return one image's statistics."""

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]:
        """Return the metrics, from statistics summed over images. An undefined metric is NaN."""


def flat(plane: Plane | None) -> Tensor | None:
    """Return an optional (H, W) map as a tensor of (H·W,)."""
    return None if plane is None else torch.as_tensor(plane).flatten()


def suffix_of(ranking: str) -> str:
    """Return how a map's metrics end: `_knn` for `score_knn`, and nothing for `total`."""
    return UNCERTAINTY_KINDS.get(ranking, f"_{ranking.removeprefix(SCORE_PREFIX)}")


def names_under(prefix: str, total: Statistics) -> dict[str, Any]:
    """Return the entries whose names begin with a prefix, under the rest of their names."""
    return {name.removeprefix(prefix): total[name] for name in total if name.startswith(prefix)}
