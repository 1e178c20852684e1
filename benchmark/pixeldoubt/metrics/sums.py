"""The statistics that are kept of an image, and how those of many images add up.

An image is reduced to a few int64 counts, float64 sums and sketches, and every metric is a pure
function of the sum of those over images. That is what lets a metric cover every pixel in flat
memory, come out the same on any number of ranks, and be resampled for an interval.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.errors import UserError
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.sketches import Floats, Sketch

Statistics = Mapping[str, Any]
"""Arrays by name. Those of a single image may also be sketches, or a tuple of them by rater."""

_GROUPS_PER_CHUNK = 64
"""How many groups' histograms are in memory at a time."""


def summed(images: Sequence[Statistics]) -> Statistics:
    """Return the total of the images' statistics, in which each sketch has become a histogram."""
    return GroupSums(images, groups=[0] * len(images)).total()


def stacked(images: Sequence[Statistics], names: Iterable[str]) -> Statistics:
    """Return the named arrays with a leading axis of images. An image that lacks one has zeros."""
    return {name: _sums_by_group(images, range(len(images)), name) for name in names}


def pooled(by_rater: Sequence[Statistics]) -> Statistics:
    """Return one image's statistics, from those under each of its raters.

    Arrays are added. Sketches cannot be added yet, and are kept side by side in a tuple.
    """
    if len(by_rater) == 1:
        return by_rater[0]
    statistics = {}
    for name in by_rater[0]:
        terms = tuple(rater[name] for rater in by_rater)
        statistics[name] = terms if isinstance(terms[0], Sketch) else sum(terms)
    return statistics


class GroupSums:
    """Statistics summed within groups of images, such as the blocks of a bootstrap.

    An image adds nothing to a statistic that it lacks.

    Args:
        groups: Each image's group. They are numbered from 0, without gaps.
    """

    def __init__(self, images: Sequence[Statistics], groups: Sequence[int]) -> None:
        self._names = list(dict.fromkeys(name for image in images for name in image))
        self.arrays: dict[str, NDArray[Any]] = {}
        """Every statistic but the sketches, with a leading axis of groups."""
        self._bins: dict[str, Any] = {}
        self._histogram_shapes: dict[str, tuple[int, ...]] = {}
        for name in self._names:
            first = next(_terms(images, name))
            if isinstance(first, Sketch):
                self._bins[name] = first.common_bins(partial(_terms, images, name))
                self._histogram_shapes[name] = first.histogram(self._bins[name]).shape
            else:
                self.arrays[name] = _sums_by_group(images, groups, name)

        members: dict[int, list[Statistics]] = {}
        for group, image in zip(groups, images, strict=True):
            members.setdefault(group, []).append(image)
        self._histograms = [self._summed_histograms(members[group]) for group in sorted(members)]

    def total(self) -> Statistics:
        """Return the sum over all groups."""
        total = {}
        for name in self._names:
            if name in self.arrays:
                total[name] = self.arrays[name].sum(0)
            else:
                total[name] = np.asarray(sum(group[name] for group in self._histograms))
        return total

    def weighted_totals(self, counts: Floats) -> Statistics:
        """Return several totals at once, along a leading axis.

        Args:
            counts: (totals, groups): how often each total takes each group.
        """
        totals = {}
        for name in self._names:
            if name in self.arrays:
                totals[name] = np.tensordot(counts, self.arrays[name], axes=1)
            else:
                totals[name] = self._weighted_histograms(name, counts)
        return totals

    def _summed_histograms(self, images: Sequence[Statistics]) -> Packed:
        histograms = {}
        for name, bins in self._bins.items():
            histograms[name] = np.zeros(self._histogram_shapes[name])
            for sketch in _terms(images, name):
                histograms[name] += sketch.histogram(bins)
        return Packed(histograms)

    def _weighted_histograms(self, name: str, counts: Floats) -> Floats:
        totals = np.zeros((len(counts), *self._histogram_shapes[name]))
        for start in range(0, len(self._histograms), _GROUPS_PER_CHUNK):
            chunk = slice(start, start + _GROUPS_PER_CHUNK)
            histograms = np.array([group[name] for group in self._histograms[chunk]])
            totals += np.tensordot(counts[:, chunk], histograms, axes=1)
        return totals


def _terms(images: Iterable[Statistics], name: str) -> Iterator[Any]:
    """Yield all that adds up to one statistic: each image's value, or each rater's sketch."""
    for image in images:
        if name not in image:
            continue
        value = image[name]
        if isinstance(value, tuple):
            yield from value
        else:
            yield value


def _sums_by_group(images: Sequence[Statistics], groups: Sequence[int], name: str) -> NDArray[Any]:
    """Return one statistic's sums within each group, with a leading axis of groups."""
    first = np.asarray(next(_terms(images, name)))
    sums = np.zeros((max(groups) + 1, *first.shape), first.dtype)
    for group, image in zip(groups, images, strict=True):
        if name not in image:
            continue
        term = np.asarray(image[name])
        if term.shape != first.shape:
            raise UserError(
                f"The statistic {name} has the shape {first.shape} for one image, and "
                f"{term.shape} for another. Give it one shape, as with the minlength of bincount."
            )
        sums[group] += term
    return sums


def ratio(numerator: Any, denominator: Any) -> float:
    """Return the quotient of two numbers, or NaN if the denominator is 0 or None."""
    return float(numerator / denominator) if denominator else math.nan


def ratios(numerators: NDArray[Any], denominators: NDArray[Any]) -> NDArray[np.float64]:
    """Return the quotients of two arrays, with NaN where the denominator is 0."""
    return numerators / np.where(denominators, denominators, np.nan)
