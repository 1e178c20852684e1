"""An image's pixels, sorted by a key such as an uncertainty."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_device
from pixeldoubt.metrics.reductions import RunningSum, count_of, to_numpy

Ranks = NDArray[np.int64]

QUANTILE_GROUPS = 128
"""The number of groups in `Order.quantile_groups`."""


class Ties(NamedTuple):
    """For each of some keys, the range of the ranks that share it."""

    start: Ranks
    stop: Ranks
    """One past the last rank."""


class QuantileGroups(NamedTuple):
    """The counted pixels in groups of about equal size, by rising key."""

    of_pixel: Tensor
    """(N,): each pixel's group. A pixel that is not counted has `QUANTILE_GROUPS`."""
    medians: NDArray[Any]
    """The median key of each group. That of an empty group means nothing."""


class Order:
    """The counted pixels by rising key, followed by all the others.

    A pixel's rank is its position in this order. The pixels stay on their device, and the methods
    take and return a few ranks as NumPy arrays.

    Args:
        keys: (N,), what the pixels are sorted by.
        counted: (N,), the pixels that count. The keys of the others may be anything.
    """

    def __init__(self, keys: Tensor, counted: Tensor) -> None:
        keys = keys.to(torch.promote_types(keys.dtype, torch.float32))
        keys = keys + 0.0  # turns −0 into 0, so that the two tie
        self._key_type = keys.dtype

        # A CPU sorts integers five times as fast as floats.
        integer_type = torch.int64 if keys.dtype == torch.float64 else torch.int32
        ordinals = _flip_negatives(keys.view(integer_type))
        ordinals = ordinals.where(counted, torch.iinfo(integer_type).max)
        self._ordinals, self._pixel_at_rank = ordinals.sort()
        self.count = int(count_of(counted))
        """The number of counted pixels."""

    def keys_at(self, ranks: Ranks) -> NDArray[Any]:
        """Return the key at each rank. A rank beyond either end gives the key at that end."""
        return to_numpy(_flip_negatives(self._ordinals_at(ranks)).view(self._key_type))

    def ties(self, ranks: Ranks) -> Ties:
        """Return the range of counted pixels that share the key at each rank."""
        ordinals = self._ordinals_at(np.minimum(ranks, self.count - 1))
        start = to_numpy(torch.searchsorted(self._ordinals, ordinals))
        stop = to_numpy(torch.searchsorted(self._ordinals, ordinals, right=True))
        return Ties(start, np.minimum(stop, self.count))

    def running_sum(self, values: Tensor) -> RunningSum:
        """Return the cumulative sum of the pixels' (N,) values, taken in this order."""
        return RunningSum(values.index_select(0, self._pixel_at_rank))

    @cached_property
    def quantile_groups(self) -> QuantileGroups:
        """The pixels, cut at their quantiles. Equal keys are never parted."""
        even_cuts = np.arange(QUANTILE_GROUPS) * self.count // QUANTILE_GROUPS
        ties = self.ties(even_cuts)
        is_nearer_start = 2 * even_cuts < ties.start + ties.stop
        starts = np.where(is_nearer_start, ties.start, ties.stop)
        stops = np.append(starts[1:], self.count)

        # The group of a rank is the number of groups that stop at it or before it.
        stops_on_device = to_device(stops, self._ordinals.device)
        stops_at_rank = stops_on_device.new_zeros(len(self._ordinals) + 1, dtype=torch.int32)
        stops_at_rank.scatter_add_(0, stops_on_device, stops_at_rank.new_ones(QUANTILE_GROUPS))
        group_at_rank = stops_at_rank[:-1].cumsum_(0)

        of_pixel = torch.empty_like(group_at_rank).scatter_(0, self._pixel_at_rank, group_at_rank)
        return QuantileGroups(of_pixel, medians=self.keys_at((starts + stops - 1) // 2))

    def _ordinals_at(self, ranks: Ranks) -> Tensor:
        inside = ranks.clip(0, len(self._ordinals) - 1)
        return self._ordinals[to_device(inside, self._ordinals.device)]


def _flip_negatives(bits: Tensor) -> Tensor:
    """Turn the bits of floats into integers that sort as the floats do, or turn those back.

    The bits of a negative float fall as it rises, so all but its sign are inverted.
    """
    ones_if_negative = bits >> (8 * bits.itemsize - 1)
    return bits ^ (ones_if_negative & torch.iinfo(bits.dtype).max)
