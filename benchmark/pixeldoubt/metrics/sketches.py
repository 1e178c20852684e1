"""Small summaries of how an image's pixels are ordered, for the metrics that need a ranking.

Bins that are fixed beforehand fail when the uncertainty has an unexpected scale. So each image is
cut at its own quantiles, and only when all are known are they laid onto common bins, as histograms
that can be summed. A value that many pixels share gets a bin of its own, which keeps ties exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import widest_float
from pixeldoubt.errors import require
from pixeldoubt.metrics.reductions import Addends, Later, counts_of, later, on_host

Floats = NDArray[np.float64]

_JOINT_PARTS, _COMMON_JOINT_PARTS = 128, 64
_AT_ONCE, _FINER = 128, 8
"""So many sketches are merged at a time, into one with so many times the runs that are wanted."""


class Order:
    """The counted pixels by rising key, and then all the others.

    Keys are sorted as integers of the same order, which a CPU does five times as fast.
    """

    def __init__(self, keys: Tensor, counted: Tensor) -> None:
        keys = keys.to(torch.promote_types(keys.dtype, torch.float32)) + 0.0  # −0 becomes 0
        self._type, whole = keys.dtype, torch.int64 if keys.itemsize == 8 else torch.int32
        ordinals = _flipped(keys.view(whole)).where(counted, torch.iinfo(whole).max)
        self._ordinals, self._places = ordinals.sort()
        self.count = counted.count_nonzero()

    def keys_at(self, ranks: Tensor) -> Tensor:
        return _flipped(self._at(ranks)).view(self._type)

    def ties(self, ranks: Tensor) -> tuple[Tensor, Tensor]:
        """For the key at each rank: the first rank that has it, and the one past the last."""
        found = self._at(ranks.minimum(self.count - 1))
        first, past = (torch.searchsorted(self._ordinals, found, right=x) for x in (False, True))
        return first, past.minimum(self.count)

    def running(self, addends: Addends) -> Tensor:
        """Their sum before each rank, up to N."""
        sums = addends.values.new_empty(len(self._places) + 1, dtype=addends.wide_type)
        sums[:1], sums[1:] = 0, addends.values.index_select(0, self._places)
        return sums.cumsum_(0)

    @cached_property
    def quantiles(self) -> tuple[Tensor, Tensor]:
        """Which of about equal runs each pixel is in, and the median key of each run.

        Equal keys are never parted. The pixels that are not counted are in one more run.
        """
        steps = torch.arange(_JOINT_PARTS, device=self._places.device)
        wanted = steps * self.count // _JOINT_PARTS
        first, past = self.ties(wanted)
        bounds = torch.cat([first.where(2 * wanted < first + past, past), self.count[None]])
        runs = bounds.new_zeros(len(self._places) + 1, dtype=torch.int32)
        runs = runs.scatter_add_(0, bounds[1:], runs.new_ones(_JOINT_PARTS))[:-1].cumsum_(0)
        middles = self.keys_at((bounds[:-1] + bounds[1:] - 1) // 2)
        return torch.empty_like(runs).scatter_(0, self._places, runs), middles

    def _at(self, ranks: Tensor) -> Tensor:
        return self._ordinals[ranks.clamp(0, len(self._places) - 1)]


def _flipped(bits: Tensor) -> Tensor:
    """Between a float's bits and an integer that is ordered as it is, either way."""
    return bits ^ ((bits >> (8 * bits.itemsize - 1)) & torch.iinfo(bits.dtype).max)


class Sketch(ABC):
    @classmethod
    @abstractmethod
    def common_bins(cls, sketches: Callable[[], Iterable[Self]]) -> Any:
        """Those that suit all of the sketches, which are never held together."""

    @abstractmethod
    def histogram(self, bins: Any) -> Floats:
        """The bins are in rising order along the last axis."""


