"""Cutting an image's weight samples into bands of rows, so that a large photo fits in memory.

All the class probabilities of a camera's photo would fill gigabytes, and an entropy cannot be
resized after the fact. So the samples wait in a temporary file, and are combined band by band.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pixeldoubt.common.resampling import Band, Size, size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.inference.weight_samples import Decoder, WeightSample

_VALUES_ON_A_CPU = 2**22
_VALUES_ON_A_GPU = 2**26
"""The most values in a band, which are a sample's channels times the band's pixels."""
_LEAST_ROWS = 8
"""Each band resizes its own rows of the output, which would be most of a thinner band's work."""


class BandOfSamples(NamedTuple):
    """Some rows of a photo, and the part of every sample that their maps are made from."""

    rows: slice
    size: Size
    """The size at which to decode the samples."""
    samples: Iterable[WeightSample]


def bands(samples: Iterator[WeightSample], size: Size) -> Iterator[BandOfSamples]:
    """Yield the bands of a photo of this size, from top to bottom. A small photo is one band."""
    first = next(samples)
    samples = chain([first], samples)
    height, width = size
    channels = sum(values.shape[1] for values in first.arrays.values())
    device = next(iter(first.arrays.values())).device
    most_values = _VALUES_ON_A_CPU if device.type == "cpu" else _VALUES_ON_A_GPU
    rows_per_band = max(most_values // (channels * width), _LEAST_ROWS)
    if rows_per_band >= height:
        yield BandOfSamples(slice(None), size, samples)
        return

    with Spool[NDArray[Any]]() as spool:
        stored = _SamplesByRow(samples, spool, device)
        (grid_height, grid_width), *other_grids = stored.grids
        # A band can only be enlarged, and only from a grid that all arrays share.
        if other_grids or grid_height > height or grid_width > width:
            yield BandOfSamples(slice(None), size, stored.cropped(slice(None)))
            return
        for start in range(0, height, rows_per_band):
            rows = slice(start, start + rows_per_band)
            band = Band(size, rows, grid_height)
            yield BandOfSamples(rows, band, stored.cropped(band.source))


class _SamplesByRow:
    """The arrays of weight samples in a temporary file, from which any rows can be read."""

    def __init__(
        self, samples: Iterable[WeightSample], spool: Spool[NDArray[Any]], device: torch.device
    ) -> None:
        self._spool = spool
        self._device = device
        self._samples: list[tuple[dict[str, list[int]], Decoder]] = []
        self.grids: set[Size] = set()
        for sample in samples:
            row_indices = {}
            for name, values in sample.arrays.items():
                rows = np.moveaxis(values.cpu().contiguous().numpy(), -2, 0)
                row_indices[name] = spool.extend(rows)
                self.grids.add(size_of(values))
            self._samples.append((row_indices, sample.decoder))

    def cropped(self, rows: slice) -> Iterator[WeightSample]:
        """Yield each sample with only these rows of its arrays."""
        for row_indices, decoder in self._samples:
            arrays = {}
            for name, indices in row_indices.items():
                values = np.stack([self._spool[index] for index in indices[rows]], axis=-2)
                arrays[name] = torch.from_numpy(values).to(self._device)
            yield WeightSample(arrays, decoder)
