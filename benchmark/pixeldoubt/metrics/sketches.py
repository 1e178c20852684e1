"""Small summaries of how an image's pixels are ordered, for the metrics that need a ranking.

Bins that are fixed beforehand fail when the uncertainty has an unexpected scale. So each image is
cut at its own quantiles, into groups of pixels. Only when all images are known are their groups
laid onto common bins, as histograms that can be summed. A value that many pixels share gets a bin
of its own, which keeps ties exact.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.errors import require
from pixeldoubt.metrics.order import QUANTILE_GROUPS, Order, Ranks, Ties, order_by
from pixeldoubt.metrics.reductions import RunningSum, counts_by_bin

Floats = NDArray[np.float64]

_SKETCHES_PER_MERGE = 128
_INTERMEDIATE_REFINEMENT = 8
"""A merged sketch that will be merged again has this many times the groups that are wanted."""
_COMMON_JOINT_BINS = 64
_PIXELS_FOR_FULL_RESOLUTION = 8192
"""A smaller image is cut into fewer groups, or its sketch would be larger than its maps."""
_LEAST_SHARE_OF_RESOLUTION = 3 / 8


class Sketch(ABC):
    """A summary of one image, which becomes a histogram once all images have agreed on bins."""

    @classmethod
    @abstractmethod
    def common_bins(cls, read_sketches: Callable[[], Iterable[Self]]) -> Any:
        """Return bins that suit the sketches of all images.

        Args:
            read_sketches: Starts a new pass over the sketches, which are never all in memory.
        """

    @abstractmethod
    def histogram(self, bins: Any) -> Floats:
        """Return this image's sums in the common bins, which rise along the last axis."""


@dataclass(frozen=True)
class Ranked(Sketch):
    """Some weights, summed over groups of pixels that are neighbours in the order of a key."""

    key_ranges: Floats
    """(groups, 2): the least and the greatest key of each group."""
    sums: Floats
    """(weights, groups)"""
    resolutions: Sequence[int]
    """For each weight, into how many equal shares its total is cut, unless the image is small."""

    @classmethod
    def of(cls, order: Order, weights: Sequence[Tensor | None], resolutions: Sequence[int]) -> Self:
        """Return the sketch of one image.

        A group holds at most about 1/`resolutions[i]` of `weights[i]`, or else a single key. In a
        small image it may hold up to 8/3 times as much.

        Args:
            weights: Each is (N,), and 0 at the pixels that do not count. None weighs each pixel 1.
        """
        share = np.clip(order.count / _PIXELS_FOR_FULL_RESOLUTION, _LEAST_SHARE_OF_RESOLUTION, 1)
        coarser = [math.ceil(share * resolution) for resolution in resolutions]
        return replace(cls._cut(order, weights, coarser), resolutions=resolutions)

    @classmethod
    def _cut(
        cls, order: Order, weights: Sequence[Tensor | None], resolutions: Sequence[int]
    ) -> Self:
        """Return the sketch at just these resolutions."""
        running_sums = [None if weight is None else order.running_sum(weight) for weight in weights]
        ties = order.ties(_quantile_ranks(order.count, running_sums, resolutions))
        cuts = _cuts_around(ties, running_sums, resolutions)

        least_keys = order.keys_at(cuts[:-1])
        greatest_keys = order.keys_at(cuts[1:] - 1)
        key_ranges = np.stack([least_keys, greatest_keys], axis=1, dtype=np.float64)
        require(
            bool(np.isfinite(key_ranges).all()),
            "An uncertainty must be finite at every valid pixel.",
        )
        return cls(key_ranges, np.diff(_weights_before(cuts, running_sums)), resolutions)

    @classmethod
    def merged(cls, sketches: Iterable[Self], resolutions: Sequence[int]) -> Self:
        """Return one sketch of many, of which only a few are in memory at a time."""
        finer = [_INTERMEDIATE_REFINEMENT * resolution for resolution in resolutions]
        remaining = iter(sketches)
        batch = list(islice(remaining, _SKETCHES_PER_MERGE))
        while next_batch := list(islice(remaining, _SKETCHES_PER_MERGE)):
            batch = [cls._merged_at_once(batch, finer), *next_batch]
        return cls._merged_at_once(batch, resolutions)

    @classmethod
    def _merged_at_once(cls, sketches: Sequence[Self], resolutions: Sequence[int]) -> Self:
        """Sketch the sketches' groups, each as if it were one pixel at its greatest key."""
        keys = torch.from_numpy(np.concatenate([sketch.key_ranges[:, 1] for sketch in sketches]))
        if len(keys) == 0:
            return sketches[0]
        sums = torch.from_numpy(np.concatenate([sketch.sums for sketch in sketches], axis=1))
        order = order_by(keys, counted=torch.ones_like(keys, dtype=torch.bool))
        return cls._cut(order, list(sums), resolutions)

    @classmethod
    def common_bins(cls, read_sketches: Callable[[], Iterable[Self]]) -> Floats:
        """Return the upper edges of the bins, at twice the resolution of one image's sketch."""
        first = next(iter(read_sketches()))
        resolutions = [2 * resolution for resolution in first.resolutions]
        least, greatest = cls.merged(read_sketches(), resolutions).key_ranges.T
        # An edge just below a tied key gives that key a bin of its own.
        below_ties = np.nextafter(least[least == greatest], -np.inf)
        return np.union1d(greatest, below_ties)

    def histogram(self, bins: Floats) -> Floats:
        """Return the (weights, bins) sums. A group is spread evenly over the range of its keys."""
        if self.sums.size == 0:
            return np.zeros((len(self.sums), len(bins)))
        # The running sums at the least and the greatest key of each group: 0, s₁, s₁, s₂, s₂ …
        at_keys = np.zeros((len(self.sums), self.key_ranges.size))
        at_keys[:, 1::2] = self.sums.cumsum(1)
        at_keys[:, 2::2] = at_keys[:, 1:-1:2]
        at_edges = np.zeros((len(self.sums), 1 + len(bins)))
        for edge_row, key_row in zip(at_edges, at_keys, strict=True):
            edge_row[1:] = np.interp(bins, self.key_ranges.ravel(), key_row)
        return np.maximum(np.diff(at_edges), 0)


