"""Likelihoods of depth in which each pixel has a scale of its own."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Noise
from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood, is_at_bound
from pixeldoubt.likelihoods.distributions import DoubleExponential, LocationScale, Normal


class LearntScale(DepthLikelihood):
    """Channel 1 gives the scale.

    Args:
        beta: Weights each pixel's loss by a power of its detached scale (Seitzer et al. 2022).
            0 is the plain likelihood; at 1 the scale no longer affects the location's gradient.
        floor: If set, the standard deviation is floor + softplus(channel 1), in the location's
            units.
        learn_floor: The floor only starts there. Its logarithm is a parameter of this module, so
            give it to the optimiser too.
    """

    channels = 2
    kind: ClassVar[type[LocationScale]]
    sigma_per_scale: ClassVar[float]
    exponent: ClassVar[int]
    """The power of the scale that divides the residual term. Channel 1 is the log of that power."""

    def __init__(
        self,
        beta: float = 0.0,
        floor: float | None = None,
        log_depth: bool = False,
        learn_floor: bool = False,
    ) -> None:
        super().__init__(log_depth)
        require(0 <= beta <= 1, f"likelihood.beta must be between 0 and 1, not {beta}.")
        require(
            floor is None or 0 < floor < math.inf,
            f"likelihood.floor must be positive, not {floor}.",
        )
        require(
            floor is not None or not learn_floor,
            "likelihood.learn_floor needs a value to start from. Set likelihood.floor.",
        )
        self.beta, self._fixed_floor = beta, floor
        self.log_floor = nn.Parameter(torch.tensor(floor).log()) if learn_floor else None

    @property
    def floor(self) -> Tensor | float | None:
        if self.log_floor is None:
            return self._fixed_floor
        return bounded(self.log_floor, *LOG_SCALE_BOUNDS).exp()

    @torch.no_grad()
    def noise(self, output: Tensor, size: Size) -> Noise:
        log_scale = self._log_scale(self._resampled(output, size))
        sigma = log_scale.exp() * self.sigma_per_scale
        if (floor := self.floor) is None:
            return Noise(sigma, is_at_bound(log_scale))
        least = torch.as_tensor(floor / self.sigma_per_scale).log()
        return Noise(sigma, is_at_bound(log_scale, least))

    def _log_scale(self, output: Tensor) -> Tensor:
        low, high = LOG_SCALE_BOUNDS
        if (floor := self.floor) is None:
            return bounded(output[:, 1] / self.exponent, low, high)
        sigma = floor + F.softplus(bounded(output[:, 1], low, math.exp(high)))
        return (sigma / self.sigma_per_scale).log()

    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        log_scale = self._log_scale(output)
        standardised = residual * torch.exp(-log_scale)
        loss = standardised.abs().pow(self.exponent) / self.exponent + log_scale
        if self.beta:
            loss = loss * torch.exp(self.beta * self.exponent * log_scale.detach())
        return loss

    def _of_modelled(self, output: Tensor) -> LocationScale:
        return self.kind(output[:, 0], self._log_scale(output))


class BetaNLL(LearntScale):
    """stopgrad(σ^2β) times the Gaussian loss. Channel 1 is the log variance."""

    shape, kind = "gaussian", Normal
    sigma_per_scale = 1.0
    exponent = 2

    def __init__(
        self,
        beta: float = 0.5,
        floor: float | None = None,
        log_depth: bool = False,
        learn_floor: bool = False,
    ) -> None:
        super().__init__(beta, floor, log_depth, learn_floor)


class Gaussian(BetaNLL):
    """½·exp(−s)·(y − μ)² + ½·s: Kendall and Gal (2017), section 3.2. Channel 1 is s = log σ²."""

    def __init__(
        self, floor: float | None = None, log_depth: bool = False, learn_floor: bool = False
    ) -> None:
        super().__init__(0.0, floor, log_depth, learn_floor)


class Laplace(LearntScale):
    """stopgrad(b^β) times |y − μ|/b + log b. Channel 1 is log b."""

    shape, kind = "laplace", DoubleExponential
    sigma_per_scale = math.sqrt(2)
    exponent = 1
