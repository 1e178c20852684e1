"""The baselines of depth, which predict a location and have no noise head."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood
from pixeldoubt.likelihoods.distributions import DoubleExponential, LocationScale, Normal


class ConstantScale(DepthLikelihood):
    """A likelihood of depth with one scale for all pixels, which is fitted on held-out data.

    The only channel is the location, μ. The scale plays no part in the loss.
    """

    channels = 1
    distribution_type: ClassVar[type[LocationScale]]
    scale: Tensor

    def __init__(self, log_depth: bool = False) -> None:
        super().__init__(log_depth)
        self.register_buffer("scale", torch.ones(()))

    def fit_scale(self, mean_loss: float) -> None:
        """Set the maximum-likelihood scale, given the mean loss on held-out data."""
        self.scale.fill_(self._best_scale(mean_loss))

    @abstractmethod
    def _best_scale(self, mean_loss: float) -> float:
        """Return the maximum-likelihood scale of residuals that have this mean loss."""

    @override
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        return self._mean_loss(residual)

    @override
    def _of_modelled(self, output: Tensor) -> LocationScale:
        location = output[:, 0]
        log_scale = self.scale.log().clamp(*LOG_SCALE_BOUNDS)
        return self.distribution_type(location, log_scale.to(output).expand_as(location))


class SquaredError(ConstantScale):
    """Squared error, read as a Gaussian with one σ for all pixels.

        loss = ½(y − μ)²

    The only channel is the mean, μ. σ is the root mean squared error on held-out data.
    """

    shape = "gaussian"
    distribution_type = Normal

    @override
    def _best_scale(self, mean_loss: float) -> float:
        return math.sqrt(2 * mean_loss)


class AbsoluteError(ConstantScale):
    """Absolute error, read as a Laplace distribution with one scale b for all pixels.

        loss = |y − μ|

    The only channel is the median, μ. b is the mean absolute error on held-out data.
    """

    shape = "laplace"
    distribution_type = DoubleExponential

    @override
    def _best_scale(self, mean_loss: float) -> float:
        return mean_loss
