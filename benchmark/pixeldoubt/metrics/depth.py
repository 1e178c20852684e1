"""Error and calibration of depth."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.inference import DepthPrediction
from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.sums import Statistics, bin_index, exact_sum, ratio, ratios
from pixeldoubt.targets import has_depth

ROUGHLY_COVERED = 0.8
"""The least share in the 95% interval at which a run still looks calibrated."""
_LEVELS = 100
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
    error_name = "abs_rel"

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

    def best_constant(self, targets: Tensor) -> Tensor:
        """The median weighted by 1/depth, which can be far nearer than the median."""
        depths = targets.sort().values
        weights = depths.double().reciprocal().cumsum(0)
        return depths[torch.searchsorted(weights, weights[-1] / 2)]

    def looks_calibrated(self, values: dict[str, float]) -> bool:
        return values["coverage_95"] >= ROUGHLY_COVERED

    def valid(self, target: Tensor) -> Tensor:
        return has_depth(target) & (target > self.nearest) & (target < self.farthest)

    def curves(self, total: Statistics) -> list[Curve]:
        levels = np.arange(1, _LEVELS) / _LEVELS
        counts = np.full(len(levels), total["pixels"])
        return [Curve("coverage", levels, ratios(total["levels"].cumsum()[:-1], counts), counts)]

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

        # The narrowest central interval that holds the target is the one of this probability.
        level = (2 * prediction.cdf.masked_select(valid).double() - 1).abs()
        return {
            **{f"error_{name}": total for name, total in errors.items()},
            "error_weight": weight,
            "nll": -exact_sum(prediction.log_density.masked_select(valid)),
            "levels": torch.bincount(bin_index(level, _LEVELS), minlength=_LEVELS),
        }

    def _values(self, total: Statistics) -> dict[str, float]:
        values = {name: ratio(total[f"error_{name}"], total["error_weight"]) for name in _ERRORS}
        if not self.per_image:
            values["rmse"] = math.sqrt(values["rmse"])
        (coverage,) = self.curves(total)
        gaps = coverage.observed - coverage.expected
        return values | {
            "nll": ratio(total["nll"], total["pixels"]),
            "coverage_68": float(coverage.observed[68 - 1]),
            "coverage_95": float(coverage.observed[95 - 1]),
            "auce": float(np.abs(gaps).mean()),
            "calibration_mse": float(np.square(gaps).mean()),
        }
