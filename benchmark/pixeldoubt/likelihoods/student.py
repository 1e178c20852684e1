"""Student's t distribution, from 2 degrees of freedom up. It stays on the maps' device."""

import math

import torch
from numpy.polynomial import Chebyshev, chebyshev, legendre
from scipy.special import stdtrit
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float

_LARGE, _WIDEST, _NODES = 20, 8, 32


def log_peak(dof: Tensor) -> Tensor:
    """The log density at 0. Two large log-gammas would nearly cancel, so there a series serves."""
    half = to_widest_float(dof) / 2
    exact = (half + 0.5).lgamma() - half.lgamma() - half.log() / 2
    series = -1 / (8 * half) + 1 / (192 * half**3) - 1 / (640 * half**5)
    return (exact.where(half < _LARGE, series) - math.log(math.tau) / 2).to(dof.dtype)


def cdf(values: Tensor, dof: Tensor) -> Tensor:
    """With t = √ν tan θ the density goes as cos(θ)^(ν − 1), which Gauss–Legendre integrates."""
    widest = _WIDEST * (dof - 1).rsqrt()  # beyond it there is no more mass
    angle = (values * dof.rsqrt()).atan().clamp(-widest, widest)
    total, power = torch.zeros_like(angle), (dof - 1) / 2
    for node, weight in zip(*(x.tolist() for x in legendre.leggauss(_NODES)), strict=True):
        tangent = (angle * ((node + 1) / 2)).tan_()
        total.add_(tangent.square_().log1p_().mul_(-power).exp_(), alpha=weight / 2)
    return (0.5 + total * angle * dof.sqrt() * log_peak(dof).exp()).clamp(0, 1)


def quantile(probability: float, dof: Tensor) -> Tensor:
    """It is smooth in 1/dof, so scipy's slow search is needed at 17 points, and not at each pixel.

    For probabilities up to 0.9995, ten digits are right.
    """
    curve = Chebyshev.interpolate(lambda inverse: stdtrit(1 / inverse, probability), 16, (0, 0.5))
    place = 4 / to_widest_float(dof) - 1
    found = torch.zeros_like(place)
    for coefficient in reversed(chebyshev.cheb2poly(curve.coef).tolist()):
        found = found * place + coefficient
    return found.to(dof.dtype)
