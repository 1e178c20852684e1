"""Making a tape cheaper to replay, by moving the steps beside a convolution into its weights."""

from collections import Counter
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pixeldoubt.inference.masks import Mask
from pixeldoubt.inference.tape import Shared, Step, Tape, Varying

_aten = torch.ops.aten
_BATCH_NORMS = _aten.native_batch_norm.default, _aten.cudnn_batch_norm.default

# Positions among the arguments of aten.convolution.
_INPUT = 0
_WEIGHT = 1
_BIAS = 2
_TRANSPOSED = 6
_GROUPS = 8


def fold_batch_norms(tape: Tape) -> None:
    """Merge each BatchNorm into the convolution before it, if nothing else reads that result."""
    reader_counts = _reader_counts(tape)
    convolution_by_result: dict[Varying, Step] = {}
    remaining_steps = []
    for step in tape.steps:
        if _is_foldable_convolution(step):
            convolution_by_result[step.results[0]] = step
        elif _is_foldable_batch_norm(step):
            source = step.arguments[0]
            if source in convolution_by_result and reader_counts[source] == 1:
                _absorb_batch_norm(convolution_by_result[source], step)
                continue
        remaining_steps.append(step)
    tape.steps = remaining_steps


def fold_channel_dropout(tape: Tape) -> None:
    """Turn `conv(features * mask, weight)` into `conv(features, weight * mask)`.

    The two are equal if the mask drops whole channels, and the second is faster if the weight is
    smaller than the features. Each sample then has weights of its own, so this suits only samples
    that run one at a time.
    """
    reader_counts = _reader_counts(tape)
    masks = {step.results[0]: step.action for step in tape.steps if isinstance(step.action, Mask)}
    for multiplication, convolution in pairwise(tape.steps):
        if multiplication.action is not _aten.mul.Tensor:
            continue
        if not _is_foldable_convolution(convolution):
            continue
        features, factor = multiplication.arguments
        (product,) = multiplication.results
        weight = convolution.arguments[_WEIGHT]

        feeds_only_this = convolution.arguments[_INPUT] is product and reader_counts[product] == 1
        drops_channels = (
            factor in masks
            and masks[factor].shape == (1, weight.tensor.shape[1], 1, 1)
            and convolution.arguments[_GROUPS] == 1
        )
        if feeds_only_this and drops_channels and weight.tensor.nbytes < product.nbytes:
            multiplication.arguments[0] = weight
            product.nbytes = weight.tensor.nbytes
            convolution.arguments[_INPUT] = features
            convolution.arguments[_WEIGHT] = product


def _absorb_batch_norm(convolution: Step, batch_norm: Step) -> None:
    """Change the convolution so that it gives the BatchNorm's result."""
    _input, scale, shift, mean, variance, _training, _momentum, epsilon = batch_norm.arguments
    weight, bias = fuse_conv_bn_weights(
        conv_w=convolution.arguments[_WEIGHT].tensor,
        conv_b=_optional_tensor(convolution.arguments[_BIAS]),
        bn_rm=mean.tensor,
        bn_rv=variance.tensor,
        bn_eps=epsilon,
        bn_w=_optional_tensor(scale),
        bn_b=_optional_tensor(shift),
    )
    convolution.arguments[_WEIGHT] = Shared(weight.detach())
    convolution.arguments[_BIAS] = Shared(bias.detach())
    convolution.results = batch_norm.results[:1]  # the others serve the backward pass


def _is_foldable_convolution(step: Step) -> bool:
    """Whether the step is a plain convolution, with weights precise enough to be rounded again."""
    return (
        step.action is _aten.convolution.default
        and _varies_only_by_input(step)
        and not step.arguments[_TRANSPOSED]
        and step.arguments[_WEIGHT].tensor.itemsize >= torch.float32.itemsize
    )


def _is_foldable_batch_norm(step: Step) -> bool:
    """Whether the step is a BatchNorm with fixed statistics."""
    if step.action not in _BATCH_NORMS or not _varies_only_by_input(step):
        return False
    *_, training, _momentum, _epsilon = step.arguments
    return not training


def _varies_only_by_input(step: Step) -> bool:
    """Whether all arguments but the first, such as the weights, are shared by the samples."""
    return step.inputs == step.arguments[:1]


def _reader_counts(tape: Tape) -> Counter[Varying]:
    """Return how often each varying tensor is read. The caller reads the output once."""
    counts = Counter([tape.output])
    for step in tape.steps:
        counts.update(step.inputs)
    return counts


def _optional_tensor(shared: Shared | None) -> Tensor | None:
    return None if shared is None else shared.tensor
