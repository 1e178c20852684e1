"""Sampling an image that is too large for one pass, tile by tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.errors import require
from pixeldoubt.inference.sampling import WeightSampler
from pixeldoubt.likelihoods.distributions import at_least_float32

_ENCODER_STRIDE = 32
"""Tiles start at multiples of this, so that they are pooled as the whole image would be."""
_LEAST_UNITS = 4
"""A shorter tile would be little but its two margins, which are at least one unit each."""
_MARGIN_DIVISOR = 8
"""A margin is an eighth of a tile."""


class _Span(NamedTuple):
    """The extent of a tile along one axis."""

    seen: slice
    """The part of the image that the network sees."""
    kept: slice
    """The part of the tile's output that is used, which leaves out its margins."""


@dataclass(frozen=True)
class Tiled:
    """A sampler that puts each sample together from overlapping tiles.

    The outer eighth of a tile, at each edge that has a neighbour, only gives context. The tiles of
    a sample have one seed, and so lose the same channels to dropout.

    Args:
        side: The greatest height and width of a tile, in pixels.
        stride: How many times coarser than its input the network's output is.
    """

    sampler: WeightSampler
    side: int
    stride: int = 1

    def __post_init__(self) -> None:
        least = _LEAST_UNITS * self._unit
        require(self.side >= least, f"--tile must be at least {least} pixels, not {self.side}.")

    @property
    def samples(self) -> int:
        """The wrapped sampler's number of samples."""
        return self.sampler.samples

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        """Yield each sample's output for the whole image."""
        if max(size_of(images)) <= self.side:
            yield from self.sampler(images, seed)
            return
        height, width = (math.ceil(side / self.stride) * self.stride for side in size_of(images))
        images = resample(images, (height, width))
        rows = self._spans(height)
        columns = self._spans(width)

        # One tile gives all its samples before the next begins, and they wait in a temporary file.
        with Spool[NDArray[Any]]() as tiles:
            indices_by_sample: list[list[int]] = [[] for _ in range(self.samples)]
            for row, column in product(rows, columns):
                outputs = self._sample_tile(images, seed, row, column)
                for indices, output in zip(indices_by_sample, outputs, strict=True):
                    indices.append(tiles.append(at_least_float32(output).cpu().numpy()))
            for indices in indices_by_sample:
                grid = np.reshape(indices, (len(rows), len(columns)))
                whole = np.block([[tiles[index] for index in grid_row] for grid_row in grid])
                yield torch.from_numpy(whole).to(images.device)

    @property
    def _unit(self) -> int:
        """The pixels of which every tile's start, side and margin is a multiple."""
        return math.lcm(_ENCODER_STRIDE, self.stride)

    def _sample_tile(
        self, images: Tensor, seed: int, row: _Span, column: _Span
    ) -> Iterator[Tensor]:
        """Yield each sample's output for one tile, without its margins."""
        tile = images[..., row.seen, column.seen]
        for output in self.sampler(tile, seed):
            height, width = size_of(output)
            require(
                (height * self.stride, width * self.stride) == size_of(tile),
                f"A tile of {size_of(tile)} gave an output of {size_of(output)}, which is not a "
                f"stride of {self.stride}. Give Tiled the network's own stride.",
            )
            yield output[..., row.kept, column.kept]

    def _spans(self, length: int) -> list[_Span]:
        """Return the tiles along an axis of the image. Their kept parts cover it exactly once."""
        units = self.side // self._unit
        side = units * self._unit
        margin = max(units // _MARGIN_DIVISOR, 1) * self._unit
        starts = range(0, max(length - 2 * margin, 1), side - 2 * margin)

        spans = []
        for start in starts:
            kept_start = 0 if start == starts[0] else margin // self.stride
            kept_stop = None if start == starts[-1] else (side - margin) // self.stride
            spans.append(_Span(seen=slice(start, start + side), kept=slice(kept_start, kept_stop)))
        return spans
