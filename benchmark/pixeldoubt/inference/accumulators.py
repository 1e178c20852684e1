"""Weight samples, folded one by one into a prediction and its two kinds of uncertainty."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from pixeldoubt.common.pieces import pieces
from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.common.targets import Task, has_depth
from pixeldoubt.inference.prediction import (
    DepthPrediction,
    Prediction,
    SegmentationPrediction,
)
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.distributions import at_least_float32, entropy

_Sample = TypeVar("_Sample")


def _widened_to_hold(total: Tensor, value: Tensor) -> Tensor:
    """A very sure sample comes in float64, though the samples before it may not have."""
    return total.to(torch.promote_types(total.dtype, value.dtype))


class RunningMean:
    """Exact when all samples are equal, so that no epistemic uncertainty comes from rounding."""

    mean: Tensor

    def __init__(self) -> None:
        self.count = 0

    def add(self, value: Tensor) -> None:
        self.count += 1
        if self.count == 1:
            self.mean = value.clone()
        else:
            self.mean = _widened_to_hold(self.mean, value)
            self.mean.lerp_(value.to(self.mean.dtype), 1 / self.count)


class RunningVariance(RunningMean):
    """Welford's update. Sums of squares would lose a spread of millimetres at 50 metres."""

    _squares: Tensor

    def add(self, value: Tensor) -> None:
        if self.count == 0:
            self._squares = torch.zeros_like(value)
            return super().add(value)
        self.count += 1
        self.mean = _widened_to_hold(self.mean, value)
        self._squares = _widened_to_hold(self._squares, value)
        for new, mean, squares in pieces(value, self.mean, self._squares):
            deviation = new - mean
            squares.addcmul_(deviation, deviation, value=1 - 1 / self.count)
            mean.add_(deviation, alpha=1 / self.count)
        return None

    @property
    def variance(self) -> Tensor:
        """With the divisor T, as the variance of a mixture has it."""
        return self._squares / self.count


@contextmanager
def spooled(samples: Iterable[_Sample]) -> Iterator[Iterable[_Sample]]:
    """For going through a stream twice in flat memory. It waits in a file that has no name."""
    if isinstance(samples, Sequence):
        yield samples
    else:
        with Spool[_Sample]() as spool:
            spool.extend(samples)
            yield spool


def _aleatoric(uncertainty: Tensor, epistemic: Tensor | None) -> Tensor:
    """A sample's own uncertainty, less the part that it calls epistemic."""
    return uncertainty if epistemic is None else (uncertainty - epistemic).clamp(min=0)


def _log_of_sum(first: Tensor, second: Tensor) -> Tensor:
    """`torch.logaddexp`, in a third of its time on a CPU. Two equal infinities have no gap."""
    gap = (first - second).nan_to_num_(0).abs_()
    return gap.neg_().exp_().add_(1).log_().add_(torch.maximum(first, second))


def combine_classes(
    samples: Iterable[ClassDistribution], target: Tensor | None = None
) -> SegmentationPrediction:
    """Combine the samples for one image, each a batch of one.

    total = H[mean p], aleatoric = mean H[p], and epistemic, their difference, is the mutual
    information between the label and the weights.
    """
    probabilities, entropies, sigmas = RunningMean(), RunningMean(), RunningMean()
    logits = RunningVariance()
    for sample in samples:
        probabilities.add(sample.probabilities)
        entropies.add(_aleatoric(entropy(sample.probabilities), sample.epistemic))
        if sample.logits is not None:
            logits.add(sample.logits)
        if sample.logit_sigma is not None:
            sigmas.add(sample.logit_sigma)
        del sample  # before the next is made

    diagnostics = {"logit_variance": logits.variance} if logits.count else {}
    diagnostics |= {"logit_sigma": sigmas.mean} if sigmas.count else {}
    (mean,), (aleatoric,) = probabilities.mean, entropies.mean
    return SegmentationPrediction(
        prediction=mean.max(0).indices,
        aleatoric=aleatoric,
        epistemic=(entropy(probabilities.mean)[0] - aleatoric).clamp(min=0),
        probabilities=mean,
        diagnostics={
            name: resample(values.mean(1, keepdim=True), size_of(mean))[0, 0]
            for name, values in diagnostics.items()
        },
    )


def combine_depths(
    samples: Iterable[DepthDistribution], target: Tensor | None = None
) -> DepthPrediction:
    """Combine the samples for one image, each a batch of one.

    aleatoric = the mean of their variances, and epistemic = the variance of their predictions:
    Kendall and Gal (2017), section 3.2. Given the (H, W) target, this also evaluates the mixture's
    density and distribution function there, which two moments could not give.
    """
    predictions, variances, cdf = RunningVariance(), RunningMean(), RunningMean()
    own_epistemic, dof = RunningMean(), RunningMean()
    log_sum = torch.tensor(-math.inf)
    if target is not None:
        target = at_least_float32(target).masked_fill(~has_depth(target), 1)
    for sample in samples:
        predictions.add(sample.prediction)
        variances.add(_aleatoric(sample.variance, sample.epistemic))
        if sample.epistemic is not None:
            own_epistemic.add(sample.epistemic)
        if (family := sample.family).dof is not None:
            dof.add(family.dof)
        if target is not None:
            cdf.add(sample.cdf(target))
            density = sample.log_density(target)
            log_sum = _log_of_sum(density, log_sum.to(density))

    (mean,), (aleatoric,), (epistemic,) = predictions.mean, variances.mean, predictions.variance
    if own_epistemic.count:
        epistemic = epistemic + own_epistemic.mean[0]
    if dof.count:
        family = replace(family, dof=dof.mean[0])
    if target is None:
        return DepthPrediction(mean, aleatoric, epistemic, family=family)
    log_density = log_sum[0] - math.log(cdf.count)
    return DepthPrediction(mean, aleatoric, epistemic, log_density, cdf.mean[0], family)


COMBINE: dict[Task, Callable[[Iterable[Any], Tensor | None], Prediction]] = {
    "segmentation": combine_classes,
    "depth": combine_depths,
}
