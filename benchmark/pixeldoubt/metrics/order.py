"""An image's pixels, sorted by a key such as an uncertainty."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.precision import to_device
from pixeldoubt.common.threads import map_in_threads
from pixeldoubt.metrics.reductions import RunningSum, count_of, to_numpy, total_of

Ranks = NDArray[np.int64]
T = TypeVar("T")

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
    """(N,) of uint8: each pixel's group. A pixel that is not counted has `QUANTILE_GROUPS`."""
    medians: NDArray[Any]
    """The median key of each group. That of an empty group means nothing."""


class Order(ABC):
    """The counted pixels of an image by rising key. `order_by` makes one.

    A pixel's rank is its position in this order. The pixels stay on their device, and the methods
    take and return a few ranks as NumPy arrays.
    """

    count: int
    """The number of counted pixels."""

    @abstractmethod
    def keys_at(self, ranks: Ranks) -> NDArray[Any]:
        """Return the key at each rank. A rank beyond either end gives the key at that end."""

    @abstractmethod
    def ties(self, ranks: Ranks) -> Ties:
        """Return the range of counted pixels that share the key at each rank."""

    @abstractmethod
    def running_sum(self, values: Tensor) -> RunningSum:
        """Return the cumulative sum of the pixels' values, to be looked up at the ends of ties.

        Args:
            values: (N,), with 0 at the pixels that are not counted.
        """

    @cached_property
    def quantile_groups(self) -> QuantileGroups:
        """The pixels, cut at their quantiles. Equal keys are never parted."""
        even_cuts = np.arange(QUANTILE_GROUPS) * self.count // QUANTILE_GROUPS
        ties = self.ties(even_cuts)
        is_nearer_start = 2 * even_cuts < ties.start + ties.stop
        starts = np.where(is_nearer_start, ties.start, ties.stop)
        stops = np.append(starts[1:], self.count)
        medians = self.keys_at((starts + stops - 1) // 2)
        return QuantileGroups(self._group_of_pixel(stops), medians)

    @abstractmethod
    def _group_of_pixel(self, stops: Ranks) -> Tensor:
        """Return each pixel's group as uint8, given the rank at which each group ends."""


def order_by(keys: Tensor, counted: Tensor) -> Order:
    """Return the order of some pixels.

    Args:
        keys: (N,), what the pixels are sorted by.
        counted: (N,), the pixels that count. The keys of the others may be anything.
    """
    keys = keys.to(torch.promote_types(keys.dtype, torch.float32))
    least, greatest = keys.aminmax()
    if least == greatest:  # as the epistemic map of a single sample is
        return _AllTied(to_numpy(least + 0.0), counted)
    return _Sorted(keys, counted)


class _Sorted(Order):
    """The counted pixels by rising key, followed by all the others."""

    def __init__(self, keys: Tensor, counted: Tensor) -> None:
        self.count = int(count_of(counted))
        self._key_type = keys.dtype
        # A CPU sorts integers five times as fast as floats.
        integer_type = torch.int64 if keys.dtype == torch.float64 else torch.int32
        keys = keys + 0.0  # a copy, in which −0 is 0, so that the two tie
        ordinals = _flip_negatives(keys.view(integer_type))
        if self.count < len(keys):
            ordinals.masked_fill_(~counted, torch.iinfo(integer_type).max)
        self._ordinals, self._pixel_at_rank = _sorted_with_indices(ordinals)

    @override
    def keys_at(self, ranks: Ranks) -> NDArray[Any]:
        return to_numpy(_flip_negatives(self._ordinals_at(ranks)).view(self._key_type))

    @override
    def ties(self, ranks: Ranks) -> Ties:
        ordinals = self._ordinals_at(np.minimum(ranks, self.count - 1))
        start = to_numpy(torch.searchsorted(self._ordinals, ordinals))
        stop = to_numpy(torch.searchsorted(self._ordinals, ordinals, right=True))
        return Ties(start, np.minimum(stop, self.count))

    @override
    def running_sum(self, values: Tensor) -> RunningSum:
        return RunningSum(values.index_select(0, self._pixel_at_rank))

    @override
    def _group_of_pixel(self, stops: Ranks) -> Tensor:
        pixel_count = len(self._ordinals)
        sizes = to_device(np.diff(stops, prepend=0, append=pixel_count), self._ordinals.device)
        group_at_rank = torch.repeat_interleave(sizes.int(), output_size=pixel_count).to(
            torch.uint8
        )
        return torch.empty_like(group_at_rank).index_put_((self._pixel_at_rank,), group_at_rank)

    def _ordinals_at(self, ranks: Ranks) -> Tensor:
        inside = ranks.clip(0, len(self._ordinals) - 1)
        return self._ordinals[to_device(inside, self._ordinals.device)]


class _AllTied(Order):
    """Pixels that share one key, and so need no sorting."""

    def __init__(self, key: NDArray[Any], counted: Tensor) -> None:
        self.count = int(count_of(counted))
        self._key = key
        self._counted = counted

    @override
    def keys_at(self, ranks: Ranks) -> NDArray[Any]:
        return np.full(len(ranks), self._key)

    @override
    def ties(self, ranks: Ranks) -> Ties:
        return Ties(np.zeros_like(ranks), np.full_like(ranks, self.count))

    @override
    def running_sum(self, values: Tensor) -> RunningSum:
        # Only the ranks 0 and `count` are looked up, so one sum is enough.
        return RunningSum(torch.tensor([total_of(values)]))

    @override
    def _group_of_pixel(self, stops: Ranks) -> Tensor:
        groups = torch.full_like(self._counted, QUANTILE_GROUPS, dtype=torch.uint8)
        return groups.masked_fill_(self._counted, int(np.count_nonzero(stops == 0)))


class Orders:
    """The orders of some pixels by several keys. Equal keys, as of two equal maps, share one."""

    def __init__(self, counted: Tensor) -> None:
        self._counted = counted
        self._keys: list[Tensor] = []
        self._orders: list[Order] = []

    def by_each(self, all_keys: Sequence[Tensor]) -> list[Order]:
        """Return the order of the counted pixels by each of some (N,) keys."""
        indices = [self._index_of(keys.detach()) for keys in all_keys]
        unsorted = self._keys[len(self._orders) :]
        sort = partial(order_by, counted=self._counted)
        self._orders += map_in_threads(sort, unsorted, self._pixels_on_cpu)
        return [self._orders[index] for index in indices]

    def map(self, function: Callable[[Order], T], orders: Sequence[Order]) -> list[T]:
        """Return a function of each order. It is called once for an order that is listed twice."""
        distinct = list(dict.fromkeys(orders))
        results = map_in_threads(function, distinct, self._pixels_on_cpu)
        result_of = dict(zip(distinct, results, strict=True))
        return [result_of[order] for order in orders]

    @property
    def _pixels_on_cpu(self) -> int:
        return len(self._counted) if self._counted.is_cpu else 0

    def _index_of(self, keys: Tensor) -> int:
        """Return the place of these keys among the distinct ones, to which they may be added."""
        for index, known in enumerate(self._keys):
            if known.dtype == keys.dtype and known.equal(keys):
                return index
        self._keys.append(keys)
        return len(self._keys) - 1


def _sorted_with_indices(ordinals: Tensor) -> tuple[Tensor, Tensor]:
    """Return `ordinals.sort()`, and perhaps overwrite the ordinals.

    On a CPU, it is twice as fast to let NumPy sort integers of 64 bits, each with an ordinal in its
    high half and the ordinal's index in its low half.
    """
    if not ordinals.is_cpu or ordinals.dtype != torch.int32:
        return ordinals.sort()
    packed = np.arange(len(ordinals), dtype="<i8")
    low, high = packed.view("<i4").reshape(-1, 2).T
    high[:] = ordinals.numpy()
    packed.sort()
    ordinals.numpy()[:] = high
    return ordinals, torch.from_numpy(low.astype(np.int32))


def _flip_negatives(bits: Tensor) -> Tensor:
    """Turn the bits of floats, in place, into integers that sort as the floats do, or turn back.

    The bits of a negative float fall as it rises, so all but its sign are inverted.
    """
    ones_if_negative = bits >> (8 * bits.itemsize - 1)
    return bits.bitwise_xor_(ones_if_negative.bitwise_and_(torch.iinfo(bits.dtype).max))
