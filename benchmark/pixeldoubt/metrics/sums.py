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
from pixeldoubt.metrics.sketches import Floats, Sketch

Statistics = Mapping[str, Any]
"""Arrays by name. Those of a single image may also be sketches, or a tuple of them by rater."""

_GROUPS_PER_CHUNK = 64
"""How many groups' histograms are made at a time."""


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

    An image adds nothing to a statistic that it lacks. A histogram is several times the size of a
    sketch, so only those of the first groups are kept. The others are made anew for each use.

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
        self._members = [members[group] for group in sorted(members)]
        self._first_histograms = {name: self._histograms(name, start=0) for name in self._bins}

    @property
    def bytes_per_total(self) -> int:
        """The size of one of the `weighted_totals`."""
        by_group = [*self.arrays.values(), *self._first_histograms.values()]
        return sum(8 * sums[0].size for sums in by_group)

    def total(self) -> Statistics:
        """Return the sum over all groups."""
        total = {}
        for name in self._names:
            if name in self.arrays:
                total[name] = self.arrays[name].sum(0)
            else:
                total[name] = np.asarray(sum(chunk.sum(0) for _, chunk in self._chunks(name)))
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

    def _weighted_histograms(self, name: str, counts: Floats) -> Floats:
        chunks = self._chunks(name)
        groups, histograms = next(chunks)
        totals = np.tensordot(counts[:, groups], histograms, axes=1)
        for groups, histograms in chunks:
            totals += np.tensordot(counts[:, groups], histograms, axes=1)
        return totals

    def _chunks(self, name: str) -> Iterator[tuple[slice, Floats]]:
        """Yield some groups at a time, with their histograms along a leading axis."""
        yield slice(0, _GROUPS_PER_CHUNK), self._first_histograms[name]
        for start in range(_GROUPS_PER_CHUNK, len(self._members), _GROUPS_PER_CHUNK):
            yield slice(start, start + _GROUPS_PER_CHUNK), self._histograms(name, start)

    def _histograms(self, name: str, start: int) -> Floats:
        """Return the histograms of the chunk of groups that begins at `start`."""
        groups = self._members[start : start + _GROUPS_PER_CHUNK]
        histograms = np.zeros((len(groups), *self._histogram_shapes[name]))
        for histogram, images in zip(histograms, groups, strict=True):
            for sketch in _terms(images, name):
                histogram += sketch.histogram(self._bins[name])
        return histograms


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
