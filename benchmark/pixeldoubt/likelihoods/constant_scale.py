"""The baselines of depth, which have no noise head."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood
from pixeldoubt.likelihoods.distributions import DoubleExponential, LocationScale, Normal


class ConstantScale(DepthLikelihood):
    """One scale, fitted on held-out data, serves every pixel."""

    channels = 1
    kind: ClassVar[type[LocationScale]]
    scale: Tensor

    def __init__(self, log_depth: bool = False) -> None:
        super().__init__(log_depth)
        self.register_buffer("scale", torch.ones(()))

    def fit_scale(self, mean_loss: float) -> None:
        """Set the scale of greatest likelihood, given the mean loss on held-out data."""
        self.scale.fill_(self._best_scale(mean_loss))

    @abstractmethod
    def _best_scale(self, mean_loss: float) -> float: ...

    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        return self._mean_loss(residual)

    def _of_modelled(self, output: Tensor) -> LocationScale:
        location, log_scale = output[:, 0], self.scale.log().clamp(*LOG_SCALE_BOUNDS)
        return self.kind(location, log_scale.to(output).expand_as(location))


class SquaredError(ConstantScale):
    """½(y − μ)²."""

    shape, kind = "gaussian", Normal

    def _best_scale(self, mean_loss: float) -> float:
        return math.sqrt(2 * mean_loss)


class AbsoluteError(ConstantScale):
    """|y − μ|."""

    shape, kind = "laplace", DoubleExponential

    def _best_scale(self, mean_loss: float) -> float:
        return mean_loss
