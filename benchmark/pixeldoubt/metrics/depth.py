"""Error and calibration of depth."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import has_depth
from pixeldoubt.inference import DepthPrediction
from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.pixels import Pixels, Reduced, flat
from pixeldoubt.metrics.reductions import bin_index, later, total_of
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

ROUGHLY_COVERED = 0.8
"""The least share in the 95% interval at which a run still looks calibrated."""
_LEVELS = 100
_EXPECTED = np.arange(1, _LEVELS) / _LEVELS
_LEAST_DEPTH = 1e-3
"""A prediction of 0 or less has no logarithm, and a ratio to the target that looks small."""
_ERRORS = "abs_rel", "rmse", "log10", "delta1", "delta2", "delta3"


class DepthPixels(Pixels):
    prediction: DepthPrediction

    def __init__(self, metrics: "DepthMetrics", prediction: DepthPrediction, *rest: Any) -> None:
        super().__init__(prediction, *rest)
        if "total" in self.maps:  # in float32, a constant variance would swallow a small spread
            self.maps["total"] = to_widest_float(self["aleatoric"]) + self["epistemic"]
        self.measured = to_widest_float(self.target).where(self.valid, 1)
        self.mean = to_widest_float(prediction.prediction.detach()).flatten()
        ends = metrics.nearest, metrics.farthest
        self.predicted = self.mean.clamp(*ends) if metrics.clamp else self.mean
        """The depth that is scored."""

    @cached_property
    def loss(self) -> Tensor:
        return (self.predicted - self.measured).square()

    @cached_property
    def error(self) -> Tensor:
        return (self.predicted - self.measured).abs() / self.measured

    @cached_property
    def factor(self) -> Tensor:
        """The ratio of the two depths, from 1 up."""
        positive = self.predicted.clamp(min=_LEAST_DEPTH)
        return torch.maximum(positive / self.measured, self.measured / positive)

    @cached_property
    def wrong(self) -> Tensor:
        return self.factor >= 1.25

    @cached_property
    def true_error(self) -> Tensor | None:
        if (noiseless := flat(self.truth.true_depth)) is None:
            return None
        # The sky has no depth, but its edge may be measured as what lies beside it.
        return (self.predicted - noiseless.where(noiseless.isfinite(), self.measured)).abs()

    @cached_property
    def sigma(self) -> Tensor | None:
        """The total standard deviation."""
        return to_widest_float(self["total"]).sqrt() if "total" in self else None

    @cached_property
    def relative_sigma(self) -> Tensor | None:
        """A depth is wrong by a ratio, and this is one."""
        return None if self.sigma is None else self.sigma / self.mean.clamp(min=_LEAST_DEPTH)

    @cached_property
    def aleatoric_relative(self) -> Tensor | None:
        return None if self.sigma is None else self["aleatoric"] / self.measured**2

    @cached_property
    def epistemic_relative(self) -> Tensor | None:
        return None if self.sigma is None else self["epistemic"] / self.measured**2

    @cached_property
    def crps(self) -> Tensor | None:
        """Of a Gaussian: Gneiting and Raftery (2007), section 4.2. At σ = 0 it is the error."""
        if (sigma := self.sigma) is None:
            return None
        residual = self.measured - self.mean
        z = residual / sigma.clamp(min=torch.finfo(sigma.dtype).tiny)
        density = torch.exp(-z.square() / 2) / math.sqrt(math.tau)
        return residual * torch.erf(z / math.sqrt(2)) + sigma * (2 * density - math.pi**-0.5)

    @cached_property
    def width_68(self) -> Tensor | None:
        return self._width(0.68)

    @cached_property
    def width_95(self) -> Tensor | None:
        return self._width(0.95)

    def _width(self, level: float) -> Tensor | None:
        if self.sigma is None:
            return None
        mean, variance = (
            to_widest_float(x).view_as(self.truth.target) for x in (self.mean, self["total"])
        )
        return self.prediction.family.width(level, mean, variance).detach().flatten()


class DepthMetrics(Metrics[DepthPrediction]):
    """The field's depth errors, and the likelihood and coverage of the predicted distribution.

    Args:
        depth_range: Only targets strictly inside it count. In metres.
        average: Whether the errors pool all pixels, or are found for each image and then averaged.
        clamp: Whether predictions are clamped to the range for the errors.
    """

    headline = "abs_rel", "nll", "coverage_95"
    error_name, image_error_name = "abs_rel", "rmse"
    _pixels = DepthPixels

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

    def mean_uncertainty(self, total: Statistics) -> float:
        return ratio(total["relative_sigma"], total["pixels"])

    def valid(self, target: Tensor) -> Tensor:
        return has_depth(target) & (target > self.nearest) & (target < self.farthest)

    def curves(self, total: Statistics) -> list[Curve]:
        counts = np.full(len(_EXPECTED), total["pixels"])
        return [Curve("coverage", _EXPECTED, _coverage(total), counts)] if "levels" in total else []

    def _faults(self, pixels: DepthPixels) -> list[Tensor]:
        cdf, error = pixels.prediction.cdf, (pixels.mean - pixels.measured).abs()
        if cdf is None or pixels.prediction.missing:
            return [error]
        return [error, (2 * cdf.flatten() - 1).abs() > 0.99]

    def _sums(self, pixels: DepthPixels) -> Reduced:
        prediction, wants, valid, sums = pixels.prediction, pixels.wants, pixels.valid, {}
        if prediction.log_density is None or prediction.cdf is None:
            raise ValueError("To be scored, a depth prediction must be made with its target.")
        if wants(*_ERRORS, "image_aurc*"):
            count = valid.count_nonzero()
            errors: Reduced = {
                "abs_rel": pixels.addends("error").total(),
                "rmse": pixels.addends("loss").total(),
                "log10": total_of(pixels.factor.log10(), valid),
                **{f"delta{x}": total_of(pixels.factor < 1.25**x, valid) for x in (1, 2, 3)},
            }
            if self.per_image:
                errors = {name: later(_mean, total, count) for name, total in errors.items()}
                errors["rmse"], count = later(np.sqrt, errors["rmse"]), count.clamp(max=1)
            sums = {f"error_{name}": x for name, x in errors.items()} | {"error_weight": count}
        if prediction.missing or not wants("nll", "coverage_*", "auce", "calibration_mse"):
            return sums
        # The narrowest central interval that holds the target is the one of this probability.
        level = (2 * to_widest_float(prediction.cdf.detach()).flatten() - 1).abs()
        return sums | {
            "nll": total_of(-prediction.log_density.detach().flatten(), valid),
            # Capped, or a few predictions near 0 m would decide the mean.
            "relative_sigma": total_of(pixels["relative_sigma"].clamp(max=1), valid),
            "levels": pixels.addends("valid").by(bin_index(level, _LEVELS).long(), _LEVELS),
        }

    def _arrays(self, total: Statistics) -> dict[str, NDArray[Any]]:
        values = {}
        if "error_weight" in total:
            values = {x: ratios(total[f"error_{x}"], total["error_weight"]) for x in _ERRORS}
            values["rmse"] = values["rmse"] if self.per_image else np.sqrt(values["rmse"])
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


def _mean(total: NDArray[Any], count: NDArray[Any]) -> NDArray[Any]:
    """0 for an image with no valid pixel, which has no weight."""
    return total / count.clip(1)


def _coverage(total: Statistics) -> NDArray[Any]:
    return ratios(total["levels"].cumsum(-1)[..., :-1], total["pixels"][..., None])
