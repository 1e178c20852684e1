"""The softmax of noisy logits, averaged over the draws, in memory that does not grow with them.

A noisy logit is z = f + σ·ε, where f is the logit and ε is a draw of standard noise. Autograd would
keep every draw's logits and probabilities for the whole batch. Here the pixels go through in tiles
that fit a cache, and the gradients are written by hand:

    ∂L/∂f = Σ ∂L/∂z        ∂L/∂σ = Σ ε·∂L/∂z        (both sums are over the draws)

Throughout, `logits` and `sigma` are (B, C, h, w). `draws` is (B, C, K), since the pixels of an
image share their K draws. A tile of n pixels is laid out as (C, K, n).
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from pixeldoubt.common.compiling import never_compiled
from pixeldoubt.common.pieces import piece_size, pieces

_LOG2_E = math.log2(math.e)


def mean_softmax(logits: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
    """Return the (B, C, h, w) probabilities: the mean over the draws of softmax(f + σ·ε)."""
    if torch.compiler.is_exporting():
        noisy_logits = logits[:, :, None] + sigma[:, :, None] * draws[..., None, None]
        return noisy_logits.softmax(1).mean(2)
    return _tiled_mean_softmax(logits, sigma, draws)


@never_compiled  # The compiler would unroll the loop over the tiles.
def _tiled_mean_softmax(logits: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
    return _MeanSoftmax.apply(logits, sigma, draws)


@never_compiled
def label_losses(logits: Tensor, sigma: Tensor, draws: Tensor, labels: Tensor) -> Tensor:
    """Return −log of the mean probability of each of the (B, h, w) labels, however small it is."""
    return _LabelLosses.apply(logits, sigma, draws, labels)


def softplus(raw: Tensor) -> Tensor:
    """Return log(1 + exp(raw)).

    On a CPU, `F.softplus` would take a quarter of the loss's time, nearly all of it in log1p.
    """
    if raw.is_cpu and not torch.compiler.is_compiling():
        return _Softplus.apply(raw)
    return F.softplus(raw)


def _exp_(values: Tensor) -> Tensor:
    """Exponentiate in place. On some processors exp2 is four times as fast as exp."""
    return values.mul_(_LOG2_E).exp2_()


class _Softplus(torch.autograd.Function):
    """softplus(x) = relu(x) + log(1 + exp(−|x|)), as accurate as with log1p but without it."""

    @staticmethod
    def forward(ctx: Any, raw: Tensor) -> Tensor:
        ctx.save_for_backward(raw)
        result = raw.relu()
        for raw_piece, result_piece in pieces(raw, result):
            exponential = raw_piece.abs().mul_(-_LOG2_E).exp2_()
            rounded_sum = exponential + 1
            rounding_error = exponential.sub_(rounded_sum - 1)
            # To first order, log(sum + error) = log(sum) + error / sum.
            result_piece.addcdiv_(rounding_error, rounded_sum)
            result_piece.add_(rounded_sum.log_())
        return result

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        (raw,) = ctx.saved_tensors
        return grad_output * raw.sigmoid()


class _Tile(NamedTuple):
    """The noisy logits of n consecutive pixels of one image."""

    image: int
    """The image's index in the batch."""
    pixels: slice
    """The pixels' place among the image's h·w."""
    noisy_logits: Tensor
    """(C, K, n). The caller may overwrite them."""


