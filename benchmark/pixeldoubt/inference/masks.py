"""Dropout with masks that are drawn apart from the layers, so that a pass can be replayed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pixeldoubt.common.precision import full_float32

_SHARED_AXES: dict[type[nn.Module], Callable[[int], int]] = {
    nn.Dropout: lambda _: 0,
    nn.Dropout1d: lambda _: 1,
    nn.Dropout2d: lambda axes: axes - 2,
    nn.Dropout3d: lambda _: 3,
}
"""Along how many of its input's last axes a layer's mask is constant."""
_MANY = 2**14


class Mask(NamedTuple):
    shape: tuple[int, ...]
    keep: float
    dtype: torch.dtype
    device: torch.device
    layout: torch.memory_format

    def draw(self, generator: torch.Generator | None = None) -> Tensor:
        values = torch.empty(
            self.shape, dtype=self.dtype, device=self.device, memory_format=self.layout
        )
        if not values.is_cpu or values.numel() < _MANY:
            return values.bernoulli_(self.keep, generator=generator).div_(self.keep or 1)
        # A CPU's bernoulli_ would take a fifth of an FC-DenseNet's pass. Here 16 bits decide.
        words = torch.empty(math.ceil(values.numel() / 4), dtype=torch.int64)
        bits = words.random_(-(2**63), None, generator=generator).view(torch.int16)
        kept = round(self.keep * 2**16)
        is_kept = bits[: values.numel()].float().lt_(kept - 2**15).mul_(2**16 / (kept or 1))
        return is_kept.to(self.dtype).as_strided(self.shape, values.stride())


@contextmanager
def sampling_mode(
    module: nn.Module, dropout: Sequence[nn.Module] = (), draw: Callable[[Mask], Tensor] = Mask.draw
) -> Iterator[None]:
    """No gradients, no TF32, and evaluation mode for all but these dropout layers.

    torch's own kinds drop through a hook. That also turns off the fused path of a
    TransformerEncoderLayer, which would skip them. Any other kind is put into training mode.
    """
    with ExitStack() as stack:
        active = set()
        for layer in dropout:
            if type(layer) in _SHARED_AXES:
                stack.enter_context(layer.register_forward_hook(partial(_drop, draw), prepend=True))
            else:
                active.add(layer)
        if dropout:  # a compiled graph would not notice the hooks
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for layer in module.modules():
            if layer.training != (layer in active):
                stack.callback(setattr, layer, "training", layer.training)
                layer.training = layer in active
        with torch.no_grad(), full_float32():
            yield


def _drop(draw: Callable[[Mask], Tensor], layer: Any, _inputs: Any, values: Tensor) -> Tensor:
    shared = _SHARED_AXES[type(layer)](values.ndim)
    shape = *values.shape[: values.ndim - shared], *[1] * shared
    is_channels_last = values.is_contiguous(memory_format=torch.channels_last)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    mask = draw(Mask(shape, 1 - layer.p, values.dtype, values.device, layout))
    return values.mul_(mask) if layer.inplace else values * mask
