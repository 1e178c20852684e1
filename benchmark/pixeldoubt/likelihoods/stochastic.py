"""Stochastic segmentation networks (Monteiro et al. 2020)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.compiling import never_compiled
from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.common.targets import has_label
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Noise
from pixeldoubt.likelihoods.distributions import ClassDistribution
from pixeldoubt.likelihoods.noise_integral import softplus
from pixeldoubt.likelihoods.segmentation import (
    INITIAL_RAW_SIGMA,
    SegmentationLikelihood,
    check_draws,
    noise_of_noisiest_logit,
    softmax_losses,
)

_MIN_FIXED_DRAWS = 32
_MAX_RANK = 100


class _Covariance(NamedTuple):
    """The covariance diag(σ²) + PPᵀ of all the logits of each image."""

    sigma: Tensor
    """σ, (B, C, h, w)."""
    factors: Tensor
    """P, (B, rank, C, h, w)."""

    def marginal_sigma(self) -> Tensor:
        """Return the (B, C, h, w) standard deviation of each logit on its own."""
        return (self.sigma.square() + self.factors.square().sum(1)).sqrt()

    def sample(self, count: int) -> Tensor:
        """Return (count, B, C, h, w) draws of zero-mean noise that has this covariance."""
        images, rank = self.factors.shape[:2]
        coefficients = self.sigma.new_empty(images, count, rank).normal_()
        correlated = coefficients @ self.factors.flatten(2)
        correlated = correlated.transpose(0, 1).unflatten(2, self.sigma.shape[1:])
        return correlated.addcmul(self.sigma, torch.randn_like(correlated))


class CorrelatedLogitNoise(SegmentationLikelihood):
    """Logit noise that is correlated over the image, so that a draw is a whole plausible mask.

        an image's logits z ~ N(f, diag(σ²) + PPᵀ)
        an image's loss = −log (1/K · Σ Π softmax(z)[y])

    The sum is over K draws of z, and the product is over the image's pixels. The channels are the
    C logits f, then C raw values whose softplus is σ, and then C for each column of P.

    Args:
        draws: K. The draws come in antithetic pairs.
        rank: The number of columns of P.
    """

    nodes: Tensor
    """(N, C + rank) fixed draws. A prediction averages over these and their negatives."""

    def __init__(self, classes: int, draws: int = 20, rank: int = 10) -> None:
        super().__init__(classes)
        check_draws(draws)
        require(
            1 <= rank <= _MAX_RANK, f"likelihood.rank must be from 1 to {_MAX_RANK}, not {rank}."
        )
        self.channels = (2 + rank) * classes
        self.draws = draws
        self.rank = rank
        self.register_buffer("nodes", _moment_matched_draws(classes + rank))

    @property
    @override
    def family(self) -> str:
        return f"logit noise of rank {self.rank}"

    def initial_output(self, targets: Tensor) -> Tensor:
        """Return an output with the classes' log frequencies, a small σ, and P = 0."""
        output = super().initial_output(targets)
        output[self.classes : 2 * self.classes] = INITIAL_RAW_SIGMA
        return output

    @override
    def noise(self, output: Tensor, size: Size) -> Noise:
        return noise_of_noisiest_logit(self._covariance(output).marginal_sigma(), size)

    @override
    def sample_logits(self, output: Tensor, count: int) -> Iterator[Tensor]:
        logits = self._logits(output)
        covariance = self._covariance(output)
        return (logits + covariance.sample(1)[0] for _ in range(count))

    def _covariance(self, output: Tensor) -> _Covariance:
        groups = output.unflatten(1, (-1, self.classes))  # (B, 2 + rank, C, h, w)
        return _Covariance(sigma=softplus(groups[:, 1].contiguous()), factors=groups[:, 2:])

    @override
    def _probabilities(self, output: Tensor) -> Tensor:
        logits = self._logits(output)
        covariance = self._covariance(output)
        factors = covariance.factors.flatten(2)
        total = torch.zeros_like(logits)
        for node in self.nodes.to(output):
            class_draws = node[: self.classes]
            factor_draws = node[self.classes :]
            noise = (factor_draws[None] @ factors).view_as(logits)
            noise = noise.addcmul(covariance.sigma, class_draws[:, None, None])
            total = total + (logits + noise).softmax(1) + (logits - noise).softmax(1)
        return total / (2 * len(self.nodes))

    @override
    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        output = output.contiguous()
        return ClassDistribution(
            resample(self._probabilities(output), size),
            logits=self._logits(output),
            logit_sigma=self._covariance(output).marginal_sigma(),
        )

    @never_compiled  # Each image has a different number of valid pixels.
    def _weighted_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return each image's loss, which is no sum over pixels, in equal (B, H, W) shares."""
        image_losses = [
            self._image_loss(image_output, image_labels)
            for image_output, image_labels in zip(output.split(1), labels.split(1), strict=True)
        ]
        valid_pixels = has_label(labels).sum((1, 2)).clamp(min=1)
        loss_per_pixel = torch.stack(image_losses) / valid_pixels
        return loss_per_pixel[:, None, None].expand_as(labels)

    def _image_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return −log of the mean probability of one whole mask, (1, H, W), over the draws."""
        if size_of(output) == size_of(labels):  # so that no noise is drawn for a void pixel
            labelled = has_label(labels).flatten().nonzero()[:, 0]
            output = _row_of_pixels(output, labelled)
            labels = _row_of_pixels(labels, labelled)
        if labels.numel() == 0:
            return output.sum()  # 0, but still part of the autograd graph

        noise = self._covariance(output).sample(self.draws // 2)[:, 0]
        noisy_logits = self._logits(output) + torch.cat([noise, -noise])  # (K, C, h, w)
        pixel_losses = softmax_losses(noisy_logits, labels.expand(self.draws, -1, -1))
        draw_losses = (self._weighted(pixel_losses, labels) * has_label(labels)).sum((1, 2))
        return math.log(self.draws) - draw_losses.neg().logsumexp(0)


def _row_of_pixels(maps: Tensor, indices: Tensor) -> Tensor:
    """Return n pixels of (..., H, W) maps as a (..., 1, n) image, given their flat indices."""
    return maps.flatten(-2).index_select(-1, indices)[..., None, :]


def _moment_matched_draws(dimensions: int) -> Tensor:
    """Return (N, dimensions) draws that, with their negatives, have mean 0 and covariance I.

    Pixels that shared a few plain draws would all be too sure, or all too unsure, by chance.
    """
    count = max(_MIN_FIXED_DRAWS, dimensions)
    draws = torch.randn(count, dimensions, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(draws).Q.contiguous() * math.sqrt(count)
