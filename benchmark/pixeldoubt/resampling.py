"""The one way in which tensors change size."""

import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]
"""(height, width) in pixels."""


def size_of(maps: Tensor) -> Size:
    return maps.shape[-2], maps.shape[-1]


def resample(maps: Tensor, size: Size) -> Tensor:
    """Resize (B, C, h, w) bilinearly, so that both grids span the same picture."""
    height, width = size_of(maps)
    if (height, width) == size:
        return maps
    shrinking = size[0] < height or size[1] < width
    return F.interpolate(maps, size, mode="bilinear", align_corners=False, antialias=shrinking)
