"""The softmax of noisy logits, averaged over the draws, in memory that does not grow with them.

Autograd would keep every draw's logits and probabilities for the whole batch. Here the pixels go
through in tiles that fit a cache, laid out as (classes, draws, pixels), and the gradients are
written out: with z = f + σ·ε, that of f is the sum over the draws of that of z, and that of σ is
the same sum weighted by ε.

`logits` and `sigma` are (B, C, h, w). `draws` is (B, C, K), for the pixels of an image share them.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from pixeldoubt.common.pieces import piece_size, pieces

_BITS = math.log2(math.e)
"""In a nat. On some processors exp2 is four times as fast as exp."""


def mean_softmax(logits: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
    """The probabilities, (B, C, h, w). The backward pass computes each tile again."""
    if torch.compiler.is_exporting():
        noisy = logits[:, :, None] + sigma[:, :, None] * draws[..., None, None]
        return noisy.softmax(1).mean(2)
    return _tiled_mean_softmax(logits, sigma, draws)


@torch.compiler.disable  # which would unroll the tiles
def _tiled_mean_softmax(logits: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
    return _MeanSoftmax.apply(logits, sigma, draws)


@torch.compiler.disable
def label_losses(logits: Tensor, sigma: Tensor, draws: Tensor, labels: Tensor) -> Tensor:
    """−log of the mean probability of each of the (B, h, w) labels, however small that is."""
    return _LabelLosses.apply(logits, sigma, draws, labels)


def softplus(raw: Tensor) -> Tensor:
    """torch's own would take a quarter of the loss's time on a CPU, nearly all of it in log1p."""
    is_slow = raw.is_cpu and not torch.compiler.is_compiling()
    return _Softplus.apply(raw) if is_slow else F.softplus(raw)


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw: Tensor) -> Tensor:
        ctx.save_for_backward(raw)
        result = raw.relu()
        for values, total in pieces(raw, result):
            small = values.abs().mul_(-_BITS).exp2_()
            rounded = small + 1
            lost = small.sub_(rounded - 1)  # by that rounding; the logarithm's slope restores it
            total.addcdiv_(lost, rounded).add_(rounded.log_())
        return result

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Tensor:
        return outer * ctx.saved_tensors[0].sigmoid()


class _Tile(NamedTuple):
    image: int
    pixels: slice
    noisy: Tensor
    """(C, K, n), which the caller may overwrite."""


def _tiles(logits: Tensor, sigma: Tensor, draws: Tensor) -> Iterator[_Tile]:
    logits, sigma = (x.flatten(2)[:, :, None].contiguous() for x in (logits, sigma))
    length = max(piece_size(logits) // draws[0].numel(), 1)
    for image, noise in enumerate(draws[..., None]):
        for start in range(0, logits.shape[-1], length):
            pixels = slice(start, start + length)
            at = image, ..., pixels
            yield _Tile(image, pixels, torch.addcmul(logits[at], sigma[at], noise))


def _slopes(draws: Tensor) -> Tensor:
    """(B, C, 2, K): how each noisy logit moves with the logit, and with σ."""
    return torch.stack([torch.ones_like(draws), draws], dim=2)


class _MeanSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
        ctx.save_for_backward(logits, sigma, draws)
        total = logits.new_empty(logits.shape)
        for image, pixels, noisy in _tiles(logits, sigma, draws):
            total.flatten(2)[image, :, pixels] = noisy.softmax(0).sum(1)
        return total.div_(draws.shape[-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None]:
        logits, sigma, draws = ctx.saved_tensors
        outer, slopes = outer.flatten(2)[:, :, None], _slopes(draws) / draws.shape[-1]
        gradients = logits.new_empty(*logits.shape[:2], 2, outer.shape[-1])
        for image, pixels, noisy in _tiles(logits, sigma, draws):
            probabilities = noisy.softmax(0)
            inner = torch.mul(probabilities, outer[image, ..., pixels], out=noisy)
            inner.addcmul_(probabilities, inner.sum(0), value=-1)
            gradients[image, ..., pixels] = slopes[image] @ inner
        of_logits, of_sigma = gradients.unflatten(-1, logits.shape[2:]).unbind(2)
        return of_logits, of_sigma, None


class _LabelLosses(torch.autograd.Function):
    """With w the share of each draw in the label's probability, z gets w·(softmax z − one-hot)."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, sigma: Tensor, draws: Tensor, labels: Tensor) -> Tensor:
        losses, slopes, count = logits.new_empty(labels.shape), _slopes(draws), draws.shape[-1]
        gradients = logits.new_empty(*logits.shape[:2], 2, labels[0].numel())
        classes = torch.arange(logits.shape[1], device=labels.device).view(-1, 1, 1)
        for image, pixels, noisy in _tiles(logits, sigma, draws):
            label = labels[image].flatten()[pixels]
            chosen = noisy.sub_(noisy.amax(0)).gather(0, label.expand(1, count, -1))[0]
            sums = noisy.mul_(_BITS).exp2_().sum(0)
            log_chances = chosen.sub_(sums.log())
            greatest = log_chances.amax(0)
            shares = log_chances.sub_(greatest).mul_(_BITS).exp2_()
            total = shares.sum(0)
            losses[image].view(-1)[pixels] = (count / total).log_().sub_(greatest)
            found = slopes[image] @ noisy.mul_(shares.div_(total) / sums)
            is_label = label == classes
            gradients[image, ..., pixels] = found.addcmul_(
                is_label, slopes[image] @ shares, value=-1
            )
        ctx.save_for_backward(gradients.unflatten(-1, logits.shape[2:]))
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None, None]:
        of_logits, of_sigma = (x * outer[:, None] for x in ctx.saved_tensors[0].unbind(2))
        return of_logits, of_sigma, None, None
