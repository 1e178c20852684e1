"""The basic metrics of depth: its errors, and the calibration of its predicted distribution."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.binning import bin_index
from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import has_depth
from pixeldoubt.inference import DepthPrediction
from pixeldoubt.metrics.base import Curve, Faults, Metrics
from pixeldoubt.metrics.pixels import MetricChoice, Pixels, Truth, flat
from pixeldoubt.metrics.reductions import count_of, total_of
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

ROUGHLY_COVERED = 0.8
"""The least share in the 95% interval at which a run still looks calibrated."""
_LEVEL_BINS = 100
_LEVELS = np.arange(1, _LEVEL_BINS) / _LEVEL_BINS
"""The probabilities of the central intervals whose coverage is measured: 0.01 … 0.99."""
_CONFIDENT_LEVEL = 0.99
_DELTA = 1.25
"""The factor within which a depth counts as right."""
_LEAST_DEPTH = 1e-3
"""A prediction of 0 or less has no logarithm, and a ratio to the target that looks small."""
_ERRORS = "abs_rel", "rmse", "log10", "delta1", "delta2", "delta3"


class DepthPixels(Pixels):
    """The per-pixel values of a depth prediction, each (H·W,).

    Those that need a variance are None for a method that gives none.

    Args:
        clamp_to: The range, in metres, to which the prediction is clamped for its errors.
    """

    prediction: DepthPrediction

    def __init__(
        self,
        prediction: DepthPrediction,
        truth: Truth,
        valid: Tensor,
        wants: MetricChoice,
        clamp_to: tuple[float, float] | None,
    ) -> None:
        super().__init__(prediction, truth, valid, wants)
        if "total" in self.maps:  # In float32, a constant variance would swallow a small spread.
            self.maps["total"] = to_widest_float(self["aleatoric"]) + self["epistemic"]
        self.measured = to_widest_float(self.target).where(self.valid, 1)
        """The target, with a harmless 1 at the pixels that are not valid."""
        self.mean = to_widest_float(prediction.prediction.detach()).flatten()
        """The method's own prediction, around which its distribution lies."""
        self.predicted = self.mean if clamp_to is None else self.mean.clamp(*clamp_to)
        """The depth whose errors are scored."""

    @cached_property
    def loss(self) -> Tensor:
        """The squared error, in square metres."""
        return (self.predicted - self.measured).square()

    @cached_property
    def error(self) -> Tensor:
        """The absolute error over the target."""
        return (self.predicted - self.measured).abs() / self.measured

    @cached_property
    def factor(self) -> Tensor:
        """The larger of the prediction and the target, over the smaller."""
        positive = self.predicted.clamp(min=_LEAST_DEPTH)
        return torch.maximum(positive / self.measured, self.measured / positive)

    @cached_property
    def wrong(self) -> Tensor:
        """Whether the prediction is off by a factor of 1.25 or more."""
        return self.factor >= _DELTA

    @cached_property
    def true_error(self) -> Tensor | None:
        """The absolute error from the depth without its noise, in metres, where that is known."""
        true_depth = flat(self.truth.true_depth)
        if true_depth is None:
            return None
        # The sky has no depth, but its edge may be measured as what lies beside it.
        true_depth = true_depth.where(true_depth.isfinite(), self.measured)
        return (self.predicted - true_depth).abs()

    @cached_property
    def sigma(self) -> Tensor | None:
        """The total standard deviation, in metres."""
        return to_widest_float(self["total"]).sqrt() if "total" in self else None

    @cached_property
    def relative_sigma(self) -> Tensor | None:
        """σ over the prediction. A depth is wrong by a ratio, so it is ranked by a ratio."""
        return None if self.sigma is None else self.sigma / self.mean.clamp(min=_LEAST_DEPTH)

    @cached_property
    def aleatoric_relative(self) -> Tensor | None:
        """The aleatoric variance over the square of the target."""
        return None if self.sigma is None else self["aleatoric"] / self.measured**2

    @cached_property
    def epistemic_relative(self) -> Tensor | None:
        """The epistemic variance over the square of the target."""
        return None if self.sigma is None else self["epistemic"] / self.measured**2

    @cached_property
    def crps(self) -> Tensor | None:
        """The continuous ranked probability score of a Gaussian with this mean and σ, in metres.

        With z = (y − μ)/σ, it is σ·(z·(2Φ(z) − 1) + 2φ(z) − 1/√π): Gneiting and Raftery (2007),
        section 4.2. At σ = 0 it is the absolute error.
        """
        sigma = self.sigma
        if sigma is None:
            return None
        residual = self.measured - self.mean
        z = residual / sigma.clamp(min=torch.finfo(sigma.dtype).tiny)
        density = torch.exp(-z.square() / 2) / math.sqrt(math.tau)
        return residual * torch.erf(z / math.sqrt(2)) + sigma * (2 * density - math.pi**-0.5)

    @cached_property
    def width_68(self) -> Tensor | None:
        """The width of the central 68% interval, in metres."""
        return self._interval_width(0.68)

    @cached_property
    def width_95(self) -> Tensor | None:
        """The width of the central 95% interval, in metres."""
        return self._interval_width(0.95)

    def _interval_width(self, level: float) -> Tensor | None:
        """Return the width for one distribution of the samples' family with their moments."""
        if self.sigma is None:
            return None
        mean = self.mean.view_as(self.truth.target)
        variance = to_widest_float(self["total"]).view_as(self.truth.target)
        return self.prediction.family.width(level, mean, variance).detach().flatten()


