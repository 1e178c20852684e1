"""Sorting values from 0 to 1 into equal bins."""

import torch
from torch import Tensor

from pixeldoubt.common.pieces import piece_size
from pixeldoubt.common.precision import widest_float


def bin_index(values: Tensor, bin_count: int) -> Tensor:
    """Return, as int32, the bin of each of (N,) values among equal bins (low, high] of [0, 1].

    0 is in the first bin. A factor just under `bin_count` brings an edge down into the bin below
    it. In float64 that moves no other float32; without float64, it moves the next few too.
    """
    widest = widest_float(values.device)
    factor = bin_count * (1 - 4 * torch.finfo(widest).eps)
    bins = torch.empty_like(values, dtype=torch.int32)
    size = piece_size(values) // 4
    for piece, piece_bins in zip(values.split(size), bins.split(size), strict=True):
        piece_bins.copy_(piece.to(widest, copy=True).mul_(factor))
    return bins.clamp_(0, bin_count - 1)
