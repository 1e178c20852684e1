"""Likelihoods of depth. Channel 0 is always the location: depth in metres, or its logarithm."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Likelihood, Noise
from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.distributions import (
    DepthDistribution,
    DoubleExponential,
    Exponentiated,
    LocationScale,
    Normal,
)
from pixeldoubt.resampling import Size, resample, size_of
from pixeldoubt.targets import has_depth

LOG_SCALE_BOUNDS = (math.log(1e-4), math.log(1e4))
"""A scale stays between 0.1 mm and 10 km, so that no loss or gradient overflows."""
_NEAR_BOUND = math.log(1.02)


class DepthLikelihood(Likelihood[DepthDistribution]):
    """With `log_depth`, the location, the scale and the loss are all those of log depth."""

    task = "depth"
    valid = staticmethod(has_depth)
    family: ClassVar[type[LocationScale]]

    def __init__(self, log_depth: bool = False) -> None:
        super().__init__()
        self.log_depth = log_depth

    @abstractmethod
    def _log_scale(self, output: Tensor) -> Tensor:
        """The (B, H, W) logarithm of the family's scale."""

    @abstractmethod
    def _loss(self, residual: Tensor, log_scale: Tensor) -> Tensor: ...

    def initial_output(self, targets: Tensor) -> Tensor:
        output = super().initial_output(targets)
        output[0] = self._modelled(targets).median()
        return output

    def _modelled(self, depth: Tensor) -> Tensor:
        return depth.log() if self.log_depth else depth

    def _pixel_losses(self, output: Tensor, target: Tensor) -> Tensor:
        output = resample(output, size_of(target))
        residual = self._modelled(target.to(output.dtype)) - output[:, 0]
        return self._loss(residual, self._log_scale(output))

    def _distribution(self, output: Tensor, size: Size) -> DepthDistribution:
        output = resample(output.contiguous(), size)
        distribution = self.family(output[:, 0], self._log_scale(output))
        return Exponentiated(distribution) if self.log_depth else distribution


class LearntScale(DepthLikelihood):
    """Channel 1 gives each pixel its own scale.

    Args:
        beta: Weights each pixel's loss by a power of its detached scale (Seitzer et al. 2022).
            0 is the plain likelihood; at 1 the scale no longer affects the location's gradient.
        floor: If set, the standard deviation is floor + softplus(channel 1), in the location's
            units.
    """

    channels = 2
    sigma_per_scale: ClassVar[float]
    exponent: ClassVar[int]
    """The power of the scale that divides the residual term. Channel 1 is the log of that power."""

    def __init__(
        self, beta: float = 0.0, floor: float | None = None, log_depth: bool = False
    ) -> None:
        super().__init__(log_depth)
        require(0 <= beta <= 1, f"likelihood.beta must be between 0 and 1, not {beta}.")
        require(floor is None or floor > 0, f"likelihood.floor must be positive, not {floor}.")
        self.beta = beta
        self.floor = floor

    def noise(self, output: Tensor, size: Size) -> Noise:
        log_scale = self._log_scale(resample(output, size))
        low, high = LOG_SCALE_BOUNDS
        if self.floor is not None:
            low = math.log(self.floor / self.sigma_per_scale)
        at_bound = (log_scale < low + _NEAR_BOUND) | (log_scale > high - _NEAR_BOUND)
        return Noise(log_scale.exp() * self.sigma_per_scale, at_bound)

    def _log_scale(self, output: Tensor) -> Tensor:
        low, high = LOG_SCALE_BOUNDS
        if self.floor is None:
            return bounded(output[:, 1] / self.exponent, low, high)
        sigma = self.floor + F.softplus(bounded(output[:, 1], low, math.exp(high)))
        return (sigma / self.sigma_per_scale).log()

    def _loss(self, residual: Tensor, log_scale: Tensor) -> Tensor:
        standardised = residual * torch.exp(-log_scale)
        loss = standardised.abs().pow(self.exponent) / self.exponent + log_scale
        if self.beta:
            loss = loss * torch.exp(self.beta * self.exponent * log_scale.detach())
        return loss


class BetaNLL(LearntScale):
    """stopgrad(σ^2β) times the Gaussian loss. Channel 1 is the log variance."""

    family = Normal
    sigma_per_scale = 1.0
    exponent = 2

    def __init__(
        self, beta: float = 0.5, floor: float | None = None, log_depth: bool = False
    ) -> None:
        super().__init__(beta, floor, log_depth)


class Gaussian(BetaNLL):
    """½·exp(−s)·(y − μ)² + ½·s: Kendall and Gal (2017), section 3.2. Channel 1 is s = log σ²."""

    def __init__(self, floor: float | None = None, log_depth: bool = False) -> None:
        super().__init__(0.0, floor, log_depth)


class Laplace(LearntScale):
    """stopgrad(b^β) times |y − μ|/b + log b. Channel 1 is log b."""

    family = DoubleExponential
    sigma_per_scale = math.sqrt(2)
    exponent = 1


class ConstantScale(DepthLikelihood):
    """A baseline with no noise head. One scale, fitted on held-out data, serves every pixel."""

    channels = 1
    scale: Tensor

    def __init__(self, log_depth: bool = False) -> None:
        super().__init__(log_depth)
        self.register_buffer("scale", torch.ones(()))

    def fit_scale(self, mean_loss: float) -> None:
        """Set the scale of greatest likelihood, given the mean loss on held-out data."""
        self.scale.fill_(self._best_scale(mean_loss))

    @abstractmethod
    def _best_scale(self, mean_loss: float) -> float: ...

    def _log_scale(self, output: Tensor) -> Tensor:
        return self.scale.log().clamp(*LOG_SCALE_BOUNDS).to(output).expand_as(output[:, 0])


class SquaredError(ConstantScale):
    """½(y − μ)²."""

    family = Normal

    def _loss(self, residual: Tensor, log_scale: Tensor) -> Tensor:
        return 0.5 * residual.square()

    def _best_scale(self, mean_loss: float) -> float:
        return math.sqrt(2 * mean_loss)


class AbsoluteError(ConstantScale):
    """|y − μ|."""

    family = DoubleExponential

    def _loss(self, residual: Tensor, log_scale: Tensor) -> Tensor:
        return residual.abs()

    def _best_scale(self, mean_loss: float) -> float:
        return mean_loss
