"""The contract of a task's metrics.

An image is reduced to a few int64 counts and float64 sums, and every metric is a pure function
of the sum of those over images. That is what lets a score cover every pixel in flat memory, come
out the same on any number of ranks, and be resampled for an interval.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.inference import Prediction

Statistics = dict[str, NDArray[Any]]
PredictionT = TypeVar("PredictionT", bound=Prediction)


@dataclass(frozen=True)
class Curve:
    """A reliability curve. A calibrated model has `observed` equal to `expected`."""

    name: str
    expected: NDArray[np.float64]
    observed: NDArray[np.float64]
    counts: NDArray[np.int64]
    """How many values each point rests on. Where it is 0, `observed` is NaN."""


class Metrics(ABC, Generic[PredictionT]):
    headline: ClassVar[tuple[str, ...]]
    """The few metrics by which to follow a run."""
    error_name: ClassVar[str]

    def statistics(
        self,
        prediction: PredictionT,
        target: Tensor,
        region: Tensor | None = None,
        unseen: Tensor | None = None,
    ) -> Statistics:
        """Reduce one image. All maps are (H, W).

        Args:
            region: If given, only the valid pixels inside this mask count.
            unseen: The pixels of unfamiliar objects, to be compared with the other valid ones.
        """
        if prediction.prediction.shape != target.shape:
            raise ValueError(
                f"The prediction is {tuple(prediction.prediction.shape)}, "
                f"but the target is {tuple(target.shape)}"
            )
        valid = self.valid(target) if region is None else self.valid(target) & region
        sums = self._sums(prediction, target, valid) | {
            "pixels": valid.sum(),
            "aleatoric": exact_sum(prediction.aleatoric[valid]),
            "epistemic": exact_sum(prediction.epistemic[valid]),
        }
        if unseen is not None:
            for name, mask in ("unseen", unseen), ("seen", valid & ~unseen):
                sums[f"{name}_pixels"] = mask.sum()
                sums[f"{name}_epistemic"] = exact_sum(prediction.epistemic[mask])
        return {name: value.cpu().numpy() for name, value in sums.items()}

    def values(self, total: Statistics) -> dict[str, float]:
        """Every metric, from statistics summed over images. An undefined one is NaN."""
        values = self._values(total)
        for kind in "aleatoric", "epistemic":
            values[f"{kind}_mean"] = ratio(total[kind], total["pixels"])
        if "unseen_pixels" in total:
            for name in "unseen", "seen":
                mean = ratio(total[f"{name}_epistemic"], total[f"{name}_pixels"])
                values[f"epistemic_{name}"] = mean
            values["epistemic_ratio"] = ratio(values["epistemic_unseen"], values["epistemic_seen"])
        return values

    @abstractmethod
    def error(self, values: dict[str, float]) -> float:
        """How wrong the prediction itself is. Unlike a loss, no claim of noise can lower it."""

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
    def _sums(
        self, prediction: PredictionT, target: Tensor, valid: Tensor
    ) -> dict[str, Tensor]: ...

    @abstractmethod
    def _values(self, total: Statistics) -> dict[str, float]: ...


def stacked(images: Sequence[Statistics]) -> Statistics:
    """Statistics with a leading axis of images."""
    return {name: np.stack([image[name] for image in images]) for name in images[0]}


def summed(images: Sequence[Statistics]) -> Statistics:
    return {name: values.sum(0) for name, values in stacked(images).items()}


def exact_sum(values: Tensor) -> Tensor:
    return values.sum(dtype=torch.float64)


def ratio(numerator: Any, denominator: Any) -> float:
    return float(numerator / denominator) if denominator else math.nan


def ratios(numerators: NDArray[Any], denominators: NDArray[Any]) -> NDArray[np.float64]:
    return numerators / np.where(denominators, denominators, np.nan)


def bin_index(values: Tensor, bins: int) -> Tensor:
    """Which of `bins` equal bins (low, high] of [0, 1] each value is in. 0 is in the first."""
    # In float64 the product is exact, so a value on an edge cannot be rounded across it.
    return (values.double() * bins).ceil_().clamp_(1, bins).long() - 1
