"""Faithful heteroscedastic regression: Stirn et al. (2023)."""

import math

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS
from pixeldoubt.likelihoods.learnt_scale import Gaussian


class Faithful(Gaussian):
    """½(y − μ)², plus the Gaussian loss at a detached μ. Channel 1 is the log variance.

    The mean learns exactly as under squared error, provided that channel 1 is computed from
    detached features, and that the gradients of the two parts are clipped apart.
    """

    detached_channels = 1

    @torch.no_grad()
    def initial_output(self, targets: Tensor) -> Tensor:
        """σ starts at the error of the first mean. With no trunk to help, it cannot travel far."""
        output, least = super().initial_output(targets), math.exp(LOG_SCALE_BOUNDS[0])
        error = (self._modelled(targets) - output[0]).square().mean().sqrt()
        if (floor := self.floor) is None:
            output[1] = 2 * error.clamp(min=least).log()
        else:
            excess = (error - floor).clamp(min=least)
            output[1] = excess + (-torch.expm1(-excess)).log()  # the inverse of softplus
        return output

    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        return self._mean_loss(residual) + super()._loss(residual.detach(), output)

    def _resampled(self, output: Tensor, size: Size) -> Tensor:
        # Apart, since torch rounds one channel and two differently, and training magnifies that.
        return torch.cat([resample(channel, size) for channel in output.split(1, dim=1)], dim=1)
