"""From the values or the colours in a mask to class indices."""

from collections.abc import Collection, Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import VOID
from pixeldoubt.data.files.targets import Stored, packed, read_values
from pixeldoubt.errors import UserError, first_few, require

Labels = NDArray[np.uint8]

_GREY = 0x010101
_WHITES = 255, 65535
_MANY_SHADES = 4


class Mask(NamedTuple):
    labels: Labels
    looks: Mapping[int, str] = {}
    """How the file shows each class, where files that disagree on that would be misread."""


class LabelTable:
    """What each value in a label file means. A value that is both a class's and void is void."""

    def __init__(self, classes: Iterable[Collection[int]], void: Iterable[float]) -> None:
        meanings = {value: index for index, values in enumerate(classes) for value in values}
        meanings |= dict.fromkeys(map(int, void), VOID)
        self.values = np.array(sorted(meanings))
        self._labels = np.array([meanings[value] for value in sorted(meanings)], np.uint8)
        self.classes = len(set(meanings.values()) - {VOID})

    @classmethod
    def of_indices(cls, classes: int, void: Iterable[float]) -> Self:
        return cls(([index] for index in range(classes)), void)

    def translate(self, values: NDArray[Any]) -> tuple[Labels, NDArray[np.bool_]]:
        """The labels, and where a value is not in the table. There the label is VOID."""
        rows = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        labels, stray = self._labels[rows], self.values[rows] != values
        labels[stray] = VOID
        return labels, stray

    def labels(self, values: NDArray[Any], source: object) -> Labels:
        labels, stray = self.translate(values)
        if stray.any():
            found = np.unique(values[stray]).tolist()
            if self.classes == 2 and len(found) > _MANY_SHADES:
                raise UserError(
                    f"{source} holds the label {first_few(found)}, which is neither a class nor "
                    f"ignored: the declared values are {_spans(self.values)}. A mask that was once "
                    "a JPEG, or was resized smoothly, has so many shades. Save it with one value "
                    "for each class. If they are all labels, give each its class in `labels`."
                )
            raise UserError(
                f"{source} holds the label {first_few(found)}, which is neither a class nor ignored: "
                f"the declared values are {_spans(self.values)}. Correct the file. Or, in a data "
                f"set of your own, give a value its class, as in `labels: {{{found[-1]}: NAME}}`; "
                "`ignore` is only for one that means no label."
            )
        return labels


