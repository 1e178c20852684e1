"""Faithful heteroscedastic regression (Stirn et al. 2023)."""

import math

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import Size, resample
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS
from pixeldoubt.likelihoods.learnt_scale import Gaussian

_MIN_SIGMA = math.exp(LOG_SCALE_BOUNDS[0])


class Faithful(Gaussian):
    """A Gaussian whose variance is learnt without changing how its mean is learnt.

        loss = ½(y − μ)² + ½·exp(−s)·(y − stopgrad(μ))² + ½·s

    The channels are the mean μ and the log variance s. The mean learns exactly as under squared
    error, provided that s is computed from detached features, and that the gradients of the two
    parts are clipped separately.
    """

    detached_channels = 1

    @torch.no_grad()
    def initial_output(self, targets: Tensor) -> Tensor:
        """Return an output whose σ is the root mean squared error of its mean.

        The noise head cannot train the features below it, so σ cannot move far from its start.
        """
        output = super().initial_output(targets)
        rmse = (self._modelled(targets) - output[0]).square().mean().sqrt()
        floor = self.floor
        if floor is None:
            output[1] = 2 * rmse.clamp(min=_MIN_SIGMA).log()
        else:
            output[1] = _inverse_softplus((rmse - floor).clamp(min=_MIN_SIGMA))
        return output

    @override
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        return self._mean_loss(residual) + super()._loss(residual.detach(), output)

    @override
    def _resampled(self, output: Tensor, size: Size) -> Tensor:
        # One channel at a time, as under squared error. torch rounds differently when it resamples
        # two channels together, and training would magnify the difference.
        channels = [resample(channel, size) for channel in output.split(1, dim=1)]
        return torch.cat(channels, dim=1)


def _inverse_softplus(values: Tensor) -> Tensor:
    return values + (-torch.expm1(-values)).log()
