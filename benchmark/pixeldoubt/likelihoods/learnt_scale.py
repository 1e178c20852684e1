"""Heteroscedastic likelihoods of depth, in which the head predicts a scale for each pixel."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Noise
from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood, is_at_bound
from pixeldoubt.likelihoods.distributions import DoubleExponential, LocationScale, Normal


class LearntScale(DepthLikelihood):
    """The base of the Gaussian and Laplace likelihoods, whose scale s differs between pixels.

        loss = stopgrad(s^(βp)) · (|(y − μ)/s|^p / p + log s)

    The exponent p is 2 for a Gaussian and 1 for a Laplace distribution. The channels are the
    location μ and, unless there is a floor, log s^p.

    Args:
        beta: β, the power of the weight on each pixel's loss (Seitzer et al. 2022). 0 gives the
            plain likelihood. At 1, the scale no longer affects the location's gradient.
        floor: If set, the standard deviation is floor + softplus(channel 1), in the location's
            units.
        learn_floor: Train the floor too, starting from `floor`. Its logarithm is then a parameter
            of this module, so give that to the optimiser as well.
    """

    channels = 2
    distribution_type: ClassVar[type[LocationScale]]
    sigma_per_scale: ClassVar[float]
    """The standard deviation of the distribution at a scale of 1."""
    exponent: ClassVar[int]
    """p in the loss."""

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
        self.beta = beta
        self._fixed_floor = floor
        self.log_floor = nn.Parameter(torch.tensor(floor).log()) if learn_floor else None

    @property
    def floor(self) -> Tensor | float | None:
        """The least standard deviation, which is a tensor if it is learnt. None if it has none."""
        if self.log_floor is None:
            return self._fixed_floor
        return bounded(self.log_floor, *LOG_SCALE_BOUNDS).exp()

    @override
    @torch.no_grad()
    def noise(self, output: Tensor, size: Size) -> Noise:
        log_scale = self._log_scale(self._resampled(output, size))
        sigma = log_scale.exp() * self.sigma_per_scale
        floor = self.floor
        if floor is None:
            return Noise(sigma, is_at_bound(log_scale))
        log_scale_at_floor = torch.as_tensor(floor / self.sigma_per_scale).log()
        return Noise(sigma, is_at_bound(log_scale, lower_bound=log_scale_at_floor))

    def _log_scale(self, output: Tensor) -> Tensor:
        """Return the (B, H, W) log scale that channel 1 stands for, within its bounds."""
        low, high = LOG_SCALE_BOUNDS
        floor = self.floor
        if floor is None:
            return bounded(output[:, 1] / self.exponent, low, high)
        # softplus(x) is about exp(x) for a very negative x, and about x for a large one.
        sigma = floor + F.softplus(bounded(output[:, 1], low, math.exp(high)))
        return (sigma / self.sigma_per_scale).log()

    @override
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        log_scale = self._log_scale(output)
        standardised = residual * torch.exp(-log_scale)
        loss = standardised.abs().pow(self.exponent) / self.exponent + log_scale
        if self.beta == 0:
            return loss
        weight = torch.exp(self.beta * self.exponent * log_scale.detach())
        return loss * weight

    @override
    def _of_modelled(self, output: Tensor) -> LocationScale:
        return self.distribution_type(output[:, 0], self._log_scale(output))


class BetaNLL(LearntScale):
    """The Gaussian likelihood, weighted by a power of the variance (Seitzer et al. 2022).

        loss = stopgrad(σ^(2β)) · ((y − μ)² / 2σ² + log σ)

    The channels are the mean μ and log σ². `LearntScale` explains the arguments.
    """

    shape = "gaussian"
    distribution_type = Normal
    sigma_per_scale = 1.0
    exponent = 2

    def __init__(
        self,
        beta: float = 0.5,
        floor: float | None = None,
        log_depth: bool = False,
        learn_floor: bool = False,
    ) -> None:
        super().__init__(beta=beta, floor=floor, log_depth=log_depth, learn_floor=learn_floor)


class Gaussian(BetaNLL):
    """The Gaussian likelihood of Kendall and Gal (2017), section 3.2.

        loss = ½·exp(−s)·(y − μ)² + ½·s

    The channels are the mean μ and s = log σ². `LearntScale` explains the arguments.
    """

    def __init__(
        self, floor: float | None = None, log_depth: bool = False, learn_floor: bool = False
    ) -> None:
        super().__init__(beta=0.0, floor=floor, log_depth=log_depth, learn_floor=learn_floor)


class Laplace(LearntScale):
    """The Laplace likelihood, which may be weighted by a power of its scale b.

        loss = stopgrad(b^β) · (|y − μ|/b + log b)

    The channels are the median μ and log b. `LearntScale` explains the arguments.
    """

    shape = "laplace"
    distribution_type = DoubleExponential
    sigma_per_scale = math.sqrt(2)
    exponent = 1
