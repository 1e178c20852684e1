"""Deep evidential regression (Amini et al. 2020)."""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Noise
from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood, is_at_bound
from pixeldoubt.likelihoods.distributions import StudentT

_RAW_EVIDENCE_BOUNDS = (math.log(1e-3), 1e4)
"""The bounds of ν and α − 1 before their softplus.

Both variances divide by α − 1, and their split depends on ν. Nearer to 0, float32 loses them.
"""
_RAW_BETA_BOUNDS = (2 * LOG_SCALE_BOUNDS[0], math.exp(2 * LOG_SCALE_BOUNDS[1]))
"""The bounds of β before its softplus, which keep β within those of a squared scale."""


class Evidential(DepthLikelihood):
    """A normal-inverse-gamma prior on a Gaussian's mean and variance.

        loss = −log St(y; location μ, scale² β(1 + ν)/(να), 2α degrees of freedom)
               + λ·|y − μ|·(2ν + α)

    St is the density of Student's t. The channels are μ and, through a softplus, ν, α − 1 and β.
    One pass gives both variances: β/(α − 1) is aleatoric, and β/(ν(α − 1)) is epistemic.

    Args:
        evidence_penalty: λ, the cost of evidence where the prediction is wrong.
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

    @override
    def noise(self, output: Tensor, size: Size) -> Noise:
        prior = _Prior.from_output(self._resampled(output, size))
        aleatoric = prior.beta / (prior.alpha - 1)
        return Noise(sigma=aleatoric.sqrt(), at_bound=is_at_bound(prior.beta.log() / 2))

    @override
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        prior = _Prior.from_output(output)
        centred = StudentT(torch.zeros_like(residual), prior.log_scale(), dof=2 * prior.alpha)
        penalty = residual.abs() * (2 * prior.nu + prior.alpha)
        return self.evidence_penalty * penalty - centred.log_density(residual)

    @override
    def _of_modelled(self, output: Tensor) -> StudentT:
        prior = _Prior.from_output(output)
        epistemic = prior.beta / (prior.nu * (prior.alpha - 1))
        return StudentT(output[:, 0], prior.log_scale(), dof=2 * prior.alpha, epistemic=epistemic)


class _Prior(NamedTuple):
    """The (B, H, W) parameters of the normal-inverse-gamma prior, other than its location."""

    nu: Tensor
    alpha: Tensor
    beta: Tensor

    @classmethod
    def from_output(cls, output: Tensor) -> Self:
        """Return the prior that channels 1 to 3 of a head's output stand for."""
        evidence = F.softplus(bounded(output[:, 1:3], *_RAW_EVIDENCE_BOUNDS))
        nu, alpha_minus_one = evidence.unbind(1)
        alpha = 1 + alpha_minus_one
        beta = F.softplus(bounded(output[:, 3], *_RAW_BETA_BOUNDS))
        return cls(nu, alpha, beta)

    def log_scale(self) -> Tensor:
        """Return the log scale of the Student's t that the prior predicts for the target."""
        return (self.beta * (1 + self.nu) / (self.nu * self.alpha)).log() / 2