@dataclass(frozen=True)
class Ranked(Sketch):
    """Some weights, summed over runs of pixels that are neighbours in the order of a key."""

    ends: Floats
    """(runs, 2): the least and the greatest key of each run."""
    sums: Floats
    """(weights, runs)"""
    parts: Sequence[int]

    @classmethod
    def of(cls, order: Order, weights: Sequence[Addends | None], parts: Sequence[int]) -> Later:
        """A run holds about 1/`parts[i]` of `weights[i]` at most, or one key. None weighs 1."""
        running, device = [order.running(x) if x else None for x in weights], order.count.device
        ranks = [order.count.new_zeros(1), order.count[None]]
        for sums, count in zip(running, parts, strict=True):
            shares = torch.arange(1, count, dtype=widest_float(device), device=device) / count
            if sums is None:
                ranks.append((shares * order.count).long())
            else:
                crossed = (shares * sums[-1]).to(sums.dtype)
                ranks.append(torch.searchsorted(sums[1:], crossed, right=True))
        cuts = torch.cat(order.ties(torch.cat(ranks)))
        pairs = zip(weights, running, strict=True)
        before = [x.scaled(sums[cuts]) if x and sums is not None else cuts for x, sums in pairs]
        keys = order.keys_at(torch.stack([cuts - 1, cuts]))
        return later(partial(cls._between, parts), cuts, keys, before)

    @classmethod
    def _between(cls, parts: Sequence[int], cuts: Any, keys: Any, before: Any) -> Self:
        """The cuts are at the start of some ties, and then at their ends."""
        before, half = np.array(before, np.float64), len(cuts) // 2
        shares = before.max(1, keepdims=True) / np.array(parts)[:, None]
        is_heavy = (before[:, half:] - before[:, :half] > shares / 2).any(0)
        (kept,) = np.r_[is_heavy | (cuts[:half] == 0), np.ones(half, bool)].nonzero()
        kept = kept[np.unique(cuts[kept], return_index=True)[1]]
        ends = np.stack([keys[1, kept[:-1]], keys[0, kept[1:]]], axis=1, dtype=np.float64)
        require(
            bool(np.isfinite(ends).all()), "An uncertainty must be finite at every valid pixel."
        )
        return cls(ends, np.diff(before[:, kept]), parts)

    @classmethod
    def merged(cls, sketches: Iterable[Self], parts: Sequence[int]) -> Self:
        """Each of their runs counts at its greatest key."""

        def joined(some: Sequence[Self], parts: Sequence[int]) -> Self:
            keys = torch.from_numpy(np.concatenate([sketch.ends[:, 1] for sketch in some]))
            if not len(keys):
                return some[0]
            sums = torch.from_numpy(np.concatenate([sketch.sums for sketch in some], axis=1))
            order = Order(keys, torch.ones_like(keys, dtype=torch.bool))
            return on_host(cls.of(order, [Addends(x) for x in sums], parts))

        rest = iter(sketches)
        some = list(islice(rest, _AT_ONCE))
        while more := list(islice(rest, _AT_ONCE)):
            some = [joined(some, [_FINER * count for count in parts]), *more]
        return joined(some, parts)

    @classmethod
    def common_bins(cls, sketches: Callable[[], Iterable[Self]]) -> Floats:
        parts = [2 * count for count in next(iter(sketches())).parts]
        least, greatest = cls.merged(sketches(), parts).ends.T
        return np.union1d(greatest, np.nextafter(least[least == greatest], -np.inf))

    def histogram(self, bins: Floats) -> Floats:
        """(weights, bins). A run is spread evenly between its ends."""
        if not self.sums.size:
            return np.zeros((len(self.sums), len(bins)))
        at_ends = np.insert(self.sums.cumsum(1).repeat(2, axis=1)[:, :-1], 0, 0, axis=1)
        running = [np.interp(bins, self.ends.ravel(), each) for each in at_ends]
        return np.diff(running, prepend=0).clip(0)


@dataclass(frozen=True)
class Joint(Sketch):
    """The count of pixels in each pair of runs of two keys."""

    middles: tuple[Floats, Floats]
    counts: NDArray[np.int32]

    @classmethod
    def of(cls, first: Order, second: Order) -> Later:
        """From two orders of the same pixels."""
        (rows, down), (columns, across), side = first.quantiles, second.quantiles, _JOINT_PARTS + 1
        counts = counts_of(columns.add(rows, alpha=side).long(), side**2).view(side, side)
        return later(cls._filled, down, across, counts[:-1, :-1].int())

    @classmethod
    def _filled(cls, down: Any, across: Any, counts: NDArray[np.int32]) -> Self:
        rows, columns = counts.any(1), counts.any(0)
        middles = down[rows].astype(float), across[columns].astype(float)
        return cls(middles, counts[rows][:, columns])

    @classmethod
    def common_bins(cls, sketches: Callable[[], Iterable[Self]]) -> list[Floats]:
        margins = ((sketch._margin(axis) for sketch in sketches()) for axis in (0, 1))
        return [Ranked.merged(each, [_COMMON_JOINT_PARTS]).ends[:, 1] for each in margins]

    def _margin(self, axis: int) -> Ranked:
        sums = self.counts.sum(1 - axis, dtype=np.float64)
        return Ranked(self.middles[axis][:, None].repeat(2, axis=1), sums[None], ())

    def histogram(self, bins: list[Floats]) -> Floats:
        """(bins of the first key, bins of the second). A run lies wholly at its middle."""
        (rows, columns), (down, across) = map(np.searchsorted, bins, self.middles), map(len, bins)
        cells = (rows[:, None] * across + columns).ravel()
        counts = np.bincount(cells, self.counts.ravel(), down * across)
        return counts.reshape(down, across).astype(np.float64)
