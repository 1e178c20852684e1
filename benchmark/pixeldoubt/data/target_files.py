"""From the values in a file to class indices, or to metres."""

from collections.abc import Collection, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.images import read_values
from pixeldoubt.errors import UserError, require
from pixeldoubt.targets import HOLE, VOID

Labels = NDArray[np.uint8]
Depth = NDArray[np.float32]


class LabelTable:
    """What each value in a label file means. A value that is both a class's and void is void."""

    def __init__(self, classes: Iterable[Collection[int]], void: Iterable[int]) -> None:
        meanings = {value: index for index, values in enumerate(classes) for value in values}
        meanings |= dict.fromkeys(void, VOID)
        self._values = np.array(sorted(meanings))
        self._labels = np.array([meanings[value] for value in sorted(meanings)], np.uint8)

    @classmethod
    def of_indices(cls, classes: int, void: Iterable[int]) -> Self:
        return cls(([index] for index in range(classes)), void)

    def translate(self, values: NDArray[Any]) -> tuple[Labels, NDArray[np.bool_]]:
        """The labels, and where a value is not in the table. There the label is VOID."""
        rows = np.searchsorted(self._values, values).clip(max=len(self._values) - 1)
        labels, stray = self._labels[rows], self._values[rows] != values
        labels[stray] = VOID
        return labels, stray

    def labels(self, values: NDArray[Any], source: object) -> Labels:
        labels, stray = self.translate(values)
        if stray.any():
            raise UserError(
                f"{source} holds the label {values[stray].min()}, which is neither a class nor "
                f"ignored: the declared values are {_spans(self._values)}. Correct the file or, "
                "in a data set of your own, add the value to `classes` or `ignore`."
            )
        return labels


def read_labels(path: Path, table: LabelTable) -> Labels:
    """Class indices, with VOID where there is none. A palette file's values are its indices."""
    values, palette = read_values(path)
    if palette is not None:
        _check_palette(path, values, palette, table)
    return table.labels(_one_channel(path, values, "label"), path)


def read_colour_labels(path: Path, table: LabelTable) -> tuple[Labels, int]:
    """Class indices from a table of `packed` colours, and how many pixels had a stray colour."""
    values, palette = read_values(path)
    colours = values if palette is None else palette[values]
    require(
        colours.shape[2:] == (3,),
        f"{path} has one channel, but its name is that of a label in colour. Use the original.",
    )
    labels, stray = table.translate(packed(colours))
    require(
        bool(stray.mean() < 0.5),
        f"Most of the colours in {path} are not those of any class. Use the original file.",
    )
    return labels, int(stray.sum())


def packed(colours: Any) -> Any:
    """(..., 3) bytes as one number each."""
    return np.asarray(colours, np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def read_depth(path: Path, units_per_metre: float | None) -> Depth:
    """Depth in metres, with HOLE where there is none. Floats are metres unless a scale is given."""
    values = read_measurements(path)
    if units_per_metre is None:
        require(
            values.dtype.kind == "f",
            f"{path} holds integers of no known scale. Declare units_per_metre, such as 1000 for "
            "millimetres.",
        )
        return with_holes(values)
    require(
        values.itemsize > 1 or units_per_metre < 255,
        f"{path} has 8 bits, too few for depth at {units_per_metre:g} units per metre. "
        "It may be a picture of the depth map; use the 16-bit file.",
    )
    return with_holes(values.astype(np.float64) / units_per_metre)


def read_measurements(path: Path) -> NDArray[Any]:
    """An (H, W) map of quantities. A palette file's values are its grey levels."""
    values, palette = read_values(path)
    return _one_channel(path, values if palette is None else palette[values], "measurement")


def with_holes(metres: NDArray[Any]) -> Depth:
    return np.where(np.isfinite(metres) & (metres > 0), metres, HOLE).astype(np.float32, order="C")


def _one_channel(path: Path, values: NDArray[Any], meaning: str) -> NDArray[Any]:
    if values.ndim == 2:
        return values
    require(
        values.shape[2] <= 4 and bool((values[..., 1:] == values[..., :1]).all()),
        f"{path} is a colour image. Save it with one channel that holds each pixel's {meaning}.",
    )
    return values[..., 0]


def _check_palette(
    path: Path, indices: NDArray[Any], palette: NDArray[np.uint8], table: LabelTable
) -> None:
    """PNG optimisers turn a grey mask into a palette of its levels, in an order of their own."""
    used = np.flatnonzero(np.bincount(indices.ravel()))
    colours = palette[used]
    labels, stray = table.translate(colours[:, 0])
    are_labels = (colours == colours[:, :1]).all() and not stray.any() and len(set(labels)) > 1
    require(
        not (are_labels and ((colours[:, 0] != used) & (labels != VOID)).any()),
        f"{path} has the palette indices {_spans(used)} and the grey levels "
        f"{_spans(np.unique(colours))}, and either could be its labels. Save it without a palette.",
    )


def _spans(values: NDArray[Any]) -> str:
    """Sorted whole numbers, as in "0 to 10, 255"."""
    runs = groupby(enumerate(values.tolist()), lambda pair: pair[1] - pair[0])
    spans = [[value for _, value in run] for _, run in runs]
    return ", ".join(f"{span[0]} to {span[-1]}" if span[1:] else f"{span[0]}" for span in spans)
