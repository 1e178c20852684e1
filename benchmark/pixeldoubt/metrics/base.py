"""The interface of a task's basic metrics, which are cheap enough to follow training with."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import MetricChoice, Pixels, Truth
from pixeldoubt.metrics.reductions import count_of
from pixeldoubt.metrics.sums import Statistics, ratios

PredictionT = TypeVar("PredictionT", bound=Prediction)

_UNCERTAINTY_KINDS = "aleatoric", "epistemic"


@dataclass(frozen=True)
class Curve:
    """A reliability curve. A calibrated model has `observed` equal to `expected`."""

    name: str
    expected: NDArray[np.float64]
    observed: NDArray[np.float64]
    counts: NDArray[np.int64]
    """How many values each point rests on. Where it is 0, `observed` is NaN."""


class Faults(NamedTuple):
    """How wrong one image is, which decides whether it is shown. NaN where that is not known."""

    error: float = math.nan
    """The share of wrong pixels, or the mean absolute error in metres."""
    confident: float = math.nan
    """The share that is wrong at a confidence of over 0.9, or outside its 99% interval."""


class Metrics(ABC, Generic[PredictionT]):
    """A task's basic metrics: those that need no sorting and no strata.

    Call `statistics` for each image. Then pass them all to `estimate`, or their sum to `values`.
    Both tasks have `aleatoric_mean` and `epistemic_mean`, the maps' means over the valid pixels.
    """

    headline: ClassVar[tuple[str, ...]]
    """The few metrics by which to follow a run."""
    error_name: ClassVar[str]
    """What `error` returns, in words for the user."""
    image_error_name: ClassVar[str]
    """What `image_errors` returns, in words for the user."""

    def statistics(
        self, prediction: PredictionT, target: Tensor, region: Tensor | None = None
    ) -> Statistics:
        """Return one image's statistics.

        Args:
            target: (H, W), the size of the prediction's maps.
            region: An (H, W) mask. If it is given, only pixels inside it count.
        """
        pixels = self.pixels(prediction, Truth(target, region), MetricChoice())
        pixels.check()
        return Packed(self.sums(pixels))

    def values(self, total: Statistics) -> dict[str, float]:
        """Return the metrics, from statistics summed over images. An undefined metric is NaN."""
        return {name: float(value) for name, value in self.arrays(total).items()}

    def arrays(self, totals: Statistics) -> dict[str, NDArray[Any]]:
        """Return the metrics of many totals at once, which lie along a leading axis."""
        values = self._task_values(totals)
        for kind in _UNCERTAINTY_KINDS:
            values[f"{kind}_mean"] = ratios(totals.get(kind, np.nan), totals["pixels"])
        return values

    def counted(self, target: Tensor, region: Tensor | None) -> Tensor:
        """Return the pixels that have a valid target, and are inside the region if there is one."""
        valid = self.valid(target)
        return valid if region is None else valid & region

    def pixels(self, prediction: PredictionT, truth: Truth, wants: MetricChoice) -> Pixels:
        """Return one image's per-pixel values."""
        if prediction.prediction.shape != truth.target.shape:
            raise ValueError(
                f"The prediction is {tuple(prediction.prediction.shape)}, "
                f"but the target is {tuple(truth.target.shape)}"
            )
        return self._task_pixels(prediction, truth, self.counted(truth.target, truth.region), wants)

    def sums(self, pixels: Pixels) -> dict[str, Any]:
        """Return one image's statistics, for only those metrics that `pixels.wants`."""
        sums = self._task_sums(pixels)
        sums["pixels"] = count_of(pixels.valid)
        if pixels.wants("*_mean", "epistemic_share"):
            sums |= {kind: pixels.sum(kind) for kind in _UNCERTAINTY_KINDS if kind in pixels}
        return sums

    def faults(self, prediction: PredictionT, truth: Truth) -> Faults:
        """Return how wrong one image is."""
        if "prediction" in prediction.missing:
            return Faults()
        return self._task_faults(self.pixels(prediction, truth, MetricChoice()))

    @abstractmethod
    def valid(self, target: Tensor) -> Tensor:
        """Return the pixels whose target can be scored."""

    @abstractmethod
    def curves(self, total: Statistics) -> list[Curve]:
        """Return the reliability curves, from statistics summed over images."""

    @abstractmethod
    def mean_uncertainty(self, total: Statistics) -> float:
        """Return the mean of the uncertainty by which `pavpu` judges a patch."""

    @abstractmethod
    def error(self, values: dict[str, float]) -> float:
        """Return how wrong the prediction itself is. Unlike a loss, no claimed noise lowers it."""

    @abstractmethod
    def image_errors(self, images: Statistics) -> NDArray[np.float64]:
        """Return each image's error, from `stacked` statistics. NaN where no pixel counts."""

    @abstractmethod
    def best_constant(self, targets: Tensor) -> Tensor:
        """Return the constant prediction with the least `error` on (N,) valid targets."""

    @abstractmethod
    def looks_calibrated(self, values: dict[str, float]) -> bool:
        """Return whether the uncertainty is at least roughly large enough for the errors."""

    @abstractmethod
    def _task_pixels(
        self, prediction: PredictionT, truth: Truth, valid: Tensor, wants: MetricChoice
    ) -> Pixels:
        """Return the task's subclass of `Pixels`, which `_task_sums` and `_task_faults` get."""

    @abstractmethod
    def _task_sums(self, pixels: Any) -> dict[str, Any]:
        """Return the statistics that only this task has."""

    @abstractmethod
    def _task_faults(self, pixels: Any) -> Faults:
        """Return how wrong an image that has a prediction is."""

    @abstractmethod
    def _task_values(self, total: Statistics) -> dict[str, NDArray[Any]]:
        """Return the metrics that only this task has. Several totals may lie along a first axis."""
