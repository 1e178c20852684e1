"""The strata of an image. They follow from its ground truth, so they are found as that is read."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from pixeldoubt.metrics.pixels import Cells, Truth

Map = NDArray[Any]
Source = Callable[[Any], Map | None]
"""From a `Truth` of arrays, an (H, W) map, or None if that is not known for this image."""

_DISTANCES = 1, 2, 4, 8, 16
SHARES, SHARE_NAMES = (0.001, 0.01, 0.1), ("under 0.1%", "0.1-1%", "1-10%", "from 10%")
_DEPTHS = 1, 2, 4, 8, 16, 32, 64
FARTHEST = "from 64 m"
"""The last stratum of depth. It includes the infinite depth of a generated scene's sky."""
_DEPTH_JUMP = 1.1
_SIGMAS = 0.25, 1


class Strata(NamedTuple):
    names: Sequence[str]
    source: Source
    of: Callable[[Map], Map]
    """The index of each pixel's stratum, from what the source gives."""


def cells_of(truth: Truth, breakdowns: Mapping[str, Strata]) -> Cells:
    arrays: dict[str, Any] = {
        k: x.numpy(force=True) for k, x in vars(truth).items() if torch.is_tensor(x)
    }
    known, index, sizes = Truth(**vars(truth) | arrays), np.zeros(truth.target.shape, np.int32), {}
    for name, strata in breakdowns.items():
        if (values := strata.source(known)) is not None:
            sizes[name] = len(strata.names)
            index *= sizes[name]
            index += strata.of(values)
    return Cells(torch.from_numpy(index), sizes)


def by_boundary(boundaries: Source) -> Strata:
    """By the Euclidean distance to the nearest pixel on a boundary, rounded down."""

    def index(marked: Map) -> Map:
        near = (cv2.dilate(marked.view(np.uint8), _disc(radius)) for radius in _DISTANCES)
        return len(_DISTANCES) - sum(near, np.zeros(marked.shape, np.uint8))

    return Strata(("0 px", "1 px", "2-3 px", "4-7 px", "8-15 px", "from 16 px"), boundaries, index)


def by_size(labels: Source) -> Strata:
    """By the share of the image that the pixel's 8-connected region of one class covers."""

    def index(labels: Map) -> Map:
        labels, count = np.ascontiguousarray(labels, np.uint8), 0
        regions = np.zeros(labels.shape, np.int32)
        for label in np.flatnonzero(cv2.calcHist([labels], [0], None, [256], [0, 256])).tolist():
            inside = (labels == label).view(np.uint8)
            more, found = cv2.connectedComponents(inside)
            cv2.copyTo(found + count, inside, regions)
            count += more
        return _binned(SHARES)(np.bincount(regions.ravel()) / labels.size).take(regions)

    return Strata(SHARE_NAMES, labels, index)


def by_depth(depth: Source) -> Strata:
    names = "under 1 m", *(f"{near}-{far} m" for near, far in pairwise(_DEPTHS)), FARTHEST
    return Strata(names, depth, _binned(_DEPTHS))


def by_noise() -> Strata:
    """By the true σ of the measured depth."""
    return Strata(("under 0.25 m", "0.25-1 m", "from 1 m"), lambda x: x.noise, _binned(_SIGMAS))


def by_class(classes: Sequence[str]) -> Strata:
    last = len(classes) - 1
    return Strata(classes, lambda truth: truth.target, lambda x: x.astype(np.int32).clip(0, last))


def label_boundaries(labels: Map) -> Map:
    """The pixels beside, above or below one of another class, or a void one."""
    return _boundaries(labels, np.not_equal)


def depth_boundaries(depth: Map) -> Map:
    """The pixels beside, above or below one that is over 10% nearer or farther. Holes make none."""

    def jumps(one: Map, other: Map) -> Map:
        nearer = np.minimum(one, other)
        return (nearer > 0) & (np.maximum(one, other) > _DEPTH_JUMP * nearer)

    return _boundaries(depth.astype(np.float64), jumps)


def _boundaries(values: Map, differ: Callable[[Map, Map], Map]) -> Map:
    marked = np.zeros(values.shape, bool)
    for lines, marks in (values, marked), (values.T, marked.T):
        between = differ(lines[:-1], lines[1:])
        marks[:-1] |= between
        marks[1:] |= between
    return marked


@cache
def _disc(radius: int) -> Map:
    """The offsets that are nearer than this."""
    squares = np.arange(1 - radius, radius) ** 2
    return (squares[:, None] + squares < radius**2).view(np.uint8)


def _binned(edges: Sequence[float]) -> Callable[[Map], Map]:
    return lambda values: sum((values >= x for x in edges), np.zeros(values.shape, np.uint8))
