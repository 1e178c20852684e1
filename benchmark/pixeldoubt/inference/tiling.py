"""Images that are too large for one pass."""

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

_GRID = 32
"""Tiles start at its multiples, so that they are pooled as the whole image would be."""


class _Span(NamedTuple):
    seen: slice
    """Of the image."""
    kept: slice
    """Of the tile's output."""


@dataclass(frozen=True)
class Tiled:
    """Each sample is put together from overlapping tiles of at most `side` pixels each way.

    The outer eighth of a tile, on each side that has a neighbour, only gives context. The tiles of
    a sample have one seed, and so lose the same channels. One tile gives all its samples before
    the next begins, and they wait in a temporary file.

    Args:
        stride: How many times coarser than its input the network's output is.
    """

    sampler: WeightSampler
    side: int
    stride: int = 1

    def __post_init__(self) -> None:
        least = 4 * self._unit
        require(self.side >= least, f"--tile must be at least {least} pixels, not {self.side}.")

    @property
    def samples(self) -> int:
        return self.sampler.samples

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        if max(size_of(images)) <= self.side:
            yield from self.sampler(images, seed)
            return
        height, width = (math.ceil(x / self.stride) * self.stride for x in size_of(images))
        images, rows, columns = (
            resample(images, (height, width)),
            *map(self._spans, (height, width)),
        )
        with Spool[NDArray[Any]]() as tiles:
            indices_by_sample: list[list[int]] = [[] for _ in range(self.samples)]
            for row, column in product(rows, columns):
                outputs = self._kept(images, seed, row, column)
                for indices, output in zip(indices_by_sample, outputs, strict=True):
                    indices.append(tiles.append(at_least_float32(output).cpu().numpy()))
            for indices in indices_by_sample:
                grid = np.reshape(indices, (len(rows), len(columns)))
                whole = np.block([[tiles[index] for index in grid_row] for grid_row in grid])
                yield torch.from_numpy(whole).to(images.device)

    @property
    def _unit(self) -> int:
        return math.lcm(_GRID, self.stride)

    def _kept(self, images: Tensor, seed: int, row: _Span, column: _Span) -> Iterator[Tensor]:
        tile = images[..., row.seen, column.seen]
        for output in self.sampler(tile, seed):
            require(
                tuple(side * self.stride for side in size_of(output)) == size_of(tile),
                f"A tile of {size_of(tile)} gave an output of {size_of(output)}, which is not a "
                f"stride of {self.stride}. Give Tiled the network's own stride.",
            )
            yield output[..., row.kept, column.kept]

    def _spans(self, length: int) -> list[_Span]:
        units = self.side // self._unit
        side, margin = units * self._unit, max(units // 8, 1) * self._unit
        starts = range(0, max(length - 2 * margin, 1), side - 2 * margin)
        first, last = margin // self.stride, (side - margin) // self.stride
        return [
            _Span(
                slice(start, start + side),
                slice(first if start else 0, None if start == starts[-1] else last),
            )
            for start in starts
        ]
