"""The distribution of the target at each pixel, as one weight sample predicts it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.pieces import pieces
from pixeldoubt.likelihoods import student
from pixeldoubt.likelihoods.families import Family


def at_least_float32(values: Tensor) -> Tensor:
    """Return the values in float32, unless they are in float64 already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


class _UpcastFields:
    """A base for dataclasses, which converts each tensor field to at least float32.

    In half precision, the floor under a logarithm is 0, and a mean of 50 samples stops moving.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                object.__setattr__(self, name, at_least_float32(value))


@dataclass(frozen=True)
class ClassDistribution(_UpcastFields):
    """A categorical distribution for each pixel."""

    probabilities: Tensor
    """(B, C, H, W), with any noise on the logits integrated out."""
    logits: Tensor | None = None
    """(B, C, h, w), at the head's resolution and without noise."""
    logit_sigma: Tensor | None = None
    """(B, C, h, w), the learnt standard deviation of the logits."""
    epistemic: Tensor | None = None
    """(B, H, W), the part of the entropy that a one-pass method calls epistemic."""


def entropy(probabilities: Tensor) -> Tensor:
    """Return the (B, H, W) entropy −Σ p·log p of (B, C, H, W) probabilities, in nats."""
    total = torch.zeros_like(probabilities[:, 0], memory_format=torch.contiguous_format)
    # A few classes at a time, which stay in the processor's cache.
    for (piece,) in pieces(probabilities):
        log_piece = piece.clamp(min=torch.finfo(piece.dtype).tiny).log_()
        for probability, log_probability in zip(piece.unbind(1), log_piece.unbind(1), strict=True):
            total.addcmul_(probability, log_probability, value=-1)
    return total


@dataclass(frozen=True)
class DepthDistribution(_UpcastFields, ABC):
    """A distribution over a real number for each pixel. Every tensor is (B, H, W)."""

    epistemic: Tensor | None = field(default=None, kw_only=True)
    """The part of the variance that a one-pass method calls epistemic."""

    @property
    @abstractmethod
    def family(self) -> Family:
        """The family that the distribution belongs to."""

    @property
    @abstractmethod
    def prediction(self) -> Tensor:
        """The point prediction, which is the distribution's median."""

    @property
    @abstractmethod
    def variance(self) -> Tensor:
        """The whole variance, including any part that is `epistemic`."""

    @abstractmethod
    def log_density(self, value: Tensor) -> Tensor:
        """Return the log density at `value`, in nats and with all of its constants."""

    @abstractmethod
    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of `value` or less."""


@dataclass(frozen=True)
class LocationScale(DepthDistribution):
    """The distribution of location + scale·z, where a subclass gives the distribution of z."""

    location: Tensor
    log_scale: Tensor

    @property
    @override
    def prediction(self) -> Tensor:
        return self.location

    @cached_property
    def _scale(self) -> Tensor:
        return self.log_scale.exp()

    def _standardised(self, value: Tensor) -> Tensor:
        """Return z = (value − location) / scale."""
        min_scale = torch.finfo(self._scale.dtype).tiny  # so that an exact hit is not 0/0
        return (value - self.location) / self._scale.clamp(min=min_scale)


class Normal(LocationScale):
    """The Gaussian distribution. The scale is the standard deviation, σ."""

    family = Family("gaussian")

    @property
    @override
    def variance(self) -> Tensor:
        return self._scale.square()

    @override
    def log_density(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardised(value).square() - self.log_scale - math.log(math.tau) / 2

    @override
    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.ndtr(self._standardised(value))


class DoubleExponential(LocationScale):
    """The Laplace distribution. The scale is the mean absolute deviation, b."""

    family = Family("laplace")

    @property
    @override
    def variance(self) -> Tensor:
        return 2 * self._scale.square()

    @override
    def log_density(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - self.log_scale - math.log(2)

    @override
    def cdf(self, value: Tensor) -> Tensor:
        standardised = self._standardised(value)
        mass_from_median = 0.5 - 0.5 * torch.exp(-standardised.abs())
        return 0.5 + mass_from_median.copysign(standardised)


@dataclass(frozen=True)
class StudentT(LocationScale):
    """Student's t distribution, shifted and scaled."""

    dof: Tensor
    """The degrees of freedom. The variance exists only if they are above 2."""

    @property
    @override
    def family(self) -> Family:
        return Family("student_t", dof=self.dof)

    @property
    @override
    def variance(self) -> Tensor:
        return self._scale.square() * self.dof / (self.dof - 2)

    @override
    def log_density(self, value: Tensor) -> Tensor:
        below_peak = (self.dof + 1) / 2 * (self._standardised(value).square() / self.dof).log1p()
        return student.log_peak(self.dof) - below_peak - self.log_scale

    @override
    def cdf(self, value: Tensor) -> Tensor:
        return student.cdf(self._standardised(value), self.dof)


@dataclass(frozen=True)
class Exponentiated(DepthDistribution):
    """The distribution of depth in metres, given the distribution of log depth."""

    base: DepthDistribution
    """The distribution of log depth."""

    def __post_init__(self) -> None:
        if self.base.epistemic is not None:
            in_square_metres = self.prediction.square() * self.base.epistemic
            object.__setattr__(self, "epistemic", in_square_metres)

    @property
    @override
    def family(self) -> Family:
        return replace(self.base.family, logarithmic=True)

    @cached_property
    def prediction(self) -> Tensor:
        """The median depth, which is below the mean."""
        return self.base.prediction.exp()

    @property
    def variance(self) -> Tensor:
        """The variance by the delta method: prediction² times the variance of log depth.

        The exact variance of a log-Laplace distribution is infinite from b = 0.5 on.
        """
        return self.prediction.square() * self.base.variance

    @override
    def log_density(self, value: Tensor) -> Tensor:
        log_value = value.log()
        return self.base.log_density(log_value) - log_value  # the Jacobian of the logarithm

    @override
    def cdf(self, value: Tensor) -> Tensor:
        return self.base.cdf(value.log())


def base_distribution(sample: DepthDistribution) -> LocationScale:
    """Return the distribution of what the sample models: of log depth, or else of depth."""
    base = sample.base if isinstance(sample, Exponentiated) else sample
    assert isinstance(base, LocationScale)
    return base


def with_moments(
    family: Family, mean: Tensor, variance: Tensor, epistemic: Tensor | None = None
) -> DepthDistribution:
    """Return the member of a family that has this mean and variance.

    For a logarithmic family, the mean and both variances are those of log depth.
    """
    distribution: DepthDistribution
    if family.dof is not None:
        log_scale = (variance * (1 - 2 / family.dof)).log() / 2
        distribution = StudentT(mean, log_scale, family.dof, epistemic=epistemic)
    elif family.shape == "laplace":
        log_scale = (variance / 2).log() / 2
        distribution = DoubleExponential(mean, log_scale, epistemic=epistemic)
    else:
        log_scale = variance.log() / 2
        distribution = Normal(mean, log_scale, epistemic=epistemic)
    return Exponentiated(distribution) if family.logarithmic else distribution
