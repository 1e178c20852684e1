"""Error and calibration of depth."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.targets import has_depth
from pixeldoubt.inference import DepthPrediction
from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.sums import Statistics, bin_index, exact_sum, ratio, ratios

ROUGHLY_COVERED = 0.8
"""The least share in the 95% interval at which a run still looks calibrated."""
_LEVELS = 100
_EXPECTED = np.arange(1, _LEVELS) / _LEVELS
_LEAST_DEPTH = 1e-3
"""A prediction of 0 or less has no logarithm, and a ratio to the target that looks small."""
_ERRORS = "abs_rel", "rmse", "log10", "delta1", "delta2", "delta3"


class DepthMetrics(Metrics[DepthPrediction]):
    """The field's depth errors, and the likelihood and coverage of the predicted distribution.

    Args:
        depth_range: Only targets strictly inside it count. In metres.
        average: Whether the errors pool all pixels, or are found for each image and then averaged.
        clamp: Whether predictions are clamped to the range for the errors.
    """

    headline = "abs_rel", "nll", "coverage_95"
    error_name, image_error_name = "abs_rel", "rmse"

    def __init__(
        self,
        depth_range: Sequence[float] | None = None,
        average: Literal["pixel", "image"] = "pixel",
        clamp: bool = True,
    ) -> None:
        self.nearest, self.farthest = depth_range or (-math.inf, math.inf)
        self.per_image = average == "image"
        self.clamp = clamp

    def error(self, values: dict[str, float]) -> float:
        return values["abs_rel"]

    def image_errors(self, images: Statistics) -> NDArray[np.float64]:
        """In metres, as the maps that rank them are."""
        return self._arrays(images)["rmse"]

    def best_constant(self, targets: Tensor) -> Tensor:
        """The median weighted by 1/depth, which can be far nearer than the median."""
        depths = targets.sort().values
        weights = depths.double().reciprocal().cumsum(0)
        return depths[torch.searchsorted(weights, weights[-1] / 2)]

    def looks_calibrated(self, values: dict[str, float]) -> bool:
        return values["coverage_95"] >= ROUGHLY_COVERED

    def mean_doubt(self, total: Statistics) -> float:
        return ratio(total["relative_sigma"], total["pixels"])

    def valid(self, target: Tensor) -> Tensor:
        return has_depth(target) & (target > self.nearest) & (target < self.farthest)

    def curves(self, total: Statistics) -> list[Curve]:
        counts = np.full(len(_EXPECTED), total["pixels"])
        return [Curve("coverage", _EXPECTED, _coverage(total), counts)] if "levels" in total else []

    def compared(
        self, prediction: DepthPrediction, target: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """At each valid pixel: the depth that is scored, the target, and their ratio from 1 up."""
        truth, estimate = (x.masked_select(valid).double() for x in (target, prediction.prediction))
        if self.clamp:
            estimate = estimate.clamp(self.nearest, self.farthest)
        positive = estimate.clamp(min=_LEAST_DEPTH)
        return estimate, truth, torch.maximum(positive / truth, truth / positive)

    def _sums(
        self, prediction: DepthPrediction, target: Tensor, valid: Tensor
    ) -> dict[str, Tensor]:
        if prediction.log_density is None or prediction.cdf is None:
            raise ValueError("To be scored, a depth prediction must be made with its target.")
        estimate, truth, factor = self.compared(prediction, target, valid)
        errors = {
            "abs_rel": ((estimate - truth).abs() / truth).sum(),
            "rmse": (estimate - truth).square().sum(),
            "log10": factor.log10().sum(),
            **{f"delta{power}": (factor < 1.25**power).sum() for power in (1, 2, 3)},
        }
        weight = valid.sum()
        if self.per_image:
            errors = {name: total.double() / weight.clamp(min=1) for name, total in errors.items()}
            errors["rmse"], weight = errors["rmse"].sqrt(), weight.clamp(max=1)

        sums = {f"error_{name}": total for name, total in errors.items()} | {"error_weight": weight}
        if prediction.missing:
            return sums
        # The narrowest central interval that holds the target is the one of this probability.
        level = (2 * prediction.cdf.masked_select(valid).double() - 1).abs()
        return sums | {
            "nll": -exact_sum(prediction.log_density.masked_select(valid)),
            # Capped, or a few predictions near 0 m would decide the mean.
            "relative_sigma": relative_sigma(prediction).masked_select(valid).clamp(max=1).sum(),
            "levels": torch.bincount(bin_index(level, _LEVELS), minlength=_LEVELS),
        }

    def _arrays(self, total: Statistics) -> dict[str, NDArray[Any]]:
        values = {name: ratios(total[f"error_{name}"], total["error_weight"]) for name in _ERRORS}
        if not self.per_image:
            values["rmse"] = np.sqrt(values["rmse"])
        if "levels" not in total:
            return values
        coverage = _coverage(total)
        gaps = coverage - _EXPECTED
        return values | {
            "nll": ratios(total["nll"], total["pixels"]),
            "coverage_68": coverage[..., 68 - 1],
            "coverage_95": coverage[..., 95 - 1],
            "auce": np.abs(gaps).mean(-1),
            "calibration_mse": np.square(gaps).mean(-1),
        }


def relative_sigma(prediction: DepthPrediction) -> Tensor:
    """The total standard deviation over the depth. A depth is wrong by a ratio, and this is one."""
    return prediction.total.double().sqrt() / prediction.prediction.clamp(min=_LEAST_DEPTH)


def _coverage(total: Statistics) -> NDArray[Any]:
    return ratios(total["levels"].cumsum(-1)[..., :-1], total["pixels"][..., None])
