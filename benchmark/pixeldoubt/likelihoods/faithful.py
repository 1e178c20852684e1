"""Faithful heteroscedastic regression: Stirn et al. (2023)."""

import torch
from torch import Tensor

from pixeldoubt.likelihoods.learnt_scale import Gaussian
from pixeldoubt.resampling import Size, resample


class Faithful(Gaussian):
    """½(y − μ)², plus the Gaussian loss at a detached μ. Channel 1 is the log variance.

    The mean learns exactly as under squared error, provided that channel 1 is computed from
    detached features, and that the gradients of the two parts are clipped apart.
    """

    detached_channels = 1

    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        return self._mean_loss(residual) + super()._loss(residual.detach(), output)

    def _resampled(self, output: Tensor, size: Size) -> Tensor:
        # Apart, since torch rounds one channel and two differently, and training magnifies that.
        return torch.cat([resample(channel, size) for channel in output.split(1, dim=1)], dim=1)
