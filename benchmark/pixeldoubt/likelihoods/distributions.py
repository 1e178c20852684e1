"""What one weight sample says about each pixel."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from pixeldoubt.common.pieces import pieces
from pixeldoubt.likelihoods import student
from pixeldoubt.likelihoods.families import Family


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


class _Precise:
    """In half precision, a logarithm's floor is 0 and a mean of 50 samples stops moving."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                object.__setattr__(self, name, at_least_float32(value))


@dataclass(frozen=True)
class ClassDistribution(_Precise):
    probabilities: Tensor
    """(B, C, H, W), with any noise on the logits integrated out."""
    logits: Tensor | None = None
    """(B, C, h, w), at the head's resolution and without noise."""
    logit_sigma: Tensor | None = None
    """(B, C, h, w), the learnt standard deviation of the logits."""
    epistemic: Tensor | None = None
    """(B, H, W), the part of the entropy that a one-pass method puts down to its ignorance."""


def entropy(probabilities: Tensor) -> Tensor:
    """(B, C, H, W) to (B, H, W), in nats."""
    total = torch.zeros_like(probabilities[:, 0], memory_format=torch.contiguous_format)
    for (piece,) in pieces(probabilities):
        logs = piece.clamp(min=torch.finfo(piece.dtype).tiny).log_()
        for plane, log in zip(piece.unbind(1), logs.unbind(1), strict=True):
            total.addcmul_(plane, log, value=-1)
    return total


@dataclass(frozen=True)
class DepthDistribution(_Precise, ABC):
    """A distribution over a real number for each pixel. Every tensor is (B, H, W)."""

    epistemic: Tensor | None = field(default=None, kw_only=True)
    """The part of the variance that a one-pass method puts down to its ignorance."""

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    @abstractmethod
    def prediction(self) -> Tensor: ...

    @property
    @abstractmethod
    def variance(self) -> Tensor: ...

    @abstractmethod
    def log_density(self, value: Tensor) -> Tensor:
        """In nats, with all constants."""

    @abstractmethod
    def cdf(self, value: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class LocationScale(DepthDistribution):
    location: Tensor
    log_scale: Tensor

    @property
    def prediction(self) -> Tensor:
        return self.location

    @cached_property
    def _scale(self) -> Tensor:
        return self.log_scale.exp()

    def _standardised(self, value: Tensor) -> Tensor:
        least = torch.finfo(self._scale.dtype).tiny  # so that an exact hit is not 0/0
        return (value - self.location) / self._scale.clamp(min=least)


class Normal(LocationScale):
    """The scale is the standard deviation, σ."""

    family = Family("gaussian")

    @property
    def variance(self) -> Tensor:
        return self._scale.square()

    def log_density(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardised(value).square() - self.log_scale - math.log(math.tau) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.ndtr(self._standardised(value))


class DoubleExponential(LocationScale):
    """The Laplace distribution. The scale is the mean absolute deviation, b."""

    family = Family("laplace")

    @property
    def variance(self) -> Tensor:
        return 2 * self._scale.square()

    def log_density(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - self.log_scale - math.log(2)

    def cdf(self, value: Tensor) -> Tensor:
        standardised = self._standardised(value)
        return 0.5 + (0.5 - 0.5 * torch.exp(-standardised.abs())).copysign(standardised)


@dataclass(frozen=True)
class StudentT(LocationScale):
    dof: Tensor
    """The degrees of freedom. Only above 2 is there a variance."""

    @property
    def family(self) -> Family:
        return Family("student_t", dof=self.dof)

    @property
    def variance(self) -> Tensor:
        return self._scale.square() * self.dof / (self.dof - 2)

    def log_density(self, value: Tensor) -> Tensor:
        tail = (self.dof + 1) / 2 * (self._standardised(value).square() / self.dof).log1p()
        return student.log_peak(self.dof) - tail - self.log_scale

    def cdf(self, value: Tensor) -> Tensor:
        return student.cdf(self._standardised(value), self.dof)


@dataclass(frozen=True)
class Exponentiated(DepthDistribution):
    """The distribution of depth in metres, when that of its logarithm is `base`."""

    base: DepthDistribution

    def __post_init__(self) -> None:
        if (of_logarithm := self.base.epistemic) is not None:
            object.__setattr__(self, "epistemic", self.prediction.square() * of_logarithm)

    @property
    def family(self) -> Family:
        return replace(self.base.family, logarithmic=True)

    @cached_property
    def prediction(self) -> Tensor:
        """The median."""
        return self.base.prediction.exp()

    @property
    def variance(self) -> Tensor:
        """By the delta method: a log-Laplace's exact variance is infinite from b = 0.5 on."""
        return self.prediction.square() * self.base.variance

    def log_density(self, value: Tensor) -> Tensor:
        log_value = value.log()
        return self.base.log_density(log_value) - log_value  # the Jacobian of the logarithm

    def cdf(self, value: Tensor) -> Tensor:
        return self.base.cdf(value.log())


def base_distribution(sample: DepthDistribution) -> LocationScale:
    """That of log depth, if that is what the sample models."""
    base = sample.base if isinstance(sample, Exponentiated) else sample
    assert isinstance(base, LocationScale)
    return base


def with_moments(
    family: Family, mean: Tensor, variance: Tensor, epistemic: Tensor | None = None
) -> DepthDistribution:
    """The member of a family. If that is logarithmic, these are the moments of log depth."""
    found: DepthDistribution
    if family.dof is not None:
        log_scale = (variance * (1 - 2 / family.dof)).log() / 2
        found = StudentT(mean, log_scale, family.dof, epistemic=epistemic)
    elif family.shape == "laplace":
        found = DoubleExponential(mean, (variance / 2).log() / 2, epistemic=epistemic)
    else:
        found = Normal(mean, variance.log() / 2, epistemic=epistemic)
    return Exponentiated(found) if family.logarithmic else found
