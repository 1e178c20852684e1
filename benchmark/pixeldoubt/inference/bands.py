"""A photo's maps at its own size, exactly as they are scored, in memory that the maps bound.

All the class probabilities of a camera's photo would fill gigabytes, and an entropy cannot be
resized after the fact. So the samples wait in temporary files, and are read a band of rows at a
time.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from pixeldoubt.common.resampling import Band, Size, size_of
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
    with TemporaryDirectory() as folder:
        paths, grids = [], set()
        for index, arrays in enumerate(outputs):
            paths.append({name: Path(folder, f"{index}-{name}.npy") for name in arrays})
            for name, values in arrays.items():
                np.save(paths[-1][name], values.cpu().contiguous().numpy())
                grids.add(size_of(values))

        def parts(rows: slice) -> Iterator[Arrays]:
            for sample in paths:
                stored = {name: np.load(path, "r")[..., rows, :] for name, path in sample.items()}
                yield {name: torch.tensor(values, device=device) for name, values in stored.items()}

        (height, width), *others = grids
        if others or height > size[0] or width > size[1]:
            yield slice(None), size, parts(slice(None))
            return
        for start in range(0, size[0], step):
            band = Band(size, rows := slice(start, start + step), height)
            yield rows, band, parts(band.source)
