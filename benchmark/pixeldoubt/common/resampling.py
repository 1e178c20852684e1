"""Bilinear resizing of maps: whole, a band of rows at a time, or at chosen channels only."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]
"""(height, width) in pixels."""


class _Neighbours(NamedTuple):
    """The two source pixels that each target pixel lies between, along one axis."""

    before: Tensor
    after: Tensor
    weight: Tensor
    """The weight of `after`, from 0 to 1."""


class _RowGroup(NamedTuple):
    """Consecutive target rows that lie between the same two source rows."""

    above: int
    below: int
    weights: Tensor
    """(rows, 1): the weight of `below` in each target row."""


class Band(tuple[int, int]):
    """Some rows of a resized grid, so that a large map can be resized a part at a time.

    A band is also the (height, width) of those rows, and can be passed wherever a `Size` is taken.
    `resample(maps[..., band.source, :], band)` gives the band's rows of `resample(maps, size)`.
    """

    source: slice
    """The rows of the source maps that the band is interpolated from."""
    _groups: list[_RowGroup]

    def __new__(cls, size: Size, rows: slice, height: int) -> Self:
        """Return the band of `rows` in a grid of `size`, for source maps of `height` rows."""
        neighbours = _neighbours(height, size[0], like=torch.zeros(()))
        above = neighbours.before[rows]
        below = neighbours.after[rows]
        weights = neighbours.weight[rows]
        first_row = int(above[0])

        band = super().__new__(cls, (len(weights), size[1]))
        band.source = slice(first_row, int(below[-1]) + 1)
        band._groups = []
        upper_rows, counts = above.unique(return_counts=True)
        weights_by_group = weights.split(counts.tolist())
        for upper, group_weights in zip(upper_rows.tolist(), weights_by_group, strict=True):
            lower = min(upper + 1, height - 1)
            group = _RowGroup(upper - first_row, lower - first_row, group_weights[:, None])
            band._groups.append(group)
        return band

    def interpolate(self, maps: Tensor) -> Tensor:
        """Return the band's rows, (B, C, *band), from the `source` rows of (B, C, h, w) maps."""
        width = self[1]
        source_rows = resample(maps, (maps.shape[2], width)).split(1, dim=2)
        result = maps.new_empty(*maps.shape[:2], *self)
        parts = result.split([len(group.weights) for group in self._groups], dim=2)
        for part, group in zip(parts, self._groups, strict=True):
            above = source_rows[group.above]
            below = source_rows[group.below]
            torch.addcmul(above, below - above, group.weights.to(maps), out=part)
        return result


def size_of(maps: Tensor) -> Size:
    """Return the height and the width of (..., H, W) maps."""
    return maps.shape[-2], maps.shape[-1]


def resample(maps: Tensor, size: Size) -> Tensor:
    """Resize (B, C, h, w) maps bilinearly, with antialiasing if they shrink.

    Both grids span the same picture, as with `align_corners=False`.
    """
    if isinstance(size, Band):
        return size.interpolate(maps)
    if size_of(maps) == size:
        return maps
    shrinks = _shrinks(maps, size)
    is_eager_on_cpu = maps.is_cpu and not torch.compiler.is_compiling()
    if is_eager_on_cpu and maps.is_contiguous() and not shrinks and not maps.requires_grad:
        return _enlarge_on_cpu(maps, size)
    return F.interpolate(maps, size, mode="bilinear", align_corners=False, antialias=shrinks)


def resample_without_antialiasing(maps: Tensor, size: Size) -> Tensor:
    """Resize (B, C, h, w) maps bilinearly with no antialiasing, as other libraries do logits."""
    if isinstance(size, Band) or not _shrinks(maps, size):
        return resample(maps, size)
    return F.interpolate(maps, size, mode="bilinear", align_corners=False)


def upsample_chosen(maps: Tensor, chosen: Tensor) -> Tensor:
    """Return (B, H, W): at each pixel of the resized maps, the value of one chosen channel.

    This is `resample` followed by `gather`, without the work on the other C − 1 channels.

    Args:
        maps: (B, C, h, w).
        chosen: (B, H, W) channel indices.
    """
    if _shrinks(maps, size_of(chosen)):
        return resample(maps, size_of(chosen)).gather(1, chosen[:, None])[:, 0]
    height, width = size_of(maps)
    rows = _neighbours(height, chosen.shape[1], like=maps)
    columns = _neighbours(width, chosen.shape[2], like=maps)
    flat_maps = maps.flatten(1)
    channel_start = chosen * (height * width)

    def interpolate_along(source_rows: Tensor) -> Tensor:
        row_start = channel_start + source_rows[:, None] * width
        left = flat_maps.gather(1, (row_start + columns.before).flatten(1)).view_as(chosen)
        right = flat_maps.gather(1, (row_start + columns.after).flatten(1)).view_as(chosen)
        return torch.lerp(left, right, columns.weight)

    above = interpolate_along(rows.before)
    below = interpolate_along(rows.after)
    return torch.lerp(above, below, rows.weight[:, None])


def _shrinks(maps: Tensor, size: Size) -> bool:
    """Return whether `size` is smaller than the maps along either axis."""
    height, width = size_of(maps)
    return size[0] < height or size[1] < width


def _enlarge_on_cpu(maps: Tensor, size: Size) -> Tensor:
    """Enlarge bilinearly one axis at a time, which is three times as fast as `F.interpolate`.

    torch mixes rows quickly if it takes their pixels for the channels of a channels-last tensor.
    """
    batch, channels, source_height, _ = maps.shape
    height, width = size
    widened = F.interpolate(maps, (source_height, width), mode="bilinear")
    columns_as_channels = widened.reshape(-1, source_height, 1, width).permute(0, 3, 1, 2)
    enlarged = F.interpolate(columns_as_channels, (height, 1), mode="bilinear")
    return enlarged.permute(0, 2, 3, 1).reshape(batch, channels, height, width)


def _neighbours(source_length: int, target_length: int, like: Tensor) -> _Neighbours:
    """Return the neighbours along an axis, with the type and the device of `like`."""
    centres = torch.arange(target_length, dtype=like.dtype, device=like.device) + 0.5
    position = (centres * (source_length / target_length) - 0.5).clamp(0, source_length - 1)
    before = position.long()
    after = (before + 1).clamp(max=source_length - 1)
    return _Neighbours(before, after, weight=position - before)
