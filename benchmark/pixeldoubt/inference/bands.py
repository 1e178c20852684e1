"""A photo's maps at its own size, exactly as they are scored, in memory that the maps bound.

All the class probabilities of a camera's photo would fill gigabytes, and an entropy cannot be
resized after the fact. So the head's outputs wait in temporary files, and are read a band of rows
at a time.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.conformal import Conformal
from pixeldoubt.inference.prediction import Prediction
from pixeldoubt.inference.predictor import BasePredictor
from pixeldoubt.resampling import Band, Size, size_of

_ON_A_CPU, _ON_A_GPU = 2**22, 2**26
"""The values in a band: the head's channels times its pixels."""
_LEAST_ROWS = 8
"""Each band widens its rows of the output anew, which would be most of a thinner one's work."""


def maps_of(
    predictor: BasePredictor,
    image: Tensor,
    key: str,
    size: Size,
    conformal: Conformal[Any] | None = None,
) -> Prediction:
    """The maps alone, on the CPU. The arguments are those of a predictor's call."""
    maps: dict[str, Tensor] = {}
    for rows, grid, outputs in _bands(predictor.outputs(image, key), size):
        found = COMBINE[predictor.task](predictor.read(outputs, key, grid), None)
        for name, part in (found.planes | (conformal.bounds(found) if conformal else {})).items():
            if name not in maps:
                maps[name] = torch.empty(*part.shape[:-2], *size, dtype=part.dtype)
            maps[name][..., rows, :] = part
    return Prediction(*map(maps.pop, ("prediction", "aleatoric", "epistemic")), bounds=maps)


def _bands(outputs: Iterator[Tensor], size: Size) -> Iterator[tuple[slice, Size, Iterable[Tensor]]]:
    """The rows of each band, its grid, and the part of every output that it is made from."""
    first = next(outputs)
    outputs, coarse = chain([first], outputs), size_of(first)
    step = max(
        (_ON_A_CPU if first.is_cpu else _ON_A_GPU) // (first.shape[1] * size[1]), _LEAST_ROWS
    )
    if step >= size[0] or coarse[0] > size[0] or coarse[1] > size[1]:
        yield slice(None), size, outputs
        return
    with TemporaryDirectory() as folder:
        paths = []
        for index, output in enumerate(outputs):
            paths.append(Path(folder, f"{index}.npy"))
            np.save(paths[-1], output.float().cpu().contiguous().numpy())

        def parts(rows: slice) -> Iterator[Tensor]:
            for path in paths:
                yield torch.tensor(np.load(path, "r")[..., rows, :], device=first.device)

        for start in range(0, size[0], step):
            band = Band(size, rows := slice(start, start + step), coarse[0])
            yield rows, band, parts(band.source)