def _quantile_ranks(
    pixel_count: int, running_sums: Sequence[RunningSum | None], resolutions: Sequence[int]
) -> Ranks:
    """Return both ends of an order, and the ranks that cut each weight into equal shares."""
    ranks = [np.array([0, pixel_count], np.int64)]
    for running_sum, resolution in zip(running_sums, resolutions, strict=True):
        shares = np.arange(1, resolution, dtype=np.float64) / resolution
        if running_sum is None:
            ranks.append((shares * pixel_count).astype(np.int64))
        else:
            ranks.append(running_sum.positions_past(shares))
    return np.concatenate(ranks)


def _cuts_around(
    ties: Ties, running_sums: Sequence[RunningSum | None], resolutions: Sequence[int]
) -> Ranks:
    """Return the rising ranks that bound the groups, from 0 to the number of counted pixels.

    There is a cut after each tie. A tie that holds over half a share of any weight also has a cut
    before it, and so is a group of its own.
    """
    before = _weights_before(ties.start, running_sums)
    after = _weights_before(ties.stop, running_sums)
    one_share = after.max(1, keepdims=True) / np.array(resolutions)[:, None]
    is_heavy = (after - before > one_share / 2).any(0)
    return np.union1d(ties.start[is_heavy | (ties.start == 0)], ties.stop)


def _weights_before(ranks: Ranks, running_sums: Sequence[RunningSum | None]) -> Floats:
    """Return the (weights, ranks) sums over the pixels before each rank. None counts the pixels."""
    rows = [ranks if sums is None else sums.before(ranks) for sums in running_sums]
    return np.array(rows, np.float64)


@dataclass(frozen=True)
class Joint(Sketch):
    """The joint distribution of two keys: the count of pixels in each pair of their groups."""

    medians: tuple[Floats, Floats]
    """The median key of each row's group, and of each column's."""
    counts: NDArray[np.int32]
    """(groups of the first key, groups of the second), without empty rows and columns."""

    @classmethod
    def of(cls, first: Order, second: Order) -> Self:
        """Return the sketch of two orders of the same pixels."""
        rows = first.quantile_groups
        columns = second.quantile_groups
        size = QUANTILE_GROUPS + 1  # the last group is of the pixels that do not count
        cells = columns.of_pixel.short().add_(rows.of_pixel.short(), alpha=size)
        counts = counts_by_bin(cells, size**2).reshape(size, size)[:-1, :-1].astype(np.int32)

        has_row = counts.any(1)
        has_column = counts.any(0)
        medians = rows.medians[has_row].astype(float), columns.medians[has_column].astype(float)
        return cls(medians, counts[has_row][:, has_column])

    @classmethod
    def common_bins(cls, read_sketches: Callable[[], Iterable[Self]]) -> list[Floats]:
        """Return the upper edges of the bins of each key."""
        edges = []
        for axis in (0, 1):
            marginals = (sketch._marginal(axis) for sketch in read_sketches())
            edges.append(Ranked.merged(marginals, [_COMMON_JOINT_BINS]).key_ranges[:, 1])
        return edges

    def _marginal(self, axis: int) -> Ranked:
        """Return the sketch of one key alone, with each group wholly at its median."""
        counts = self.counts.sum(1 - axis, dtype=np.float64)
        key_ranges = self.medians[axis][:, None].repeat(2, axis=1)
        return Ranked(key_ranges, counts[None], resolutions=())

    @override
    def histogram(self, bins: list[Floats]) -> Floats:
        row_edges, column_edges = bins
        rows = row_edges.searchsorted(self.medians[0])
        columns = column_edges.searchsorted(self.medians[1])
        height, width = len(row_edges), len(column_edges)
        cells = rows[:, None] * width + columns
        counts = np.bincount(cells.ravel(), weights=self.counts.ravel(), minlength=height * width)
        return counts.reshape(height, width).astype(np.float64)
