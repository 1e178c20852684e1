"""Adaptive average pooling that runs on every device.

On `mps`, torch refuses to pool unless the output's size divides the input's.
"""

import math

import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size


def adaptive_average_pool(maps: Tensor, size: Size) -> Tensor:
    """Return what `F.adaptive_avg_pool2d` does for maps of shape (..., h, w)."""
    values = maps.to(torch.promote_types(maps.dtype, torch.float32))
    sums, heights = _window_sums(values, -2, size[0])
    sums, widths = _window_sums(sums, -1, size[1])
    return (sums / heights / widths).to(maps.dtype)


def _window_sums(maps: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """Return the sums and the lengths of `count` windows that cover an axis, and may overlap."""
    side = maps.shape[axis]
    windows = torch.arange(count, device=maps.device)
    starts = windows * side // count
    ends = ((windows + 1) * side + count - 1) // count  # rounded up
    lengths = ends - starts
    if axis == -2:
        lengths = lengths[:, None]

    # All windows grow by one element at a time, and those that are complete add 0.
    sums = maps.index_select(axis, starts)
    for offset in range(1, math.ceil(side / count) + 1):
        values = maps.index_select(axis, (starts + offset).clamp(max=side - 1))
        sums = sums + values.where(offset < lengths, 0)
    return sums, lengths


class _AdaptiveAveragePool(nn.AdaptiveAvgPool2d):
    """Adaptive pooling, by torch's faster kernel on the devices where that takes every size."""

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self._size = size

    def forward(self, maps: Tensor) -> Tensor:
        if maps.device.type in ("cpu", "cuda"):
            return super().forward(maps)
        return adaptive_average_pool(maps, self._size)


def replace_adaptive_pooling(network: nn.Module) -> None:
    """Make the pooling pyramids of decoders such as PSPNet and UPerNet run on every device."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is not nn.AdaptiveAvgPool2d:
                continue
            size = layer.output_size
            height, width = size if isinstance(size, tuple) else (size, size)
            if height and width and (height, width) != (1, 1):
                setattr(parent, name, _AdaptiveAveragePool((height, width)))
