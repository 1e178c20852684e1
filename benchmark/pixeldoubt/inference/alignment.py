"""Fitting a relative depth to an image's ground truth, before it is scored."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import has_depth
from pixeldoubt.data.description.spec import Align
from pixeldoubt.errors import error_context, require
from pixeldoubt.inference.accumulators import RunningMean, spooled
from pixeldoubt.likelihoods import DepthDistribution
from pixeldoubt.likelihoods.distributions import with_moments

_LEAST_DEPTH = 1e-3


@dataclass(frozen=True)
class Alignment:
    """One fit for an image, on the mean of its samples. Each sample then moves with that."""

    kind: Align
    farthest: float | None = None
    """Where an inverse depth is capped; by default at the image's farthest target."""
    _falls: list[bool] = field(default_factory=list)
    """For each image so far, whether its values fall where what they stand for rises."""

    def __call__(
        self, samples: Iterable[DepthDistribution], target: Tensor, key: str
    ) -> Iterator[DepthDistribution]:
        """`target` is (H, W), with holes wherever it is not scored."""
        if not (valid := has_depth(target)).any():
            yield from samples
            return
        with spooled(samples) as again:
            mean = RunningMean()
            for sample in again:
                mean.add(to_widest_float(sample.prediction[0][valid]))
            with error_context(f"the output for the image '{key}'"):
                change = self._fitted(mean.mean, to_widest_float(target[valid]))
            yield from (_moved(sample, change) for sample in again)

    def fault(self, gather: Callable[[list[Any]], list[Any]]) -> str | None:
        """If it seems the wrong one for the images of all the ranks."""
        falls = [x for of_rank in gather([self._falls]) for x in of_rank]
        if 2 * sum(falls) <= len(falls):
            return None
        what, other = (
            ("depth", "scale_shift") if self.kind == "inverse" else ("inverse depth", "inverse")
        )
        return (
            f"In {sum(falls)} of {len(falls)} images its values run against the ground truth. If "
            f"they are {what}, give --align {other}."
        )

    def _fitted(self, found: Tensor, truth: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """A function from a prediction to its depth, and to the square of its slope there."""
        self._falls.append(_line(found, 1 / truth if self.kind == "inverse" else truth)[0] < 0)
        if self.kind == "inverse":  # Ranftl et al. (2020)
            scale, shift = _line(found, 1 / truth)
            least = 1 / (self.farthest or float(truth.max()))

            def inverted(values: Tensor) -> tuple[Tensor, Tensor]:
                depth = 1 / (scale * values + shift).clamp(min=least)
                return depth, (scale * depth**2) ** 2

            return inverted
        if self.kind == "scale_shift":
            scale, shift = _line(found, truth)
        elif self.kind == "scale":
            scale, shift = float(found @ truth / (found @ found)), 0.0
        else:  # Poggi et al. (2020). torch's median is the lower of two.
            middles = [x.median() - x.neg().median() for x in (truth, found)]
            scale, shift = float(middles[0] / middles[1]), 0.0
        require(
            self.kind == "scale_shift" or 0 < scale < torch.inf,
            f"Its depth is mostly 0 or less, so no {self.kind} can align it. Try scale_shift.",
        )
        return lambda values: (scale * values + shift, values.new_tensor(scale**2))


def _line(found: Tensor, truth: Tensor) -> tuple[float, float]:
    """The slope and the intercept of least squares. A constant is only shifted."""
    centred = found - found.mean()
    slope = float(centred @ truth / (centred @ centred)) if found.max() > found.min() else 1.0
    return slope, float(truth.mean() - slope * found.mean())


def _moved(
    sample: DepthDistribution, change: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> DepthDistribution:
    """The variance follows by the delta method, which is exact for a scale."""
    location, factor = change(to_widest_float(sample.prediction))
    if sample.family.logarithmic:
        depth = location.clamp(min=_LEAST_DEPTH)
        location, factor = depth.log(), factor / depth**2
    epistemic = None if sample.epistemic is None else factor * sample.epistemic
    return with_moments(sample.family, location, factor * sample.variance, epistemic)
