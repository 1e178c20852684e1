"""Sums over an image's pixels, as NumPy values on the host.

Counts are added in int64 and floats in float64, so that millions of pixels do not drift. The work
is done on the pixels' own device. A device without float64 hands its floats to the host instead.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.pieces import piece_size
from pixeldoubt.common.precision import to_device, widest_float


def to_numpy(values: Tensor) -> NDArray[Any]:
    """Return a tensor from any device as an array, which may share its memory."""
    return values.numpy(force=True)


def zero_outside(values: Tensor, mask: Tensor) -> Tensor:
    """Return the values with 0 outside the mask, even where they were NaN."""
    if values.is_floating_point():
        return values.where(mask, 0)
    return values * mask


def count_of(mask: Tensor) -> np.int64:
    """Return the number of pixels in a mask."""
    return np.int64(int(mask.count_nonzero()))


def total_of(values: Tensor, mask: Tensor | None = None) -> Any:
    """Return the sum of the values, or of those inside a mask, as `np.float64` or `np.int64`."""
    if mask is not None:
        values = zero_outside(values, mask)
    if values.dtype == torch.bool:
        return count_of(values)
    values = _where_summable(values).flatten()
    totals = [piece.sum(dtype=_sum_type(values)) for piece in _pieces(values)]
    return to_numpy(torch.stack(totals).sum())[()]


def sums_by_bin(values: Tensor, bins: Tensor, bin_count: int) -> NDArray[Any]:
    """Return the (bin_count,) sums of (N,) values, given each value's bin as any integer."""
    values = _where_summable(values)
    sums = values.new_zeros(bin_count, dtype=_sum_type(values))
    with _in_a_fixed_order(values):
        for piece, piece_bins in zip(_pieces(values), _pieces(bins.to(values.device)), strict=True):
            sums.scatter_add_(0, piece_bins.long(), piece.to(sums.dtype))
    return to_numpy(sums)


def counts_by_bin(bins: Tensor, bin_count: int) -> NDArray[np.int64]:
    """Return how often each bin occurs among (N,) indices."""
    ones = bins.new_ones((), dtype=torch.int64).expand(len(bins))
    return sums_by_bin(ones, bins, bin_count)


def marginal(table: NDArray[Any], axis: int) -> NDArray[Any]:
    """Return a table's sums over every axis but one."""
    others = tuple(other for other in range(table.ndim) if other != axis)
    return table.sum(others)


class RunningSum:
    """The cumulative sum of (N,) values that are not negative, to be looked up at a few places."""

    def __init__(self, values: Tensor) -> None:
        values = _where_summable(values)
        # No image has 2³¹ pixels, and narrower counts take half the time.
        dtype = torch.int32 if values.dtype == torch.bool else _sum_type(values)
        self._sums = values.new_empty(len(values) + 1, dtype=dtype)
        self._sums[:1] = 0
        self._sums[1:] = values
        with _in_a_fixed_order(values):
            self._sums.cumsum_(0)

    def before(self, positions: NDArray[np.int64]) -> NDArray[Any]:
        """Return the sum of the values before each position. Past the end, that is their total."""
        inside = np.minimum(positions, len(self._sums) - 1)
        return to_numpy(self._sums[to_device(inside, self._sums.device)])

    def positions_past(self, shares: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the position of the value that takes the sum past each share of its total."""
        total = to_numpy(self._sums[-1])
        levels = to_device((shares * total).astype(total.dtype), self._sums.device)
        return to_numpy(torch.searchsorted(self._sums[1:], levels, right=True))


def _pieces(values: Tensor) -> Sequence[Tensor]:
    """Cut (N,) values into pieces that stay in the cache when they are widened to 64 bits."""
    return values.split(piece_size(values) // 4)


def _sum_type(values: Tensor) -> torch.dtype:
    return torch.float64 if values.is_floating_point() else torch.int64


def _where_summable(values: Tensor) -> Tensor:
    """Return the values, on the host if they are floats and their device has no float64."""
    if values.is_floating_point() and widest_float(values.device) != torch.float64:
        return values.cpu()
    return values


@contextmanager
def _in_a_fixed_order(values: Tensor) -> Iterator[None]:
    """Make CUDA add these values in the same order on every run.

    By default, its `scatter_add_` and `cumsum` add in whichever order their threads finish, which
    changes the last bits of a sum of floats.
    """
    is_at_risk = values.is_cuda and values.is_floating_point()
    if not is_at_risk or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")
