"""What is kept of an image, and the arithmetic on it.

An image is reduced to a few int64 counts, float64 sums and sketches, and every metric is a pure
function of the sum of those over images. That is what lets a score cover every pixel in flat
memory, come out the same on any number of ranks, and be resampled for an interval.
"""

import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.errors import require
from pixeldoubt.metrics.sketches import Sketch

Statistics = Mapping[str, Any]
"""Arrays by name. Those of a single image may also be sketches."""


class Packed(Statistics):
    """One image's statistics in a single block of memory.

    Dozens of small arrays, left between the large ones that made them, keep the allocator from
    using that room again. It costs megabytes for each image.
    """

    def __init__(self, statistics: Statistics) -> None:
        parts = [pickle.dumps(value) for value in statistics.values()]
        spans = pairwise(accumulate(map(len, parts), initial=0))
        self._spans, self._block = dict(zip(statistics, spans, strict=True)), b"".join(parts)

    def __getitem__(self, name: str) -> Any:
        return pickle.loads(self._block[slice(*self._spans[name])])

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)


def pooled(parts: Sequence[Statistics]) -> Statistics:
    """Those of one image under each of its raters, as one. Sketches wait side by side."""
    if len(parts) == 1:
        return parts[0]
    found = {name: tuple(part[name] for part in parts) for name in parts[0]}
    return {name: x if isinstance(x[0], Sketch) else sum(x) for name, x in found.items()}


def summed_by(images: Sequence[Statistics], groups: Sequence[int]) -> Statistics:
    """Arrays with a leading axis of groups. An image adds nothing to an array that it lacks."""
    sums = {}
    for name in dict.fromkeys(name for image in images for name in image):
        pairs = [(g, image[name]) for g, image in zip(groups, images, strict=True) if name in image]
        pairs = [(g, part) for g, x in pairs for part in (x if isinstance(x, tuple) else [x])]
        members, parts = zip(*pairs, strict=True)
        arrays = parts[0].histograms(parts) if isinstance(parts[0], Sketch) else parts
        for group, array in zip(members, map(np.asarray, arrays), strict=True):
            if name not in sums:
                sums[name] = np.zeros((max(groups) + 1, *array.shape), array.dtype)
            require(
                array.shape == (first := sums[name].shape[1:]),
                f"The statistic {name} has the shape {first} for one image, and {array.shape} for "
                "another. Give it one shape, as with the minlength of bincount.",
            )
            sums[name][group] += array
    return sums


def stacked(images: Sequence[Statistics]) -> Statistics:
    """Arrays with a leading axis of images."""
    return summed_by(images, range(len(images)))


def summed(images: Sequence[Statistics]) -> Statistics:
    return {name: sums[0] for name, sums in summed_by(images, [0] * len(images)).items()}


def exact_sum(values: Tensor) -> Tensor:
    return values.sum(dtype=torch.float64)


def ratio(numerator: Any, denominator: Any) -> float:
    return float(numerator / denominator) if denominator else math.nan


def ratios(numerators: NDArray[Any], denominators: NDArray[Any]) -> NDArray[np.float64]:
    return numerators / np.where(denominators, denominators, np.nan)


def bin_index(values: Tensor, bins: int) -> Tensor:
    """Which of `bins` equal bins (low, high] of [0, 1] each value is in. 0 is in the first."""
    # In float64 the product is exact, so a value on an edge cannot be rounded across it.
    return (values.double() * bins).ceil_().clamp_(1, bins).long() - 1
