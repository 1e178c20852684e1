"""The standard Student's t distribution, with degrees of freedom ν ≥ 2 that differ by pixel.

All the work on maps stays on their device.
"""

import math

import torch
from numpy.polynomial import Chebyshev, chebyshev, legendre
from scipy.special import stdtrit
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float

_SERIES_FROM_HALF_DOF = 20
_ANGLE_LIMIT_IN_SIGMAS = 8
"""The angle θ in `cdf` has a spread of about 1/√(ν − 1), and no mass beyond so many of those."""
_QUADRATURE_NODES = 32
_QUANTILE_POLYNOMIAL_DEGREE = 16


def log_peak(dof: Tensor) -> Tensor:
    """Return the log density at 0, which is log Γ((ν + 1)/2) − log Γ(ν/2) − ½·log(νπ).

    For a large ν the two log-gammas nearly cancel, so an asymptotic series takes their place.
    """
    half_dof = to_widest_float(dof) / 2
    exact = (half_dof + 0.5).lgamma() - half_dof.lgamma() - half_dof.log() / 2
    series = -1 / (8 * half_dof) + 1 / (192 * half_dof**3) - 1 / (640 * half_dof**5)
    relative_to_normal = exact.where(half_dof < _SERIES_FROM_HALF_DOF, series)
    return (relative_to_normal - math.log(math.tau) / 2).to(dof.dtype)


def cdf(values: Tensor, dof: Tensor) -> Tensor:
    """Return the probability of each value or less.

    With t = √ν·tan θ, the density of θ is √ν·peak·cos(θ)^(ν − 1), where `peak` is the density of t
    at 0. Gauss–Legendre quadrature integrates that from 0 to the value's angle.
    """
    max_angle = _ANGLE_LIMIT_IN_SIGMAS * (dof - 1).rsqrt()
    angle = (values * dof.rsqrt()).atan().clamp(-max_angle, max_angle)
    power = (dof - 1) / 2

    nodes, weights = legendre.leggauss(_QUADRATURE_NODES)  # for the interval from −1 to 1
    mean_integrand = torch.zeros_like(angle)
    for node, weight in zip(nodes.tolist(), weights.tolist(), strict=True):
        tangent = (angle * ((node + 1) / 2)).tan_()
        # cos(θ)^(ν − 1) = (1 + tan² θ)^−power
        integrand = tangent.square_().log1p_().mul_(-power).exp_()
        mean_integrand.add_(integrand, alpha=weight / 2)
    return (0.5 + mean_integrand * angle * dof.sqrt() * log_peak(dof).exp()).clamp(0, 1)


def quantile(probability: float, dof: Tensor) -> Tensor:
    """Return the quantile of one probability, for each of the degrees of freedom.

    The quantile is smooth in 1/ν, so a polynomial stands in for it. scipy's slow search is then
    needed at 17 points, and not at each pixel. Ten digits are right for probabilities up to 0.9995.
    """
    polynomial = Chebyshev.interpolate(
        lambda inverse_dof: stdtrit(1 / inverse_dof, probability),
        deg=_QUANTILE_POLYNOMIAL_DEGREE,
        domain=(0, 0.5),
    )
    coefficients = chebyshev.cheb2poly(polynomial.coef).tolist()
    position = 4 / to_widest_float(dof) - 1  # 1/ν, with its domain mapped to run from −1 to 1

    quantiles = torch.zeros_like(position)
    for coefficient in reversed(coefficients):  # Horner's rule
        quantiles = quantiles * position + coefficient
    return quantiles.to(dof.dtype)
