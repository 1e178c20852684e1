"""Where the uncertainty lies: by boundary, object size, depth, noise, class and rarity."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.sketches import Indices
from pixeldoubt.metrics.sums import Statistics, ratios

Map = NDArray[Any]
Source = Callable[[Pixels], Map | None]
"""Gives an (H, W) map, or None if it is not known for this image."""

_DISTANCES = 1, 2, 4, 8, 16
_SHARES = 0.001, 0.01, 0.1
_SHARE_NAMES = "under 0.1%", "0.1-1%", "1-10%", "from 10%"
_DEPTHS = 1, 2, 4, 8, 16, 32, 64
_DEPTH_JUMP = 1.1
_SIGMAS = 0.25, 1
STRATA = "strata/"
"""How the names of these statistics begin."""


class Strata(NamedTuple):
    names: Sequence[str]
    of: Callable[[Pixels], Indices | None]
    """The index of each valid pixel's stratum."""


def by_boundary(boundaries: Source) -> Strata:
    """By the Euclidean distance to the nearest pixel on a boundary, rounded down."""

    def distances(marked: Map) -> Map:
        return cv2.distanceTransform((~marked).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    names = "0 px", "1 px", "2-3 px", "4-7 px", "8-15 px", "from 16 px"
    return _binned(names, _DISTANCES, boundaries, distances)


def by_size(labels: Source) -> Strata:
    """By the share of the image that the pixel's 8-connected region of one class covers."""
    return _binned(_SHARE_NAMES, _SHARES, labels, _region_shares)


def by_depth(depth: Source) -> Strata:
    names = "under 1 m", *(f"{near}-{far} m" for near, far in pairwise(_DEPTHS)), "from 64 m"
    return _binned(names, _DEPTHS, depth, lambda metres: metres)


def by_noise() -> Strata:
    """By the true σ of the measured depth."""
    names = "under 0.25 m", "0.25-1 m", "from 1 m"
    return _binned(names, _SIGMAS, lambda pixels: pixels.truth.noise, lambda sigma: sigma)


def by_class(classes: Sequence[str]) -> Strata:
    return Strata(classes, lambda pixels: pixels.target[pixels.valid].astype(np.intp))


def by_rarity(class_shares: Sequence[float]) -> Strata:
    """By the share of the valid training pixels that the true class had."""
    of_class = np.digitize(class_shares, _SHARES)
    return Strata(_SHARE_NAMES, lambda pixels: of_class[pixels.target[pixels.valid].astype(int)])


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


def _region_shares(labels: Map) -> Map:
    shares = np.zeros(labels.shape)
    for label in np.flatnonzero(np.bincount(labels.ravel().astype(np.intp))):
        inside = labels == label
        regions = cv2.connectedComponents(np.ascontiguousarray(inside, np.uint8))[1][inside]
        shares[inside] = np.bincount(regions)[regions] / labels.size
    return shares


def _binned(
    names: Sequence[str], edges: Sequence[float], source: Source, measure: Callable[[Map], Map]
) -> Strata:
    def of(pixels: Pixels) -> Indices | None:
        known = source(pixels)
        return None if known is None else np.digitize(measure(known)[pixels.valid], edges)

    return Strata(names, of)


class Breakdowns(Measure):
    """Means within strata, named `<quantity>/<breakdown>/<stratum>`, and each one's `share`."""

    def __init__(self, quantities: Sequence[str], breakdowns: Mapping[str, Strata]) -> None:
        self.quantities, self.breakdowns = quantities, breakdowns

    def statistics(self, pixels: Pixels) -> Statistics:
        found = {}
        for name, strata in self.breakdowns.items():
            if (indices := strata.of(pixels)) is None:
                continue
            found[f"{STRATA}share/{name}"] = np.bincount(indices, minlength=len(strata.names))
            for quantity in filter(pixels.values.__contains__, self.quantities):
                sums = np.bincount(indices, pixels.values[quantity], len(strata.names))
                # Sums of no pixel at all are integers.
                found[f"{STRATA}{quantity}/{name}"] = sums.astype(np.float64)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, strata in self.breakdowns.items():
            for quantity in "share", *self.quantities:
                if (sums := total.get(f"{STRATA}{quantity}/{name}")) is not None:
                    counts = total["pixels" if quantity == "share" else f"{STRATA}share/{name}"]
                    means = zip(strata.names, ratios(sums, counts).tolist(), strict=True)
                    values |= {f"{quantity}/{name}/{stratum}": mean for stratum, mean in means}
        return values
