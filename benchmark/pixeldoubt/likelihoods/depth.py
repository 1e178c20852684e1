"""What the likelihoods of depth share."""

import math
from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.common.targets import has_depth
from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.distributions import DepthDistribution, Exponentiated, LocationScale
from pixeldoubt.likelihoods.families import Family

LOG_SCALE_BOUNDS = (math.log(1e-4), math.log(1e4))
"""A scale stays between 0.1 mm and 10 km, so that no loss or gradient overflows."""
_NEAR_BOUND = math.log(1.02)


class DepthLikelihood(Likelihood[DepthDistribution]):
    """Channel 0 is the location. With `log_depth`, it and all the rest are those of log depth.

    A subclass gets the head's output at the size of the target, (B, channels, H, W).
    """

    task = "depth"
    valid = staticmethod(has_depth)
    shape: ClassVar[str]
    """Of its distribution: one of `families.SHAPES`."""

    def __init__(self, log_depth: bool = False) -> None:
        super().__init__()
        self.log_depth = log_depth

    @property
    def family(self) -> str:
        return Family(self.shape, self.log_depth).name

    def initial_output(self, targets: Tensor) -> Tensor:
        output = super().initial_output(targets)
        output[0] = self._modelled(targets).median()
        return output

    @abstractmethod
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        """(B, H, W), given the target less the location. In a hole, that is 0."""

    @abstractmethod
    def _of_modelled(self, output: Tensor) -> LocationScale:
        """The distribution of depth, or with `log_depth` of its logarithm."""

    def _mean_loss(self, residual: Tensor) -> Tensor:
        """The baseline's loss, which knows of no scale."""
        return residual.abs() if self.shape == "laplace" else 0.5 * residual.square()

    def _modelled(self, depth: Tensor) -> Tensor:
        return depth.log() if self.log_depth else depth

    def _resampled(self, output: Tensor, size: Size) -> Tensor:
        return resample(output, size)

    def _pixel_losses(
        self, output: Tensor, target: Tensor, valid: Tensor, mean_only: bool
    ) -> Tensor:
        output = self._resampled(output, size_of(target))
        residual = (self._modelled(target.to(output.dtype)) - output[:, 0]).masked_fill(~valid, 0)
        return self._mean_loss(residual) if mean_only else self._loss(residual, output)

    def _distribution(self, output: Tensor, size: Size) -> DepthDistribution:
        distribution = self._of_modelled(self._resampled(output.contiguous(), size))
        return Exponentiated(distribution) if self.log_depth else distribution


def is_at_bound(log_scale: Tensor, least: Tensor | float = LOG_SCALE_BOUNDS[0]) -> Tensor:
    return (log_scale < least + _NEAR_BOUND) | (log_scale > LOG_SCALE_BOUNDS[1] - _NEAR_BOUND)
