"""Deep evidential regression: Amini et al. (2020)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Noise
from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood, is_at_bound
from pixeldoubt.likelihoods.distributions import StudentT

_RAW_EVIDENCE = math.log(1e-3), 1e4
"""Both variances divide by α − 1, and their split hangs on ν. Nearer to 0, float32 loses them."""
_RAW_BETA = 2 * LOG_SCALE_BOUNDS[0], math.exp(2 * LOG_SCALE_BOUNDS[1])


class Evidential(DepthLikelihood):
    """A normal-inverse-gamma prior on a Gaussian's mean and variance, so one pass gives both kinds.

    The channels are the location and, through a softplus, ν, α − 1 and β. Of the variance,
    β/(α − 1) is aleatoric and β/(ν(α − 1)) epistemic.

    Args:
        evidence_penalty: λ, the weight of |residual|·(2ν + α) beside Student's likelihood.
    """

    channels = 4
    shape = "student_t"
    has_epistemic = True

    def __init__(self, evidence_penalty: float = 0.01, log_depth: bool = False) -> None:
        super().__init__(log_depth)
        require(
            0 <= evidence_penalty < math.inf,
            f"likelihood.evidence_penalty must be 0 or more, not {evidence_penalty}.",
        )
        self.evidence_penalty = evidence_penalty

    def noise(self, output: Tensor, size: Size) -> Noise:
        _, alpha, beta = _prior(self._resampled(output, size))
        return Noise((beta / (alpha - 1)).sqrt(), is_at_bound(beta.log() / 2))

    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        nu, alpha, beta = _prior(output)
        errors = StudentT(torch.zeros_like(residual), _log_scale(nu, alpha, beta), 2 * alpha)
        penalty = residual.abs() * (2 * nu + alpha)
        return self.evidence_penalty * penalty - errors.log_density(residual)

    def _of_modelled(self, output: Tensor) -> StudentT:
        nu, alpha, beta = _prior(output)
        epistemic = beta / (nu * (alpha - 1))
        return StudentT(output[:, 0], _log_scale(nu, alpha, beta), 2 * alpha, epistemic=epistemic)


def _prior(output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    nu, excess = F.softplus(bounded(output[:, 1:3], *_RAW_EVIDENCE)).unbind(1)
    return nu, 1 + excess, F.softplus(bounded(output[:, 3], *_RAW_BETA))


def _log_scale(nu: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return (beta * (1 + nu) / (nu * alpha)).log() / 2
