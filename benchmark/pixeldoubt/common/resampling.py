"""The one way in which tensors change size."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]
"""(height, width) in pixels."""


class Band(tuple[int, int]):
    """Some rows of a grid. It passes for their size, and `resample` gives exactly those rows.

    What is resampled must be the `source` rows of maps that are `height` high.
    """

    source: slice
    _between: list[tuple[int, int, Tensor]]
    """For each run of its rows, the source rows above and below, and the latter's weights."""

    def __new__(cls, size: Size, rows: slice, height: int) -> Self:
        above, below, down = (x[rows] for x in _neighbours(height, size[0], torch.zeros(())))
        band, first = super().__new__(cls, (len(down), size[1])), int(above[0])
        band.source = slice(first, int(below[-1]) + 1)
        starts, counts = (x.tolist() for x in above.unique(return_counts=True))
        band._between = [
            (start - first, min(start + 1, height - 1) - first, weights[:, None])
            for start, weights in zip(starts, down.split(counts), strict=True)
        ]
        return band

    def of(self, maps: Tensor) -> Tensor:
        rows = resample(maps, (maps.shape[2], self[1])).split(1, dim=2)
        result = maps.new_empty(*maps.shape[:2], *self)
        parts = result.split([len(weights) for *_, weights in self._between], dim=2)
        for part, (above, below, weights) in zip(parts, self._between, strict=True):
            torch.addcmul(rows[above], rows[below] - rows[above], weights.to(maps), out=part)
        return result


def size_of(maps: Tensor) -> Size:
    return maps.shape[-2], maps.shape[-1]


def resample(maps: Tensor, size: Size) -> Tensor:
    """Resize (B, C, h, w) bilinearly, so that both grids span the same picture."""
    height, width = size_of(maps)
    if isinstance(size, Band):
        return size.of(maps)
    if (height, width) == size:
        return maps
    shrinking = size[0] < height or size[1] < width
    is_plain = maps.is_cpu and maps.is_contiguous() and not torch.compiler.is_compiling()
    if is_plain and not shrinking and not maps.requires_grad:
        return _enlarged(maps, size)
    return F.interpolate(maps, size, mode="bilinear", align_corners=False, antialias=shrinking)


def interpolated(maps: Tensor, size: Size) -> Tensor:
    """The same without antialiasing where it shrinks, as other libraries resize logits."""
    if isinstance(size, Band) or (size[0] >= maps.shape[2] and size[1] >= maps.shape[3]):
        return resample(maps, size)
    return F.interpolate(maps, size, mode="bilinear", align_corners=False)


def _enlarged(maps: Tensor, size: Size) -> Tensor:
    """The same, three times as fast: torch mixes rows quickly if it takes them for channels."""
    wide = F.interpolate(maps, (maps.shape[2], size[1]), mode="bilinear")
    rows = wide.reshape(-1, maps.shape[2], 1, size[1]).permute(0, 3, 1, 2)
    tall = F.interpolate(rows, (size[0], 1), mode="bilinear")
    return tall.permute(0, 2, 3, 1).reshape(*maps.shape[:2], *size)


def upsample_chosen(maps: Tensor, chosen: Tensor) -> Tensor:
    """Resize (B, C, h, w) to the size of the (B, H, W) indices, and keep those channels only.

    This is `resample` followed by `gather`, without the work on the other C − 1 channels.
    """
    height, width = size_of(maps)
    if chosen.shape[1] < height or chosen.shape[2] < width:
        return resample(maps, size_of(chosen)).gather(1, chosen[:, None])[:, 0]
    above, below, down = _neighbours(height, chosen.shape[1], maps)
    left, right, across = _neighbours(width, chosen.shape[2], maps)
    flat, start = maps.flatten(1), chosen * (height * width)

    def along(rows: Tensor) -> Tensor:
        row_start = start + rows[:, None] * width
        ends = (flat.gather(1, (row_start + x).flatten(1)).view_as(chosen) for x in (left, right))
        return torch.lerp(next(ends), next(ends), across)

    return torch.lerp(along(above), along(below), down[:, None])


def _neighbours(source: int, target: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: the source pixels on either side of each target, and the latter's weight."""
    centres = torch.arange(target, dtype=like.dtype, device=like.device) + 0.5
    position = (centres * (source / target) - 0.5).clamp(0, source - 1)
    before = position.long()
    return before, (before + 1).clamp(max=source - 1), position - before
