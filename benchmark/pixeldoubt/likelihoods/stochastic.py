"""Stochastic segmentation networks (Monteiro et al. 2020)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.common.targets import has_label
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Noise
from pixeldoubt.likelihoods.distributions import ClassDistribution
from pixeldoubt.likelihoods.noise_integral import softplus
from pixeldoubt.likelihoods.segmentation import (
    INITIAL_RAW_SIGMA,
    NO_SIGMA,
    SegmentationLikelihood,
    check_draws,
    softmax_losses,
)

_LEAST_PAIRS, _MOST_RANK = 32, 100


class CorrelatedLogitNoise(SegmentationLikelihood):
    """An image's logits are N(f, diag(σ²) + PPᵀ), so that a draw is a whole plausible mask.

    The channels are C logits, C raw values of σ, and then the `rank` columns of P, C for each.

    Args:
        draws: K, in the loss. They come in antithetic pairs.
    """

    nodes: Tensor
    """(draws, C + rank): the fixed draws over which each pixel's probabilities are averaged."""

    def __init__(self, classes: int, draws: int = 20, rank: int = 10) -> None:
        super().__init__(classes)
        check_draws(draws)
        require(
            1 <= rank <= _MOST_RANK, f"likelihood.rank must be from 1 to {_MOST_RANK}, not {rank}."
        )
        self.channels, self.draws, self.rank = (2 + rank) * classes, draws, rank
        self.register_buffer("nodes", _matched_draws(classes + rank))

    @property
    def family(self) -> str:
        return f"logit noise of rank {self.rank}"

    def initial_output(self, targets: Tensor) -> Tensor:
        output = super().initial_output(targets)
        output[self.classes : 2 * self.classes] = INITIAL_RAW_SIGMA
        return output

    def noise(self, output: Tensor, size: Size) -> Noise:
        sigma = resample(self._marginal_sigma(output).amax(1, keepdim=True), size)[:, 0]
        return Noise(sigma, at_bound=sigma < NO_SIGMA)

    def sample_logits(self, output: Tensor, count: int) -> Iterator[Tensor]:
        logits, (sigma, factors) = self._logits(output), self._spread(output)
        return (logits + _noise(sigma, factors, 1)[0] for _ in range(count))

    def _spread(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """σ, (B, C, h, w), and P, (B, rank, C, h, w)."""
        planes = output.unflatten(1, (-1, self.classes))
        return softplus(planes[:, 1].contiguous()), planes[:, 2:]

    def _marginal_sigma(self, output: Tensor) -> Tensor:
        sigma, factors = self._spread(output)
        return (sigma.square() + factors.square().sum(1)).sqrt()

    def _probabilities(self, output: Tensor) -> Tensor:
        logits, (sigma, factors) = self._logits(output), self._spread(output)
        total, columns = torch.zeros_like(logits), factors.flatten(2)
        for node in self.nodes.to(output):
            noise = (node[None, self.classes :] @ columns).view_as(logits)
            noise = noise.addcmul(sigma, node[: self.classes, None, None])
            total = total + (logits + noise).softmax(1) + (logits - noise).softmax(1)
        return total / (2 * len(self.nodes))

    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        output = output.contiguous()
        probabilities = resample(self._probabilities(output), size)
        return ClassDistribution(probabilities, self._logits(output), self._marginal_sigma(output))

    @torch.compiler.disable  # each image has another number of valid pixels
    def _weighted_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """An image's loss is not a sum over its pixels, so each gets an equal share of it."""
        losses = torch.stack(list(map(self._image_loss, output.split(1), labels.split(1))))
        return (losses / has_label(labels).sum((1, 2)).clamp(min=1))[:, None, None].expand_as(
            labels
        )

    def _image_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """−log of the mean, over the draws, of the whole mask's probability."""
        if size_of(output) == size_of(labels):  # so that no noise is drawn for a void pixel
            places = has_label(labels).flatten().nonzero()[:, 0]
            output, labels = (x.flatten(-2).index_select(-1, places) for x in (output, labels))
            output, labels = output[..., None, :], labels[..., None, :]
        if not labels.numel():
            return output.sum()
        noise = _noise(*self._spread(output), self.draws // 2)[:, 0]
        logits = self._logits(output) + torch.cat([noise, -noise])
        losses = softmax_losses(logits, labels.expand(self.draws, -1, -1))
        summed = (self._weighted(losses, labels) * has_label(labels)).sum((1, 2))
        return math.log(self.draws) - summed.neg().logsumexp(0)


def _noise(sigma: Tensor, factors: Tensor, count: int) -> Tensor:
    """(count, B, C, h, w)"""
    shared = sigma.new_empty(len(factors), count, factors.shape[1]).normal_()
    correlated = (shared @ factors.flatten(2)).transpose(0, 1).unflatten(2, sigma.shape[1:])
    return correlated.addcmul(sigma, torch.randn_like(correlated))


def _matched_draws(dimensions: int) -> Tensor:
    """With their opposites, these have exactly the mean and the covariance of a standard normal.

    Pixels that shared a few plain draws would all be too sure, or all too unsure, by chance.
    """
    pairs = max(_LEAST_PAIRS, dimensions)
    draws = torch.randn(pairs, dimensions, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(draws).Q.contiguous() * math.sqrt(pairs)
