"""The base class of the likelihoods of depth, and the bounds of their scales."""

import math
from abc import abstractmethod
from typing import ClassVar

from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.common.targets import has_depth
from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.distributions import DepthDistribution, Exponentiated, LocationScale
from pixeldoubt.likelihoods.families import Family

LOG_SCALE_BOUNDS = (math.log(1e-4), math.log(1e4))
"""A scale stays between 0.1 mm and 10 km, so that no loss or gradient overflows."""
_LOG_BOUND_MARGIN = math.log(1.02)


class DepthLikelihood(Likelihood[DepthDistribution]):
    """A likelihood of depth, whose channel 0 is the location, μ.

    This class deals with holes, with a head that is coarser than the target, and with `log_depth`.
    A subclass gives `_loss` and `_of_modelled`. Both get the head's output at the size of the
    target, (B, channels, H, W).

    Args:
        log_depth: Model the logarithm of depth. The target y of the loss, the location and all
            other channels are then in log depth, and not in metres.
    """

    task = "depth"
    valid = staticmethod(has_depth)
    shape: ClassVar[str]
    """The shape of its distribution: `gaussian`, `laplace` or `student_t`."""

    def __init__(self, log_depth: bool = False) -> None:
        super().__init__()
        self.log_depth = log_depth

    @property
    @override
    def family(self) -> str:
        return Family(self.shape, self.log_depth).name

    def initial_output(self, targets: Tensor) -> Tensor:
        """Return an output whose location is the median target, and whose other channels are 0."""
        output = super().initial_output(targets)
        output[0] = self._modelled(targets).median()
        return output

    @abstractmethod
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        """Return the (B, H, W) losses, given the residual y − μ, which is 0 in a hole."""

    @abstractmethod
    def _of_modelled(self, output: Tensor) -> LocationScale:
        """Return the distribution of what is modelled: depth or, with `log_depth`, log depth."""

    def _mean_loss(self, residual: Tensor) -> Tensor:
        """Return the loss of the location alone: |y − μ| for a Laplace shape, or else ½(y − μ)²."""
        if self.shape == "laplace":
            return residual.abs()
        return 0.5 * residual.square()

    def _modelled(self, depth: Tensor) -> Tensor:
        """Return depth in the units that are modelled: metres, or their logarithm."""
        return depth.log() if self.log_depth else depth

    def _resampled(self, output: Tensor, size: Size) -> Tensor:
        """Return the head's raw output at another size."""
        return resample(output, size)

    @override
    def _pixel_losses(
        self, output: Tensor, target: Tensor, valid: Tensor, mean_only: bool
    ) -> Tensor:
        output = self._resampled(output, size_of(target))
        residual = self._modelled(target.to(output.dtype)) - output[:, 0]
        residual = residual.masked_fill(~valid, 0)
        if mean_only:
            return self._mean_loss(residual)
        return self._loss(residual, output)

    @override
    def _distribution(self, output: Tensor, size: Size) -> DepthDistribution:
        distribution = self._of_modelled(self._resampled(output.contiguous(), size))
        return Exponentiated(distribution) if self.log_depth else distribution


def is_at_bound(log_scale: Tensor, lower_bound: Tensor | float = LOG_SCALE_BOUNDS[0]) -> Tensor:
    """Return where a scale is within 2% of a bound. `lower_bound` is a logarithm too."""
    upper_bound = LOG_SCALE_BOUNDS[1]
    is_at_lower = log_scale < lower_bound + _LOG_BOUND_MARGIN
    is_at_upper = log_scale > upper_bound - _LOG_BOUND_MARGIN
    return is_at_lower | is_at_upper
