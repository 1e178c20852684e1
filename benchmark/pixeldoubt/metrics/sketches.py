"""Small summaries of how an image's pixels are ordered, for the metrics that need a ranking.

Bins that are fixed beforehand fail when the uncertainty has an unexpected scale. So each image is
cut at its own quantiles, and only when all are known are they laid onto common bins, as histograms
that can be summed. A value that many pixels share gets a bin of its own, which keeps ties exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_JOINT_PARTS, _COMMON_JOINT_PARTS = 128, 64


class Sketch(ABC):
    @classmethod
    @abstractmethod
    def histograms(cls, sketches: Sequence[Self]) -> Iterator[Floats]:
        """Each sketch on the same bins, which are in rising order along the last axis."""


@dataclass(frozen=True)
class Ranked(Sketch):
    """Some weights, summed over runs of pixels that are neighbours in the order of a key."""

    ends: Floats
    """(runs, 2): the least and the greatest key of each run."""
    sums: Floats
    """(weights, runs)"""
    parts: Sequence[int]

    @classmethod
    def of(cls, keys: Floats, weights: Sequence[NDArray[Any]], parts: Sequence[int]) -> Self:
        """From sorted keys. A run holds about 1/`parts[i]` of `weights[i]` at most, or one key."""
        starts, lasts = _runs(keys, weights, parts)
        sums = [np.add.reduceat(weight, starts, dtype=np.float64) for weight in weights]
        return cls(np.stack([keys[starts], keys[lasts]], axis=1), np.stack(sums), parts)

    @classmethod
    def histograms(cls, sketches: Sequence[Self]) -> Iterator[Floats]:
        """(weights, bins). A run is spread evenly between its ends."""
        keys = np.concatenate([sketch.ends[:, 1] for sketch in sketches])
        order = keys.argsort(kind="stable")
        sums = np.concatenate([sketch.sums for sketch in sketches], axis=1)[:, order]
        common = cls.of(keys[order], list(sums), [2 * count for count in sketches[0].parts])
        least, greatest = common.ends.T
        edges = np.union1d(greatest, np.nextafter(least[least == greatest], -np.inf))
        for sketch in sketches:
            yield np.stack([sketch._binned(weight, edges) for weight in sketch.sums])

    def _binned(self, sums: Floats, edges: Floats) -> Floats:
        if not sums.size:
            return np.zeros_like(edges)
        at_ends = np.concatenate([[0], sums.cumsum().repeat(2)[:-1]])
        return np.diff(np.interp(edges, self.ends.ravel(), at_ends), prepend=0).clip(0)


@dataclass(frozen=True)
class Joint(Sketch):
    """The count of pixels in each pair of runs of two keys."""

    middles: tuple[Floats, Floats]
    counts: NDArray[np.int32]

    @classmethod
    def of(cls, keys: Sequence[Floats], orders: Sequence[Indices]) -> Self:
        """From two keys of the same pixels, and the order that sorts each."""
        (rows, row_middles), (columns, column_middles) = map(_run_of_each, keys, orders)
        shape = len(row_middles), len(column_middles)
        counts = np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1])
        return cls((row_middles, column_middles), counts.reshape(shape).astype(np.int32))

    @classmethod
    def histograms(cls, sketches: Sequence[Self]) -> Iterator[Floats]:
        """(bins of the first key, bins of the second). A run lies wholly at its middle."""
        edges = []
        for axis in 0, 1:
            keys = np.concatenate([sketch.middles[axis] for sketch in sketches])
            counts = np.concatenate([sketch.counts.sum(1 - axis) for sketch in sketches])
            order = keys.argsort(kind="stable")
            edges.append(Ranked.of(keys[order], [counts[order]], [_COMMON_JOINT_PARTS]).ends[:, 1])
        for sketch in sketches:
            histogram = np.zeros([len(along) for along in edges])
            rows, columns = map(np.searchsorted, edges, sketch.middles)
            np.add.at(histogram, (rows[:, None], columns), sketch.counts)
            yield histogram


def _run_of_each(keys: Floats, order: Indices) -> tuple[Indices, Floats]:
    """The run that each pixel is in, and the median key of each run."""
    keys = keys[order]
    starts, lasts = _runs(keys, [np.ones_like(keys)], [_JOINT_PARTS])
    runs = np.empty_like(order)
    runs[order] = np.arange(len(starts)).repeat(lasts - starts + 1)
    return runs, keys[(starts + lasts) // 2]


def _runs(
    keys: Floats, weights: Sequence[NDArray[Any]], parts: Sequence[int]
) -> tuple[Indices, Indices]:
    """The first and the last index of each run of sorted keys. Equal keys are never parted."""
    cuts = [np.array([0, len(keys)])]
    for weight, count in zip(weights, parts, strict=True):
        if not weight.any():
            continue
        running = torch.from_numpy(weight).cumsum(0, dtype=torch.float64).numpy()  # NumPy's is slow
        share = running[-1] / count
        crossed = keys[running.searchsorted(share * np.arange(1, count))]
        crossed = np.concatenate([keys[:1], crossed, keys[-1:]])
        first, past = keys.searchsorted(crossed), keys.searchsorted(crossed, "right")
        is_heavy = running[past - 1] - running[first] + weight[first] > share / 2
        cuts += [past, first[is_heavy]]
    bounds = np.unique(np.concatenate(cuts))
    return bounds[:-1], bounds[1:] - 1
