"""Sorting an image's pixels into strata: by boundary, object size, depth, noise and class.

The strata follow from the ground truth alone, so they are found on the CPU while that is read.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from typing_extensions import override

from pixeldoubt.metrics.pixels import PixelStrata, Plane, Truth
from pixeldoubt.metrics.reductions import to_numpy

Map = NDArray[Any]
"""An (H, W) array."""

_DISTANCE_EDGES = 1, 2, 4, 8, 16
_DISTANCE_NAMES = "0 px", "1 px", "2-3 px", "4-7 px", "8-15 px", "from 16 px"

SHARE_EDGES = 0.001, 0.01, 0.1
SHARE_NAMES = "under 0.1%", "0.1-1%", "1-10%", "from 10%"

FARTHEST_STRATUM = "from 64 m"
"""The last stratum of depth. It includes the infinite depth of a generated scene's sky."""
_DEPTH_EDGES = 1, 2, 4, 8, 16, 32, 64
_DEPTH_NAMES = (
    "under 1 m",
    *(f"{near}-{far} m" for near, far in pairwise(_DEPTH_EDGES)),
    FARTHEST_STRATUM,
)

_SIGMA_EDGES = 0.25, 1
_SIGMA_NAMES = "under 0.25 m", "0.25-1 m", "from 1 m"

_DEPTH_JUMP = 1.1
"""The ratio of two neighbouring depths above which a boundary lies between them."""


class Stratifier(ABC):
    """A task's breakdowns: its ways to sort the pixels into strata.

    Args:
        names: The names of the strata of each breakdown.
    """

    def __init__(self, names: dict[str, Sequence[str]]) -> None:
        self.names = names

    def strata_of(self, truth: Truth) -> PixelStrata:
        """Return each pixel's stratum in every breakdown that this ground truth allows."""
        cells = np.zeros(truth.target.shape, np.int32)
        sizes = {}
        for breakdown, strata in self._strata_by_breakdown(truth).items():
            sizes[breakdown] = len(self.names[breakdown])
            cells *= sizes[breakdown]
            cells += strata
        return PixelStrata(torch.from_numpy(cells), sizes)

    @abstractmethod
    def _strata_by_breakdown(self, truth: Truth) -> dict[str, Map]:
        """Return the index of each pixel's stratum, for each breakdown that is possible."""


class SegmentationStratifier(Stratifier):
    """Strata by distance to a boundary, by object size, by depth where known, and by class."""

    def __init__(self, classes: Sequence[str]) -> None:
        names: dict[str, Sequence[str]] = {
            "boundary": _DISTANCE_NAMES,
            "size": SHARE_NAMES,
            "depth": _DEPTH_NAMES,
            "class": classes,
        }
        super().__init__(names)

    @override
    def _strata_by_breakdown(self, truth: Truth) -> dict[str, Map]:
        target = _as_array(truth.target)
        labels = target if truth.true_labels is None else _as_array(truth.true_labels)
        strata = {
            # The edge of a void area is a boundary too.
            "boundary": _by_distance(_boundaries(labels, np.not_equal)),
            "size": _by_object_size(labels),
        }
        if truth.true_depth is not None:
            strata["depth"] = _digitize(_as_array(truth.true_depth), _DEPTH_EDGES)
        strata["class"] = target.astype(np.int32).clip(0, len(self.names["class"]) - 1)
        return strata


class DepthStratifier(Stratifier):
    """Strata by distance to a jump in depth, by depth, and by object size and noise where known."""

    def __init__(self) -> None:
        names: dict[str, Sequence[str]] = {
            "boundary": _DISTANCE_NAMES,
            "size": SHARE_NAMES,
            "depth": _DEPTH_NAMES,
            "noise": _SIGMA_NAMES,
        }
        super().__init__(names)

    @override
    def _strata_by_breakdown(self, truth: Truth) -> dict[str, Map]:
        if truth.true_depth is None:
            target = _as_array(truth.target)
            depth = np.where(np.isfinite(target), target, 0)
        else:
            depth = _as_array(truth.true_depth)

        strata = {"boundary": _by_distance(_boundaries(depth.astype(np.float64), _is_jump))}
        if truth.true_labels is not None:
            strata["size"] = _by_object_size(_as_array(truth.true_labels))
        strata["depth"] = _digitize(depth, _DEPTH_EDGES)
        if truth.noise is not None:
            strata["noise"] = _digitize(_as_array(truth.noise), _SIGMA_EDGES)
        return strata


def _as_array(plane: Plane) -> Map:
    return to_numpy(plane) if isinstance(plane, torch.Tensor) else plane


def _digitize(values: NDArray[Any], edges: Sequence[float]) -> NDArray[np.uint8]:
    """Return how many of a few rising edges each value has reached. NaN has reached none."""
    strata = np.zeros(values.shape, np.uint8)
    for edge in edges:
        strata += values >= edge
    return strata


def _boundaries(values: Map, differ: Callable[[Map, Map], Map]) -> Map:
    """Return the mask of the pixels that differ from a neighbour beside, above or below them."""
    is_boundary = np.zeros(values.shape, bool)

    between_rows = differ(values[:-1], values[1:])
    is_boundary[:-1] |= between_rows
    is_boundary[1:] |= between_rows

    between_columns = differ(values[:, :-1], values[:, 1:])
    is_boundary[:, :-1] |= between_columns
    is_boundary[:, 1:] |= between_columns
    return is_boundary


def _is_jump(depth: Map, neighbour: Map) -> Map:
    """Return where one depth is over 10% farther than the other. A hole, at 0, makes no jump."""
    nearer = np.minimum(depth, neighbour)
    return (nearer > 0) & (np.maximum(depth, neighbour) > _DEPTH_JUMP * nearer)


def _by_distance(is_boundary: Map) -> Map:
    """Return the stratum of each pixel's Euclidean distance to the nearest boundary pixel."""
    strata = np.full(is_boundary.shape, len(_DISTANCE_EDGES), np.uint8)
    for radius in _DISTANCE_EDGES:
        is_nearer: Map = cv2.dilate(is_boundary.view(np.uint8), _disc(radius))
        strata -= is_nearer
    return strata


@cache
def _disc(radius: int) -> Map:
    """Return the mask of the offsets that are shorter than a radius, as a kernel for OpenCV."""
    squares = np.arange(1 - radius, radius) ** 2
    return (squares[:, None] + squares < radius**2).view(np.uint8)


def _by_object_size(labels: Map) -> Map:
    """Return the stratum of the share of the image that each pixel's object covers.

    An object is an 8-connected region of one class.
    """
    labels = np.ascontiguousarray(labels, np.uint8)
    # A row's run of equal labels lies in one object, so only its first pixel is looked up.
    starts_run = np.ones(labels.shape, bool)
    starts_run[:, 1:] = labels[:, 1:] != labels[:, :-1]
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=labels.size)
    label_of_run = labels.take(starts)

    share_of_run = np.empty(len(starts))
    components = np.empty(labels.shape, np.int32)
    for label in np.flatnonzero(np.bincount(label_of_run)).tolist():
        cv2.connectedComponents((labels == label).view(np.uint8), components)
        runs = np.flatnonzero(label_of_run == label)
        objects = components.take(starts[runs])
        share_of_run[runs] = np.bincount(objects, lengths[runs])[objects] / labels.size
    return _digitize(share_of_run, SHARE_EDGES).repeat(lengths).reshape(labels.shape)