class MaskReader:
    """Reads masks into class indices, with VOID where there is none.

    Args:
        by_colour: The table is of `packed` colours, and not of values.
        is_binary: The table takes both 1 and white for the second of two classes.
    """

    def __init__(self, table: LabelTable, by_colour: bool = False, is_binary: bool = False) -> None:
        self._table, self._by_colour, self._is_binary = table, by_colour, is_binary

    @classmethod
    def of_indices(cls, classes: int, void: Collection[float]) -> Self:
        """Each value is its class's index. Of two classes, the second may be white as well."""
        if classes == 2 and not {0, 1, 255} & set(void):
            return cls(LabelTable([[0], [1, *_WHITES]], void), is_binary=True)
        return cls(LabelTable.of_indices(classes, void))

    @classmethod
    def of_declared(cls, classes: int, meanings: Mapping[int | str, int]) -> Self:
        """From a class's index, or VOID, for each value and each colour, as in "#ff0000"."""
        colours = {int(k[1:], 16): x for k, x in meanings.items() if isinstance(k, str)}
        values = {k: x for k, x in meanings.items() if isinstance(k, int)}
        greys = {k * _GREY: x for k, x in values.items() if 0 <= k <= 255}

        def table(of: dict[int, int]) -> LabelTable:
            *each, void = ([k for k in of if of[k] == x] for x in (*range(classes), VOID))
            return LabelTable(each, void)

        return cls(table(greys | colours if colours else values), by_colour=bool(colours))

    def __call__(self, path: Path) -> Mask:
        stored = read_values(path)
        if self._by_colour:
            colours = _colours(path, stored.shown)
            labels, stray = self._table.translate(colours)
            if stray.any():
                raise _undeclared_colours(path, colours[stray])
            return Mask(labels)
        if stored.palette is not None:
            return self._of_palette(path, stored, stored.palette)
        if stored.values.ndim == 3:
            raise _undeclared_colours(path, _colours(path, stored.values))
        mask, black = self._of_values(path, stored.values), np.flatnonzero(stored.values == 0)[:1]
        looks = dict.fromkeys(mask.labels.flat[black].tolist(), _colour_name(0))
        return mask._replace(looks={**looks, **mask.looks})

    def _of_values(self, path: Path, values: NDArray[Any]) -> Mask:
        labels = self._table.labels(values, path)
        if not self._is_binary or not (second := values[labels == 1]).size:
            return Mask(labels)
        require(
            second.min() == second.max(),
            f"{path} holds both 1 and {second.max():g}, in a data set of two classes. Add the "
            "latter to `ignore` if it means no label, or give each its class in `labels`.",
        )
        return Mask(labels, {1: "1" if second[0] == 1 else "white"})

    def _of_palette(self, path: Path, stored: Stored, palette: NDArray[np.uint8]) -> Mask:
        """By its indices, unless only its grey levels are declared.

        PNG optimisers turn a grey mask into a palette of its levels, in an order of their own.
        """
        used = np.flatnonzero(np.bincount(stored.values.ravel()))
        shown = Stored(used[None], palette).shown
        by_index, stray = self._table.translate(used)
        colours = list(map(_colour_name, _colours(path, shown)[0]))
        if shown.ndim == 2 and not self._table.translate(shown)[1].any():
            by_level = self._table.labels(shown[0], path)
            differ = by_level != by_index
            is_reordered = len(set(by_level)) > 1 and (differ & (by_level != VOID)).any()
            is_trimmed = len(palette) < self._table.classes and differ.any()
            has_a_level_as_index = ((shown[0] == used) & (used > 0)).any()  # no choice of colour
            if stray.any() or (has_a_level_as_index and not is_reordered):
                mask = self._of_values(path, stored.shown)
                looks = dict(zip(by_level.tolist(), colours, strict=True))
                return mask._replace(looks={**looks, **mask.looks})
            require(
                not (is_reordered or is_trimmed),
                f"{path} stores the values {_spans(used)} and shows the grey levels "
                f"{_spans(np.unique(shown))} for them in its own way, and either could be its "
                "labels. Save it as a plain grey PNG, or give each colour on the screen its class, "
                f'as in `labels: {{"{colours[0]}": NAME}}`.',
            )
        looks = dict(zip(by_index.tolist(), colours, strict=True))
        return Mask(self._of_values(path, stored.values).labels, looks)


def read_colour_labels(path: Path, table: LabelTable) -> tuple[Labels, int]:
    """Class indices from a table of `packed` colours, and how many pixels had a stray colour."""
    labels, stray = table.translate(_colours(path, read_values(path).shown))
    require(
        bool(stray.mean() < 0.5),
        f"Most of the colours in {path} are not those of any class, though its name is that of a "
        "label in colour. Use the original file.",
    )
    return labels, int(stray.sum())


def _colours(path: Path, shown: NDArray[Any]) -> NDArray[np.int32]:
    require(
        shown.shape[2:] in ((), (3,)) and shown.dtype == np.uint8,
        f"{path} holds {shown.dtype} of shape {shown.shape}, which is neither one channel of "
        "labels nor colours of 8 bits. Save it as one of those, as its data set declares.",
    )
    return packed(shown) if shown.ndim == 3 else shown.astype(np.int32) * _GREY


def _undeclared_colours(path: Path, colours: NDArray[np.int32]) -> UserError:
    found = list(map(_colour_name, np.unique(colours)))
    return UserError(
        f"{path} is a colour image, and no class has the colour {first_few(found)}. Save it with one "
        "channel that holds each pixel's label. Or, in a data set of your own, give each colour "
        f'its class, in quotes, as in `labels: {{"{found[-1]}": NAME}}`.'
    )


def _colour_name(colour: int) -> str:
    return f"#{colour:06x}"


def _spans(values: NDArray[Any]) -> str:
    """Sorted whole numbers, as in "0 to 10, 255"."""
    runs = groupby(enumerate(values.tolist()), lambda pair: pair[1] - pair[0])
    spans = [[value for _, value in run] for _, run in runs]
    return ", ".join(f"{span[0]} to {span[-1]}" if span[1:] else f"{span[0]}" for span in spans)
