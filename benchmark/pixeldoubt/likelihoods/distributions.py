"""What one weight sample says about each pixel."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ClassDistribution:
    probabilities: Tensor
    """(B, C, H, W), with any noise on the logits integrated out."""
    logits: Tensor | None = None
    """(B, C, h, w), at the head's resolution and without noise."""
    logit_sigma: Tensor | None = None
    """(B, C, h, w), the learnt standard deviation of the logits."""


class DepthDistribution(ABC):
    """A distribution over a real number for each pixel. Every tensor is (B, H, W)."""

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

    def _standardised(self, value: Tensor) -> Tensor:
        return (value - self.location) * torch.exp(-self.log_scale)


class Normal(LocationScale):
    """The scale is the standard deviation, σ."""

    @property
    def variance(self) -> Tensor:
        return torch.exp(2 * self.log_scale)

    def log_density(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardised(value).square() - self.log_scale - math.log(math.tau) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.ndtr(self._standardised(value))


class DoubleExponential(LocationScale):
    """The Laplace distribution. The scale is the mean absolute deviation, b."""

    @property
    def variance(self) -> Tensor:
        return 2 * torch.exp(2 * self.log_scale)

    def log_density(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - self.log_scale - math.log(2)

    def cdf(self, value: Tensor) -> Tensor:
        standardised = self._standardised(value)
        return 0.5 + (0.5 - 0.5 * torch.exp(-standardised.abs())).copysign(standardised)


@dataclass(frozen=True)
class Exponentiated(DepthDistribution):
    """The distribution of depth in metres, when that of its logarithm is `base`."""

    base: DepthDistribution

    @property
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
