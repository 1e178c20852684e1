"""Rewriting a tape so that convolutions absorb the steps beside them."""

from collections import Counter

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pixeldoubt.inference.masks import Mask
from pixeldoubt.inference.tape import Shared, Step, Tape, Varying

_aten = torch.ops.aten
_BATCH_NORMS = _aten.native_batch_norm.default, _aten.cudnn_batch_norm.default
_WEIGHT, _BIAS, _TRANSPOSED, _GROUPS = 1, 2, 6, 8


def fold_batch_norms(tape: Tape) -> None:
    """A BatchNorm that alone reads a convolution becomes part of its weights."""
    readers, convolutions, kept = _readers(tape), dict[Varying, Step](), []
    for step in tape.steps:
        if step.action in _BATCH_NORMS and step.reads == step.arguments[:1]:
            source, scale, shift, mean, variance, training, _, epsilon = step.arguments
            before = convolutions.get(source)
            if before and readers[source] == 1 and not training:
                weight, bias = map(_tensor, before.arguments[_WEIGHT : _BIAS + 1])
                statistics = mean.tensor, variance.tensor, epsilon, _tensor(scale), _tensor(shift)
                assert weight is not None
                fused = fuse_conv_bn_weights(weight, bias, *statistics)
                before.arguments[_WEIGHT : _BIAS + 1] = (Shared(x.detach()) for x in fused)
                before.results = step.results[:1]
                continue
        if _is_convolution(step):
            convolutions[step.results[0]] = step
        kept.append(step)
    tape.steps = kept


def fold_masks(tape: Tape) -> None:
    """Dropout of a convolution's input channels moves to its weights, where those are smaller.

    Each sample then has weights of its own, so this is for samples that run one at a time.
    """
    readers = _readers(tape)
    masks = {x.results[0]: x.action for x in tape.steps if isinstance(x.action, Mask)}
    for drop, step in zip(tape.steps, tape.steps[1:], strict=False):
        if drop.action is not _aten.mul.Tensor or not _is_convolution(step):
            continue
        (values, mask), weight = drop.arguments, step.arguments[_WEIGHT].tensor
        (dropped,) = drop.results
        if (
            step.arguments[0] is dropped
            and readers[dropped] == 1
            and mask in masks
            and masks[mask].shape == (1, weight.shape[1], 1, 1)
            and step.arguments[_GROUPS] == 1
            and weight.nbytes < dropped.bytes
        ):
            drop.arguments[0], dropped.bytes = step.arguments[_WEIGHT], weight.nbytes
            step.arguments[: _WEIGHT + 1] = values, dropped


def _is_convolution(step: Step) -> bool:
    """Forwards, with weights that the samples share, and precise enough to be rounded again."""
    return (
        step.action is _aten.convolution.default
        and step.reads == step.arguments[:1]
        and not step.arguments[_TRANSPOSED]
        and step.arguments[_WEIGHT].tensor.itemsize >= 4
    )


def _readers(tape: Tape) -> Counter[Varying]:
    return Counter([tape.output, *(read for step in tape.steps for read in step.reads)])


def _tensor(shared: Shared | None) -> Tensor | None:
    return shared.tensor if shared else None
