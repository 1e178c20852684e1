"""What is kept of an image, and the arithmetic on it.

An image is reduced to a few int64 counts, float64 sums and sketches, and every metric is a pure
function of the sum of those over images. That is what lets a score cover every pixel in flat
memory, come out the same on any number of ranks, and be resampled for an interval.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.errors import UserError
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.sketches import Floats, Sketch

Statistics = Mapping[str, Any]
"""Arrays by name. Those of a single image may also be sketches."""

_AT_ONCE = 64


def pooled(parts: Sequence[Statistics]) -> Statistics:
    """Those of one image under each of its raters, as one. Sketches wait side by side."""
    if len(parts) == 1:
        return parts[0]
    found = {name: tuple(part[name] for part in parts) for name in parts[0]}
    return {name: x if isinstance(x[0], Sketch) else sum(x) for name, x in found.items()}


class GroupSums:
    """The statistics of groups of images. An image adds nothing to one that it lacks."""

    def __init__(self, images: Sequence[Statistics], groups: Sequence[int]) -> None:
        self._names = list(dict.fromkeys(name for image in images for name in image))
        kinds = {name: type(next(_parts(images, name))) for name in self._names}
        bins = {
            name: kind.common_bins(partial(_parts, images, name))
            for name, kind in kinds.items()
            if issubclass(kind, Sketch)
        }
        self.arrays = {x: _summed_by(images, groups, x) for x in self._names if x not in bins}
        """With a leading axis of groups."""
        self._shapes = {k: next(_parts(images, k)).histogram(x).shape for k, x in bins.items()}

        def histograms(members: list[Statistics]) -> Packed:
            found = {name: np.zeros(shape) for name, shape in self._shapes.items()}
            for name, total in found.items():
                total += sum(sketch.histogram(bins[name]) for sketch in _parts(members, name))
            return Packed(found)

        in_order = groupby(sorted(range(len(images)), key=groups.__getitem__), groups.__getitem__)
        self._histograms = [histograms([images[i] for i in indices]) for _, indices in in_order]

    def total(self) -> Statistics:
        found = {name: sums.sum(0) for name, sums in self.arrays.items()}
        found |= {name: np.asarray(sum(x[name] for x in self._histograms)) for name in self._shapes}
        return {name: found[name] for name in self._names}

    def totals(self, counts: Floats) -> Statistics:
        """One for each row of `counts`, which says how often each group is taken."""
        found = {name: np.tensordot(counts, sums, 1) for name, sums in self.arrays.items()}
        for name, shape in self._shapes.items():
            found[name] = np.zeros((len(counts), *shape))
            for start in range(0, len(self._histograms), _AT_ONCE):
                some = slice(start, start + _AT_ONCE)
                sums = np.array([group[name] for group in self._histograms[some]])
                found[name] += np.tensordot(counts[:, some], sums, 1)
        return {name: found[name] for name in self._names}


def stacked(images: Sequence[Statistics], names: Iterable[str]) -> Statistics:
    """Those arrays, with a leading axis of images."""
    return {name: _summed_by(images, range(len(images)), name) for name in names}


def summed(images: Sequence[Statistics]) -> Statistics:
    return GroupSums(images, [0] * len(images)).total()


def _parts(images: Iterable[Statistics], name: str) -> Iterator[Any]:
    for found in (image[name] for image in images if name in image):
        yield from found if isinstance(found, tuple) else [found]


def _summed_by(images: Sequence[Statistics], groups: Sequence[int], name: str) -> NDArray[Any]:
    first = np.asarray(next(_parts(images, name)))
    sums = np.zeros((max(groups) + 1, *first.shape), first.dtype)
    for group, image in zip(groups, images, strict=True):
        if name in image:
            if (array := np.asarray(image[name])).shape != first.shape:
                raise UserError(
                    f"The statistic {name} has the shape {first.shape} for one image, and "
                    f"{array.shape} for another. Give it one shape, as with the minlength of "
                    "bincount."
                )
            sums[group] += array
    return sums


def ratio(numerator: Any, denominator: Any) -> float:
    return float(numerator / denominator) if denominator else math.nan


def ratios(numerators: NDArray[Any], denominators: NDArray[Any]) -> NDArray[np.float64]:
    return numerators / np.where(denominators, denominators, np.nan)
