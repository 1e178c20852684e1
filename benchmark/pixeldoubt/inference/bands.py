"""Cutting an image's weight samples into bands of rows, which are combined one at a time.

The class probabilities of a whole image can fill gigabytes, and every pass over them would go
through main memory. Those of a band stay in the processor's cache, and are reduced there to a few
planes. Each band needs every sample, so the samples wait, still on their own coarse grid.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.resampling import Band, Size, size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.inference.weight_samples import WeightSample

_VALUES_ON_A_CPU = 2**20
_VALUES_ON_A_GPU = 2**26
"""The most values in a band, which are a sample's channels times the band's pixels."""
_LEAST_ROWS = 16
"""Each band resizes its own rows of the output, which would be most of a thinner band's work."""
_MOST_WHOLE_VALUES = 2**26
"""An image of more values than this is cut even where that is slower, to save memory."""
_MOST_HELD_BYTES = 2**26
"""Several samples wait in memory up to this size, and beyond it in a temporary file."""
_LEAST_ENLARGEMENT = 4
"""Samples go to a file only if the image has at least this many times their pixels."""


class BandOfSamples(NamedTuple):
    """Some rows of a photo, and the part of every sample that their maps are made from."""

    rows: slice
    size: Size
    """The size at which to decode the samples."""
    samples: Iterable[WeightSample]


class JoinedBands:
    """Whole (..., H, W) maps, which are filled in band by band.

    Args:
        device: Where the maps are kept. By default it is where the bands are.
    """

    def __init__(self, size: Size, device: torch.device | None = None) -> None:
        self.maps: dict[str, Tensor] = {}
        self._size = size
        self._device = device

    def add(self, rows: slice, parts: dict[str, Tensor]) -> None:
        """Put one band's part of each map in its place."""
        for name, part in parts.items():
            device = self._device or part.device
            if size_of(part) == self._size:
                self.maps[name] = part.to(device)
                continue
            if name not in self.maps:
                self.maps[name] = part.new_empty(*part.shape[:-2], *self._size, device=device)
            # A band of very sure logits comes in float64, though those before it may not have.
            whole = self.maps[name].to(torch.promote_types(self.maps[name].dtype, part.dtype))
            whole[..., rows, :] = part
            self.maps[name] = whole


def bands(samples: Iterator[WeightSample], size: Size) -> Iterator[BandOfSamples]:
    """Yield the bands of a photo of this size, from top to bottom. A small photo is one band."""
    held = deque([next(samples)])
    channels = sum(values.shape[1] for values in held[0].arrays.values())
    device = next(iter(held[0].arrays.values())).device
    most_values = _VALUES_ON_A_CPU if device.type == "cpu" else _VALUES_ON_A_GPU
    rows_per_band = max(most_values // (channels * size[1]), _LEAST_ROWS)
    fits_whole = channels * math.prod(size) <= _MOST_WHOLE_VALUES
    is_coarse = all(
        _LEAST_ENLARGEMENT * math.prod(size_of(values)) <= math.prod(size)
        for values in held[0].arrays.values()
    )

    if rows_per_band >= size[0] or not held[0].is_pointwise:
        yield BandOfSamples(slice(None), size, _held_and_rest(held, samples))
    elif _hold_until_full(held, samples):
        yield from _cut(_SamplesInMemory(held), size, rows_per_band)
    elif fits_whole and not is_coarse:
        yield BandOfSamples(slice(None), size, _held_and_rest(held, samples))
    else:
        with Spool[NDArray[Any]]() as spool:
            stored = _SamplesInAFile(_held_and_rest(held, samples), spool, device)
            yield from _cut(stored, size, rows_per_band)


def _hold_until_full(held: deque[WeightSample], rest: Iterator[WeightSample]) -> bool:
    """Add further samples to the held ones while memory allows. Return whether all have fitted."""
    sample_bytes = sum(values.nbytes for values in held[0].arrays.values())
    for sample in rest:
        held.append(sample)
        if len(held) * sample_bytes > _MOST_HELD_BYTES:
            return False
    return True


def _held_and_rest(
    held: deque[WeightSample], rest: Iterator[WeightSample]
) -> Iterator[WeightSample]:
    """Yield the held samples, each of which is then let go of, and then the rest."""
    while held:
        yield held.popleft()
    yield from rest


def _cut(
    samples: "_SamplesInMemory | _SamplesInAFile", size: Size, rows_per_band: int
) -> Iterator[BandOfSamples]:
    height, width = size
    grid, *other_grids = samples.grids
    is_enlarged = grid[0] <= height and grid[1] < width
    if other_grids or not (is_enlarged or grid == size):
        yield BandOfSamples(slice(None), size, samples.cropped(slice(None)))
        return
    for start in range(0, height, rows_per_band):
        rows = slice(start, min(start + rows_per_band, height))
        if is_enlarged:
            band = Band(size, rows, grid[0])
            yield BandOfSamples(rows, band, samples.cropped(band.source))
        else:
            yield BandOfSamples(rows, (rows.stop - start, width), samples.cropped(rows))


class _SamplesInMemory:
    """Weight samples, of which any rows can be taken."""

    def __init__(self, samples: Iterable[WeightSample]) -> None:
        self._samples = list(samples)
        self.grids = {size_of(x) for sample in self._samples for x in sample.arrays.values()}

    def cropped(self, rows: slice) -> Iterator[WeightSample]:
        """Yield each sample with only these rows of its arrays."""
        for sample in self._samples:
            arrays = {name: x[..., rows, :].contiguous() for name, x in sample.arrays.items()}
            yield WeightSample(arrays, sample.decoder)


class _SamplesInAFile:
    """The arrays of weight samples in a temporary file, from which any rows can be read."""

    def __init__(
        self, samples: Iterable[WeightSample], spool: Spool[NDArray[Any]], device: torch.device
    ) -> None:
        self._spool = spool
        self._device = device
        self._samples: list[tuple[dict[str, list[int]], WeightSample]] = []
        self.grids: set[Size] = set()
        for sample in samples:
            row_indices = {}
            for name, values in sample.arrays.items():
                rows = np.moveaxis(values.cpu().contiguous().numpy(), -2, 0)
                row_indices[name] = spool.extend(rows)
                self.grids.add(size_of(values))
            self._samples.append((row_indices, WeightSample({}, sample.decoder)))

    def cropped(self, rows: slice) -> Iterator[WeightSample]:
        """Yield each sample with only these rows of its arrays."""
        for row_indices, sample in self._samples:
            arrays = {}
            for name, indices in row_indices.items():
                values = np.stack([self._spool[index] for index in indices[rows]], axis=-2)
                arrays[name] = torch.from_numpy(values).to(self._device)
            yield replace(sample, arrays=arrays)
