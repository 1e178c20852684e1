"""A photo's maps at its own size, exactly as they are scored, in memory that the maps bound.

All the class probabilities of a camera's photo would fill gigabytes, and an entropy cannot be
resized after the fact. So the samples wait in a temporary file, and are read a band of rows at a
time.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pixeldoubt.common.resampling import Band, Size, size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.inference.arrays import Arrays

_ON_A_CPU, _ON_A_GPU = 2**22, 2**26
"""The values in a band: a sample's channels times its pixels."""
_LEAST_ROWS = 8
"""Each band widens its rows of the output anew, which would be most of a thinner one's work."""


def bands(outputs: Iterator[Arrays], size: Size) -> Iterator[tuple[slice, Size, Iterable[Arrays]]]:
    """The rows of each band, its grid, and the part of every sample that it is made from."""
    first = next(outputs)
    outputs, channels = chain([first], outputs), sum(x.shape[1] for x in first.values())
    device = next(iter(first.values())).device
    step = max(
        (_ON_A_CPU if device.type == "cpu" else _ON_A_GPU) // (channels * size[1]), _LEAST_ROWS
    )
    if step >= size[0]:
        yield slice(None), size, outputs
        return
    with Spool[NDArray[Any]]() as stored_rows:
        # For each sample, the indices in the spool of each array's rows.
        samples: list[dict[str, range]] = []
        grids: set[Size] = set()
        for arrays in outputs:
            samples.append({})
            for name, values in arrays.items():
                first_row = len(stored_rows)
                stored_rows.extend(np.moveaxis(values.cpu().contiguous().numpy(), -2, 0))
                samples[-1][name] = range(first_row, len(stored_rows))
                grids.add(size_of(values))

        def joined(indices: range) -> torch.Tensor:
            values = np.stack([stored_rows[index] for index in indices], axis=-2)
            return torch.from_numpy(values).to(device)

        def parts(rows: slice) -> Iterator[Arrays]:
            for sample in samples:
                yield {name: joined(indices[rows]) for name, indices in sample.items()}

        (height, width), *others = grids
        if others or height > size[0] or width > size[1]:
            yield slice(None), size, parts(slice(None))
            return
        for start in range(0, size[0], step):
            band = Band(size, rows := slice(start, start + step), height)
            yield rows, band, parts(band.source)
