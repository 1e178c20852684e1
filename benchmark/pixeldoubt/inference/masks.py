"""Dropout with masks that are drawn apart from the layers, so that a pass can be replayed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pixeldoubt.common.precision import full_float32

LARGE_MASK = 2**14
"""On a CPU, a mask of at least this many values is drawn in a faster way than torch's own."""

_MASKED_KINDS = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d
"""The dropout layers that do nothing but multiply their input by a mask."""
_INT16_VALUES = 2**16
_INT16_PER_INT64 = 4


class Mask(NamedTuple):
    """The description of a dropout mask, from which any number of masks can be drawn."""

    shape: tuple[int, ...]
    keep: float
    """The probability that a value is kept."""
    dtype: torch.dtype
    device: torch.device
    memory_format: torch.memory_format

    def draw(self, generator: torch.Generator | None = None) -> Tensor:
        """Return a mask that is 0 where a value is dropped, and 1 / `keep` elsewhere."""
        mask = torch.empty(
            self.shape, dtype=self.dtype, device=self.device, memory_format=self.memory_format
        )
        if mask.is_cpu and mask.numel() >= LARGE_MASK:
            values = _draw_from_16_bits(mask.numel(), self.keep, generator)
            return values.to(self.dtype).as_strided(self.shape, mask.stride())
        mask.bernoulli_(self.keep, generator=generator)
        return mask.div_(self.keep) if self.keep > 0 else mask


def _draw_from_16_bits(count: int, keep: float, generator: torch.Generator | None) -> Tensor:
    """Return the (count,) values of a mask, each decided by 16 random bits.

    A CPU's `bernoulli_` would take a fifth of an FC-DenseNet's pass.
    """
    words = torch.empty(math.ceil(count / _INT16_PER_INT64), dtype=torch.int64)
    words.random_(torch.iinfo(torch.int64).min, None, generator=generator)
    uniform = words.view(torch.int16)[:count].float()

    kept_values = round(keep * _INT16_VALUES)
    is_kept = uniform.lt_(torch.iinfo(torch.int16).min + kept_values)
    return is_kept.mul_(_INT16_VALUES / max(kept_values, 1))


@contextmanager
def sampling_mode(
    module: nn.Module, dropout: Sequence[nn.Module] = (), draw: Callable[[Mask], Tensor] = Mask.draw
) -> Iterator[None]:
    """Put a module into evaluation mode for the block, without gradients and without TF32.

    Args:
        dropout: The dropout layers that stay on. torch's usual kinds drop through a hook, which
            also turns off the fused path of a TransformerEncoderLayer that would skip them. Any
            other kind is put into training mode.
        draw: Draws the masks for those hooks.
    """
    with ExitStack() as stack:
        in_training_mode = set()
        for layer in dropout:
            if type(layer) in _MASKED_KINDS:
                hook = partial(_apply_mask, draw=draw)
                stack.enter_context(layer.register_forward_hook(hook, prepend=True))
            else:
                in_training_mode.add(layer)
        if dropout:  # a compiled graph would not notice the hooks
            stack.enter_context(torch.compiler.set_stance("force_eager"))

        for layer in module.modules():
            training = layer in in_training_mode
            if layer.training != training:
                stack.callback(setattr, layer, "training", layer.training)
                layer.training = training
        with torch.no_grad(), full_float32():
            yield


def _apply_mask(layer: Any, _inputs: Any, values: Tensor, draw: Callable[[Mask], Tensor]) -> Tensor:
    """Drop from the output of a dropout layer that is in evaluation mode, and so dropped none."""
    is_channels_last = values.is_contiguous(memory_format=torch.channels_last)
    description = Mask(
        shape=_mask_shape(layer, values.shape),
        keep=1 - layer.p,
        dtype=values.dtype,
        device=values.device,
        memory_format=torch.channels_last if is_channels_last else torch.contiguous_format,
    )
    mask = draw(description)
    return values.mul_(mask) if layer.inplace else values * mask


def _mask_shape(layer: nn.Module, input_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the input's shape with 1 for each spatial axis, if the layer drops whole channels."""
    if isinstance(layer, nn.Dropout1d):
        spatial_axes = 1
    elif isinstance(layer, nn.Dropout2d):
        spatial_axes = len(input_shape) - 2  # torch takes the first two for batch and channels
    elif isinstance(layer, nn.Dropout3d):
        spatial_axes = 3
    else:
        spatial_axes = 0
    leading_shape = tuple(input_shape[: len(input_shape) - spatial_axes])
    return leading_shape + (1,) * spatial_axes