def _tiles(logits: Tensor, sigma: Tensor, draws: Tensor) -> Iterator[_Tile]:
    """Yield the noisy logits of the whole batch, in tiles that each fit a cache."""
    logits = logits.flatten(2)[:, :, None].contiguous()  # (B, C, 1, h·w)
    sigma = sigma.flatten(2)[:, :, None].contiguous()
    values_per_pixel = draws[0].numel()
    pixels_per_tile = max(piece_size(logits) // values_per_pixel, 1)
    for image, noise in enumerate(draws[..., None]):
        for start in range(0, logits.shape[-1], pixels_per_tile):
            pixels = slice(start, start + pixels_per_tile)
            noisy = torch.addcmul(logits[image, ..., pixels], sigma[image, ..., pixels], noise)
            yield _Tile(image, pixels, noisy)


def _jacobians(draws: Tensor) -> Tensor:
    """Return ∂z/∂f = 1 and ∂z/∂σ = ε for each draw, stacked as (B, C, 2, K).

    An image's (C, 2, K) matrices, times a tile's (C, K, n) gradient of z, give the gradients of f
    and of σ as (C, 2, n).
    """
    return torch.stack([torch.ones_like(draws), draws], dim=2)


def _empty_gradients(logits: Tensor) -> Tensor:
    """Return an empty (B, C, 2, h·w) tensor, to be filled with the gradients of f and of σ."""
    images, classes, height, width = logits.shape
    return logits.new_empty(images, classes, 2, height * width)


class _MeanSoftmax(torch.autograd.Function):
    """The mean of softmax(z) over the draws. The backward pass computes each tile again."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
        ctx.save_for_backward(logits, sigma, draws)
        total = logits.new_empty(logits.shape)
        for image, pixels, noisy_logits in _tiles(logits, sigma, draws):
            total.flatten(2)[image, :, pixels] = noisy_logits.softmax(0).sum(1)
        return total.div_(draws.shape[-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        logits, sigma, draws = ctx.saved_tensors
        grad_output = grad_output.flatten(2)[:, :, None]  # (B, C, 1, h·w)
        jacobians = _jacobians(draws) / draws.shape[-1]
        gradients = _empty_gradients(logits)
        for image, pixels, noisy_logits in _tiles(logits, sigma, draws):
            # A softmax p turns the gradient g into p·g − p·Σ p·g, summed over the classes.
            probabilities = noisy_logits.softmax(0)
            grad_noisy = torch.mul(probabilities, grad_output[image, ..., pixels], out=noisy_logits)
            grad_noisy.addcmul_(probabilities, grad_noisy.sum(0), value=-1)
            gradients[image, ..., pixels] = jacobians[image] @ grad_noisy
        grad_logits, grad_sigma = gradients.unflatten(-1, logits.shape[2:]).unbind(2)
        return grad_logits, grad_sigma, None


class _LabelLosses(torch.autograd.Function):
    """−log of the mean of softmax(z)[label] over the draws.

    The forward pass also computes the gradients, while each tile is in the cache.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, sigma: Tensor, draws: Tensor, labels: Tensor) -> Tensor:
        losses = logits.new_empty(labels.shape)
        gradients = _empty_gradients(logits)
        jacobians = _jacobians(draws)
        classes = torch.arange(logits.shape[1], device=labels.device).view(-1, 1, 1)
        for image, pixels, noisy_logits in _tiles(logits, sigma, draws):
            tile_labels = labels[image].flatten()[pixels]
            tile_losses, tile_gradients = _tile_losses_and_gradients(
                noisy_logits, tile_labels, jacobians[image], classes
            )
            losses[image].view(-1)[pixels] = tile_losses
            gradients[image, ..., pixels] = tile_gradients
        ctx.save_for_backward(gradients.unflatten(-1, logits.shape[2:]))
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (gradients,) = ctx.saved_tensors
        grad_logits, grad_sigma = gradients.unbind(2)
        return grad_logits * grad_output[:, None], grad_sigma * grad_output[:, None], None, None


def _tile_losses_and_gradients(
    noisy_logits: Tensor, labels: Tensor, jacobians: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a tile's (n,) losses, and their (C, 2, n) gradients with respect to f and σ.

    Args:
        noisy_logits: (C, K, n). They are overwritten.
        labels: (n,).
        jacobians: (C, 2, K), from `_jacobians`.
        classes: The numbers from 0 to C − 1, as (C, 1, 1).
    """
    draw_count = noisy_logits.shape[1]

    # The log probability of the label in each draw, (K, n).
    noisy_logits.sub_(noisy_logits.amax(0))
    label_logits = noisy_logits.gather(0, labels.expand(1, draw_count, -1))[0]
    exponentials = _exp_(noisy_logits)
    normalisers = exponentials.sum(0)
    log_probabilities = label_logits.sub_(normalisers.log())

    # The loss is log K − logsumexp of those log probabilities over the draws.
    largest = log_probabilities.amax(0)
    draw_weights = _exp_(log_probabilities.sub_(largest))
    total_weight = draw_weights.sum(0)
    losses = (draw_count / total_weight).log_().sub_(largest)

    # With w each draw's share of the label's probability, ∂loss/∂z = w·softmax(z) − w·one-hot.
    draw_weights.div_(total_weight)
    gradients = jacobians @ exponentials.mul_(draw_weights / normalisers)
    one_hot = labels == classes
    gradients.addcmul_(one_hot, jacobians @ draw_weights, value=-1)
    return losses, gradients
