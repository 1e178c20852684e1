"""The contract of a task's own metrics, which are cheap enough to follow training with."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import MetricChoice, Pixels, Reduced, Truth
from pixeldoubt.metrics.reductions import on_host, total_of
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

PredictionT = TypeVar("PredictionT", bound=Prediction)

_KINDS = "aleatoric", "epistemic"


@dataclass(frozen=True)
class Curve:
    """A reliability curve. A calibrated model has `observed` equal to `expected`."""

    name: str
    expected: NDArray[np.float64]
    observed: NDArray[np.float64]
    counts: NDArray[np.int64]
    """How many values each point rests on. Where it is 0, `observed` is NaN."""


class Faults(NamedTuple):
    """Of one image. Each is NaN where it cannot be known."""

    error: float = math.nan
    """The share of wrong pixels, or the mean absolute error in metres."""
    confident: float = math.nan
    """The share that is wrong at a confidence of over 0.9, or outside its 99% interval."""


class Metrics(ABC, Generic[PredictionT]):
    headline: ClassVar[tuple[str, ...]]
    """The few metrics by which to follow a run."""
    error_name: ClassVar[str]
    image_error_name: ClassVar[str]
    _pixels: ClassVar[Any]
    """The task's `Pixels`, which are made from these metrics and then the usual arguments."""

    def statistics(
        self, prediction: PredictionT, target: Tensor, region: Tensor | None = None
    ) -> Statistics:
        """Reduce one image. All maps are (H, W). Given a `region`, only pixels inside it count."""
        pixels = self.pixels(prediction, Truth(target, region), MetricChoice())
        return Packed(on_host([*pixels.checks(), self.sums(pixels)])[-1])

    def pixels(self, prediction: PredictionT, truth: Truth, wants: MetricChoice) -> Pixels:
        if prediction.prediction.shape != truth.target.shape:
            raise ValueError(
                f"The prediction is {tuple(prediction.prediction.shape)}, "
                f"but the target is {tuple(truth.target.shape)}"
            )
        return self._pixels(
            self, prediction, truth, self.counted(truth.target, truth.region), wants
        )

    def sums(self, pixels: Pixels) -> Reduced:
        sums = self._sums(pixels) | {"pixels": pixels.valid.count_nonzero()}
        if pixels.wants("*_mean", "epistemic_share"):
            sums |= {x: pixels.addends(x).total() for x in _KINDS if x in pixels}
        return sums

    def faults(self, prediction: PredictionT, truth: Truth) -> Faults:
        if "prediction" in prediction.missing:
            return Faults()
        pixels = self.pixels(prediction, truth, MetricChoice())
        totals = [total_of(x, pixels.valid) for x in (pixels.valid, *self._faults(pixels))]
        count, *found = on_host(totals)
        return Faults(*(ratio(total, count) for total in found))

    def values(self, total: Statistics) -> dict[str, float]:
        """Every metric, from statistics summed over images. An undefined one is NaN."""
        return {name: float(value) for name, value in self.arrays(total).items()}

    def arrays(self, totals: Statistics) -> dict[str, NDArray[Any]]:
        """The same for many totals at once, which lie along a leading axis."""
        means = {f"{x}_mean": ratios(totals.get(x, np.nan), totals["pixels"]) for x in _KINDS}
        return self._arrays(totals) | means

    @abstractmethod
    def mean_uncertainty(self, total: Statistics) -> float:
        """The mean of the uncertainty that `pavpu` sets against a pixel's being wrong."""

    def counted(self, target: Tensor, region: Tensor | None) -> Tensor:
        return self.valid(target) if region is None else self.valid(target) & region

    @abstractmethod
    def error(self, values: dict[str, float]) -> float:
        """How wrong the prediction itself is. Unlike a loss, no claim of noise can lower it."""

    @abstractmethod
    def image_errors(self, images: Statistics) -> NDArray[np.float64]:
        """How wrong each image is, from their stacked statistics. NaN where none is scored."""

    @abstractmethod
    def best_constant(self, targets: Tensor) -> Tensor:
        """The one prediction with the least `error` on some valid targets, (N,)."""

    @abstractmethod
    def looks_calibrated(self, values: dict[str, float]) -> bool:
        """Whether the uncertainty is at least roughly large enough for the errors."""

    @abstractmethod
    def valid(self, target: Tensor) -> Tensor: ...

    @abstractmethod
    def curves(self, total: Statistics) -> list[Curve]: ...

    @abstractmethod
    def _faults(self, pixels: Any) -> list[Tensor]:
        """What those of `Faults` that are known are the means of."""

    @abstractmethod
    def _sums(self, pixels: Any) -> Reduced: ...

    @abstractmethod
    def _arrays(self, total: Statistics) -> dict[str, NDArray[Any]]: ...