class DepthMetrics(Metrics[DepthPrediction]):
    """The field's depth errors, and the likelihood and coverage of the predicted distribution.

    `statistics` takes a prediction d that was made with its target y. Both are (H, W), in metres.
    A target that is not finite and positive is a hole. `values` returns:

    - `abs_rel`: the mean of |d − y| / y.
    - `rmse`: the root of the mean of (d − y)².
    - `log10`: the mean of |log₁₀ d − log₁₀ y|.
    - `delta1`, `delta2` and `delta3`: the share of pixels with max(d/y, y/d) < 1.25ᵏ.
    - `nll`: the mean of −log p(y), where p is the mixture of the samples' distributions.
    - `coverage_68` and `coverage_95`: the share of targets in that mixture's central interval.
    - `auce`: the mean of |coverage − level| over the levels 0.01 … 0.99.
    - `calibration_mse` (Kendall and Gal 2017): the mean of (coverage − level)² over those levels.

    Args:
        depth_range: Only targets strictly inside it count. In metres.
        average: Whether the errors pool all pixels, or are found for each image and then averaged.
            The likelihood and the coverage are always pooled.
        clamp: Whether predictions are clamped to the range for the errors.
    """

    headline = "abs_rel", "nll", "coverage_95"
    error_name = "abs_rel"
    image_error_name = "rmse"

    def __init__(
        self,
        depth_range: Sequence[float] | None = None,
        average: Literal["pixel", "image"] = "pixel",
        clamp: bool = True,
    ) -> None:
        self.nearest, self.farthest = depth_range or (-math.inf, math.inf)
        self.per_image = average == "image"
        self.clamp = clamp

    @override
    def valid(self, target: Tensor) -> Tensor:
        return has_depth(target) & (target > self.nearest) & (target < self.farthest)

    @override
    def curves(self, total: Statistics) -> list[Curve]:
        if "levels" not in total:
            return []
        counts = np.full(len(_LEVELS), total["pixels"])
        return [Curve("coverage", _LEVELS, _coverage(total), counts)]

    @override
    def mean_uncertainty(self, total: Statistics) -> float:
        return ratio(total["relative_sigma"], total["pixels"])

    @override
    def error(self, values: dict[str, float]) -> float:
        return values["abs_rel"]

    def image_errors(self, images: Statistics) -> NDArray[np.float64]:
        """Return each image's RMSE. It is in metres, as the maps that rank the images are."""
        return self._task_values(images)["rmse"]

    def best_constant(self, targets: Tensor) -> Tensor:
        """Return the median weighted by 1/depth, which can be far nearer than the plain median."""
        depths = targets.sort().values
        running_weights = depths.double().reciprocal().cumsum(0)
        return depths[torch.searchsorted(running_weights, running_weights[-1] / 2)]

    @override
    def looks_calibrated(self, values: dict[str, float]) -> bool:
        return values["coverage_95"] >= ROUGHLY_COVERED

    @override
    def _task_pixels(
        self, prediction: DepthPrediction, truth: Truth, valid: Tensor, wants: MetricChoice
    ) -> DepthPixels:
        clamp_to = (self.nearest, self.farthest) if self.clamp else None
        return DepthPixels(prediction, truth, valid, wants, clamp_to)

    @override
    def _task_faults(self, pixels: DepthPixels) -> Faults:
        count = count_of(pixels.valid)
        error = ratio(total_of((pixels.mean - pixels.measured).abs(), pixels.valid), count)
        cdf = pixels.prediction.cdf
        if cdf is None or pixels.prediction.missing:
            return Faults(error)
        is_outside = _narrowest_level(cdf.flatten()) > _CONFIDENT_LEVEL
        return Faults(error, confident=ratio(total_of(is_outside, pixels.valid), count))

    @override
    def _task_sums(self, pixels: DepthPixels) -> dict[str, Any]:
        prediction = pixels.prediction
        if prediction.log_density is None or prediction.cdf is None:
            raise ValueError("To be scored, a depth prediction must be made with its target.")
        sums = {}
        if pixels.wants(*_ERRORS, "image_aurc*"):
            sums = self._error_sums(pixels)

        has_distribution = not prediction.missing
        if has_distribution and pixels.wants("nll", "coverage_*", "auce", "calibration_mse"):
            sums["nll"] = total_of(-prediction.log_density.detach().flatten(), pixels.valid)
            # Capped, or a few predictions near 0 m would decide the mean.
            sums["relative_sigma"] = total_of(pixels["relative_sigma"].clamp(max=1), pixels.valid)
            levels = _narrowest_level(to_widest_float(prediction.cdf.detach()).flatten())
            level_bins = bin_index(levels, _LEVEL_BINS)
            sums["levels"] = pixels.counts_by_bin(level_bins, _LEVEL_BINS)
        return sums

    def _error_sums(self, pixels: DepthPixels) -> dict[str, Any]:
        """Return a sum for each error, and the `error_weight` by which their totals are divided.

        Without `per_image`, each error is summed over the valid pixels, and the weight is their
        count. With it, each error is this image's own metric, and the weight is 1, or 0 if the
        image has no valid pixel.
        """
        errors = {
            "abs_rel": pixels.sum("error"),
            "rmse": pixels.sum("loss"),
            "log10": total_of(pixels.factor.log10(), pixels.valid),
        }
        for power in (1, 2, 3):
            errors[f"delta{power}"] = total_of(pixels.factor < _DELTA**power, pixels.valid)

        weight = count_of(pixels.valid)
        if self.per_image:
            errors = {name: total / np.maximum(weight, 1) for name, total in errors.items()}
            errors["rmse"] = np.sqrt(errors["rmse"])
            weight = np.minimum(weight, 1)
        sums = {f"error_{name}": value for name, value in errors.items()}
        return sums | {"error_weight": weight}

    @override
    def _task_values(self, total: Statistics) -> dict[str, NDArray[Any]]:
        values = {}
        if "error_weight" in total:
            for name in _ERRORS:
                values[name] = ratios(total[f"error_{name}"], total["error_weight"])
            if not self.per_image:
                values["rmse"] = np.sqrt(values["rmse"])
        if "levels" in total:
            coverage = _coverage(total)
            gaps = coverage - _LEVELS
            values["nll"] = ratios(total["nll"], total["pixels"])
            for percent in (68, 95):
                values[f"coverage_{percent}"] = coverage[..., percent - 1]
            values["auce"] = np.abs(gaps).mean(-1)
            values["calibration_mse"] = np.square(gaps).mean(-1)
        return values


def _narrowest_level(cdf: Tensor) -> Tensor:
    """Return the probability of the narrowest central interval that holds a target at this CDF."""
    return (2 * cdf - 1).abs()


def _coverage(total: Statistics) -> NDArray[Any]:
    """Return the share of targets in the central interval of each of `_LEVELS`."""
    covered = total["levels"].cumsum(-1)[..., :-1]
    return ratios(covered, total["pixels"][..., None])
