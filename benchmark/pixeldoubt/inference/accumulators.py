"""Weight samples, folded one by one into a prediction and its two kinds of uncertainty."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.pieces import pieces
from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.common.targets import Task, has_depth
from pixeldoubt.inference.class_planes import top_class
from pixeldoubt.inference.prediction import DepthPrediction, Prediction, SegmentationPrediction
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.distributions import at_least_float32, entropy

_Sample = TypeVar("_Sample")


class RunningMean:
    """The mean of a stream of tensors.

    It is exact when all are equal, so that no epistemic uncertainty comes from rounding.

    Args:
        is_reused: Whether the caller may write to a tensor once it has been added.
    """

    mean: Tensor
    """Set by the first `add`."""

    def __init__(self, is_reused: bool = True) -> None:
        self.count = 0
        self._is_reused = is_reused

    def add(self, value: Tensor) -> None:
        """Take one more tensor into account."""
        self.count += 1
        if self.count == 1:
            self.mean = value.clone() if self._is_reused else value
        else:
            self._own_and_widen_mean(value)
            self.mean.lerp_(value.to(self.mean.dtype), 1 / self.count)

    def _own_and_widen_mean(self, value: Tensor) -> None:
        """Make the mean a tensor of its own, and wide enough for a further value."""
        if self.count == 2 and not self._is_reused:
            self.mean = self.mean.clone()
        self.mean = _widened_to_hold(self.mean, value)


class RunningVariance(RunningMean):
    """The mean and the variance of a stream of (B, C, ...) tensors, by Welford's update.

    Sums of squares would lose a spread of millimetres at 50 metres.
    """

    _squared_deviations: Tensor
    """Set by the second `add`."""

    @override
    def add(self, value: Tensor) -> None:
        if self.count == 0:
            super().add(value)
            return
        if self.count == 1:
            self._squared_deviations = torch.zeros_like(self.mean)
        self.count += 1
        self._own_and_widen_mean(value)
        self._squared_deviations = _widened_to_hold(self._squared_deviations, value)
        for piece, mean, squared_deviations in pieces(value, self.mean, self._squared_deviations):
            deviation = piece - mean
            squared_deviations.addcmul_(deviation, deviation, value=1 - 1 / self.count)
            mean.add_(deviation, alpha=1 / self.count)

    @property
    def variance(self) -> Tensor:
        """The variance with the divisor T, and not T − 1, as the variance of a mixture has it."""
        if self.count == 1:
            return torch.zeros_like(self.mean)
        return self._squared_deviations / self.count


def _widened_to_hold(total: Tensor, value: Tensor) -> Tensor:
    """Return a running total in a type at least as wide as the new value's.

    A very sure sample comes in float64, though the samples before it may not have.
    """
    return total.to(torch.promote_types(total.dtype, value.dtype))


@contextmanager
def spooled(samples: Iterable[_Sample]) -> Iterator[Iterable[_Sample]]:
    """Give the samples in a form that can be read twice. A stream waits in a temporary file."""
    if isinstance(samples, Sequence):
        yield samples
    else:
        with Spool[_Sample]() as spool:
            spool.extend(samples)
            yield spool


def combine_classes(
    samples: Iterable[ClassDistribution], target: Tensor | None = None, *, size: Size | None = None
) -> SegmentationPrediction:
    """Combine the samples for one image, each a batch of one.

    total = H[mean p], aleatoric = mean H[p], and epistemic, their difference, is the mutual
    information between the label and the weights. `target` is ignored: it is there so that both
    tasks are called alike.

    Args:
        size: The size or the `Band` at which `WeightSample`s were decoded into these samples.
    """
    is_reused = size is None  # A decoder makes new tensors, but a user's own loop may not.
    probabilities = RunningMean(is_reused)
    entropies = RunningMean(is_reused=False)
    logits = RunningVariance(is_reused)
    logit_sigmas = RunningMean()
    for sample in samples:
        probabilities.add(sample.probabilities)
        last_entropy = entropy(sample.probabilities)
        entropies.add(_aleatoric_part(last_entropy, sample.epistemic))
        if sample.logits is not None:
            logits.add(sample.logits)
        if sample.logit_sigma is not None:
            logit_sigmas.add(sample.logit_sigma)
        del sample  # before the next is made

    (mean_probabilities,) = probabilities.mean
    (aleatoric,) = entropies.mean
    (total,) = last_entropy if probabilities.count == 1 else entropy(probabilities.mean)

    size = size or size_of(mean_probabilities)
    diagnostics = {}
    if logits.count == 1:
        diagnostics["logit_variance"] = logits.mean.new_zeros(*size)
    elif logits.count:
        diagnostics["logit_variance"] = _mean_over_classes(logits.variance, size)
    if logit_sigmas.count:
        diagnostics["logit_sigma"] = _mean_over_classes(logit_sigmas.mean, size)
    _, likeliest = top_class(mean_probabilities.detach().flatten(1))
    return SegmentationPrediction(
        prediction=likeliest.view(size_of(mean_probabilities)),
        aleatoric=aleatoric,
        epistemic=(total - aleatoric).clamp(min=0),
        probabilities=mean_probabilities,
        diagnostics=diagnostics,
    )


def combine_depths(
    samples: Iterable[DepthDistribution], target: Tensor | None = None
) -> DepthPrediction:
    """Combine the samples for one image, each a batch of one.

    aleatoric = the mean of their variances, and epistemic = the variance of their predictions:
    Kendall and Gal (2017), section 3.2. A part of a sample's variance that the sample itself calls
    epistemic moves from the first to the second.

    Args:
        target: The (H, W) ground truth. If it is given, the mixture's density and distribution
            function are evaluated there, which two moments could not give.
    """
    depths = RunningVariance()
    variances = RunningMean()
    declared_epistemic = RunningMean()
    dof = RunningMean()
    mixture = None if target is None else _MixtureAtTarget(target)
    for sample in samples:
        family = sample.family
        depths.add(sample.prediction)
        variances.add(_aleatoric_part(sample.variance, sample.epistemic))
        if sample.epistemic is not None:
            declared_epistemic.add(sample.epistemic)
        if family.dof is not None:
            dof.add(family.dof)
        if mixture is not None:
            mixture.add(sample)

    (depth,) = depths.mean
    (aleatoric,) = variances.mean
    (epistemic,) = depths.variance
    if declared_epistemic.count:
        epistemic = epistemic + declared_epistemic.mean[0]
    if dof.count:
        family = replace(family, dof=dof.mean[0])
    if mixture is None:
        return DepthPrediction(depth, aleatoric, epistemic, family=family)
    return DepthPrediction(depth, aleatoric, epistemic, mixture.log_density, mixture.cdf, family)


COMBINE: dict[Task, Callable[[Iterable[Any], Tensor | None], Prediction]] = {
    "segmentation": combine_classes,
    "depth": combine_depths,
}


class _MixtureAtTarget:
    """The (H, W) log density and distribution function of an equal mixture, at a target depth."""

    def __init__(self, target: Tensor) -> None:
        # A hole gets a depth at which every density is defined.
        self._target = at_least_float32(target).masked_fill(~has_depth(target), 1)
        self._cdf = RunningMean()
        self._log_sum = torch.tensor(-math.inf)

    def add(self, sample: DepthDistribution) -> None:
        self._cdf.add(sample.cdf(self._target))
        log_density = sample.log_density(self._target)
        self._log_sum = _log_add_exp(log_density, self._log_sum.to(log_density))

    @property
    def log_density(self) -> Tensor:
        return self._log_sum[0] - math.log(self._cdf.count)

    @property
    def cdf(self) -> Tensor:
        return self._cdf.mean[0]


def _aleatoric_part(uncertainty: Tensor, epistemic: Tensor | None) -> Tensor:
    """Return a sample's own uncertainty, less any part that the sample calls epistemic."""
    return uncertainty if epistemic is None else (uncertainty - epistemic).clamp(min=0)


def _mean_over_classes(values: Tensor, size: Size) -> Tensor:
    """Return the mean over the channels of (1, C, h, w) values, as a map of this size."""
    mean = values.mean(1, keepdim=True)
    if size_of(mean) != size:  # A band that has its size has been resized already.
        mean = resample(mean, size)
    return mean[0, 0]


def _log_add_exp(first: Tensor, second: Tensor) -> Tensor:
    """Return `torch.logaddexp(first, second)`, in a third of its time on a CPU.

    That is max + log(1 + exp(−gap)), where the gap is |first − second|.
    """
    gap = (first - second).nan_to_num_(0).abs_()  # inf − inf is NaN, which counts as 0
    return gap.neg_().exp_().add_(1).log_().add_(torch.maximum(first, second))
