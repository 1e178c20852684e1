"""Fitting a relative depth to an image's ground truth, before it is scored."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import has_depth
from pixeldoubt.errors import error_context, require
from pixeldoubt.inference.accumulators import RunningMean, spooled
from pixeldoubt.likelihoods import DepthDistribution
from pixeldoubt.likelihoods.distributions import with_moments
from pixeldoubt.options import Align

_LEAST_DEPTH = 1e-3
"""In metres. An aligned depth is raised to this before its logarithm is taken."""


class _LinearFit(NamedTuple):
    """depth = scale · value + shift."""

    scale: float
    shift: float

    def depth(self, values: Tensor) -> Tensor:
        return self.scale * values + self.shift

    def squared_slope(self, depth: Tensor) -> Tensor:
        return depth.new_tensor(self.scale**2)


class _InverseFit(NamedTuple):
    """1 / depth = scale · value + shift, up to the depth `farthest` (Ranftl et al. 2020)."""

    scale: float
    shift: float
    farthest: float

    def depth(self, values: Tensor) -> Tensor:
        return 1 / (self.scale * values + self.shift).clamp(min=1 / self.farthest)

    def squared_slope(self, depth: Tensor) -> Tensor:
        return (self.scale * depth**2) ** 2


@dataclass(frozen=True)
class Alignment:
    """A way to turn a method's relative depth into metres, image by image.

    An image has one fit, made on the mean of its samples, and every sample is moved by that fit.
    """

    kind: Align
    farthest: float | None = None
    """The depth at which an inverse depth is capped. By default, the image's farthest target."""
    is_reversed: list[bool] = field(default_factory=list)
    """For each image so far, whether its values fall where what they stand for rises."""

    def __call__(
        self, samples: Iterable[DepthDistribution], target: Tensor, image_id: str
    ) -> Iterator[DepthDistribution]:
        """Yield the aligned samples of one image.

        Args:
            target: The (H, W) ground truth, with holes wherever it is not scored.
            image_id: Names the image in an error.
        """
        valid = has_depth(target)
        if not valid.any():
            yield from samples
            return
        with spooled(samples) as stored:
            predicted = RunningMean()
            for sample in stored:
                predicted.add(to_widest_float(sample.prediction[0][valid]))
            with error_context(f"the output for the image '{image_id}'"):
                fit = self._fit(predicted.mean, to_widest_float(target[valid]))
            for sample in stored:
                yield _aligned(sample, fit)

    def warning(self, gather: Callable[[list[Any]], list[Any]]) -> str | None:
        """Return a warning if most images so far suggest another `kind`. Every rank must call this.

        Args:
            gather: Joins a list from each rank, as `World.gather` does.
        """
        by_rank = gather([self.is_reversed])
        image_count = sum(len(images) for images in by_rank)
        reversed_count = sum(sum(images) for images in by_rank)
        if 2 * reversed_count <= image_count:
            return None
        if self.kind == "inverse":
            advice = "If they are depth, give --align scale_shift."
        else:
            advice = "If they are inverse depth, give --align inverse."
        return (
            f"In {reversed_count} of {image_count} images its values run against the ground "
            f"truth. {advice}"
        )

    def _fit(self, predicted: Tensor, truth: Tensor) -> _LinearFit | _InverseFit:
        """Return the fit of one image's (N,) predicted values to their true depths."""
        slope, intercept = _least_squares(predicted, 1 / truth if self.kind == "inverse" else truth)
        self.is_reversed.append(slope < 0)
        if self.kind == "inverse":
            farthest = self.farthest if self.farthest else float(truth.max())
            return _InverseFit(slope, intercept, farthest)
        if self.kind == "scale_shift":
            return _LinearFit(slope, intercept)

        if self.kind == "scale":  # least squares through the origin
            scale = float(predicted @ truth / (predicted @ predicted))
        else:  # median scaling (Poggi et al. 2020)
            scale = float(_twice_the_median(truth) / _twice_the_median(predicted))
        require(
            0 < scale < torch.inf,
            f"Its depth is mostly 0 or less, so no {self.kind} can align it. Try scale_shift.",
        )
        return _LinearFit(scale, shift=0.0)


def _least_squares(values: Tensor, targets: Tensor) -> tuple[float, float]:
    """Return the slope and the intercept of the best line. Constant values are only shifted."""
    slope = 1.0
    if values.max() > values.min():
        centred = values - values.mean()
        slope = float(centred @ targets / (centred @ centred))
    return slope, float(targets.mean() - slope * values.mean())


def _twice_the_median(values: Tensor) -> Tensor:
    """Return the sum of the two middle values. torch's `median` is only the lower of them."""
    lower = values.median()
    upper = -values.neg().median()
    return lower + upper


def _aligned(sample: DepthDistribution, fit: _LinearFit | _InverseFit) -> DepthDistribution:
    """Return the sample in metres. Its variance follows by the delta method, exact for a line."""
    location = fit.depth(to_widest_float(sample.prediction))
    squared_slope = fit.squared_slope(location)
    if sample.family.logarithmic:
        depth = location.clamp(min=_LEAST_DEPTH)
        location = depth.log()
        squared_slope = squared_slope / depth**2
    epistemic = None if sample.epistemic is None else squared_slope * sample.epistemic
    return with_moments(sample.family, location, squared_slope * sample.variance, epistemic)
