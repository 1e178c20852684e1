"""Reading masks: from the values or the colours in a file to class indices."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import VOID
from pixeldoubt.data.files.targets import StoredValues, pack_colours, read_values
from pixeldoubt.errors import UserError, first_few, require

Labels = NDArray[np.uint8]
"""Class indices, with VOID where there is no label."""

_GREY_TO_RGB = 0x010101
"""A grey level times this is its colour, as 0xRRGGBB."""
_BLACK = 0x000000
_WHITE_VALUES = 255, 65535
_MOST_UNDECLARED_LABELS = 4
"""More undeclared values than this, in a mask of two classes, suggest blurred edges."""


class Mask(NamedTuple):
    """The (H, W) labels in a mask's file."""

    labels: Labels
    looks: Mapping[int, str] = {}
    """How the file shows some of the classes, such as `{0: "#000000", 1: "white"}`.

    Files that disagree on this would be misread, so a data set's masks are compared by it."""


class LabelTable:
    """The class that each value in a mask's file stands for.

    Args:
        classes: For each class, the values that stand for it.
        void: The values that mean no label. A value that is also a class's is void.

    Attributes:
        values: All the declared values, sorted.
        classes: The number of classes that have a value.
    """

    def __init__(self, classes: Iterable[Collection[int]], void: Iterable[float]) -> None:
        label_of_value = {}
        for label, values in enumerate(classes):
            for value in values:
                label_of_value[value] = label
        for void_value in void:
            label_of_value[int(void_value)] = VOID

        sorted_values = sorted(label_of_value)
        self.values = np.array(sorted_values)
        self._labels = np.array([label_of_value[value] for value in sorted_values], np.uint8)
        self.classes = len(set(label_of_value.values()) - {VOID})

    @classmethod
    def of_indices(cls, classes: int, void: Iterable[float]) -> Self:
        """Return the table in which each class's value is its index."""
        return cls([[label] for label in range(classes)], void)

    @classmethod
    def of_mapping(cls, classes: int, label_of_value: Mapping[int, int]) -> Self:
        """Return the table for a mapping from each value to a class's index, or to VOID."""

        def values_of(label: int) -> list[int]:
            return [value for value in label_of_value if label_of_value[value] == label]

        return cls([values_of(label) for label in range(classes)], void=values_of(VOID))

    def translate(self, values: NDArray[Any]) -> tuple[Labels, NDArray[np.bool_]]:
        """Return the labels, and the mask of the undeclared values, whose label is VOID."""
        rows = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        labels = self._labels[rows]
        is_undeclared = self.values[rows] != values
        labels[is_undeclared] = VOID
        return labels, is_undeclared

    def labels(self, values: NDArray[Any], source: object) -> Labels:
        """Return the labels, or refuse an undeclared value with an error that names `source`."""
        labels, is_undeclared = self.translate(values)
        if is_undeclared.any():
            raise self._undeclared_values_error(source, np.unique(values[is_undeclared]).tolist())
        return labels

    def _undeclared_values_error(self, source: object, undeclared: list[float]) -> UserError:
        cause = (
            f"{source} holds the label {first_few(undeclared)}, which is neither a class nor "
            f"ignored: the declared values are {_as_ranges(self.values)}."
        )
        if self.classes == 2 and len(undeclared) > _MOST_UNDECLARED_LABELS:
            return UserError(
                f"{cause} A mask that was once a JPEG, or was resized smoothly, has so many "
                "shades. Save it with one value for each class. If they are all labels, give each "
                "its class in `labels`."
            )
        return UserError(
            f"{cause} Correct the file. Or, in a data set of your own, give a value its class, as "
            f"in `labels: {{{undeclared[-1]}: NAME}}`; `ignore` is only for one that means no "
            "label."
        )


class MaskReader:
    """Reads masks as class indices, and refuses those whose values could be misread.

    Args:
        by_colour: The table's values are colours, as 0xRRGGBB.
        is_binary: The table takes both 1 and white for the second of two classes.
    """

    def __init__(self, table: LabelTable, by_colour: bool = False, is_binary: bool = False) -> None:
        self._table = table
        self._by_colour = by_colour
        self._is_binary = is_binary

    @classmethod
    def of_indices(cls, classes: int, void: Collection[float]) -> Self:
        """Return a reader of masks that hold class indices.

        The second of two classes may also be stored as white, unless 0, 1 or 255 is void.
        """
        if classes == 2 and {0, 1, 255}.isdisjoint(void):
            return cls(LabelTable([[0], [1, *_WHITE_VALUES]], void), is_binary=True)
        return cls(LabelTable.of_indices(classes, void))

    @classmethod
    def of_declared(cls, classes: int, meanings: Mapping[int | str, int]) -> Self:
        """Return a reader of masks whose values or colours a data set declares.

        Args:
            meanings: A class's index, or VOID, for each value and each colour, such as "#ff0000".
                If there are colours, a value from 0 to 255 stands for that grey.
        """
        label_of_value = {}
        label_of_colour = {}
        for key, label in meanings.items():
            if isinstance(key, str):
                label_of_colour[int(key.removeprefix("#"), 16)] = label
            else:
                label_of_value[key] = label
        if not label_of_colour:
            return cls(LabelTable.of_mapping(classes, label_of_value))

        for value, label in label_of_value.items():
            if 0 <= value <= 255:
                label_of_colour.setdefault(value * _GREY_TO_RGB, label)
        return cls(LabelTable.of_mapping(classes, label_of_colour), by_colour=True)

    def __call__(self, path: Path) -> Mask:
        """Return the mask in a file."""
        stored = read_values(path)
        if self._by_colour:
            return self._from_colours(path, stored.shown)
        if stored.palette is not None:
            return self._from_palette(path, stored, stored.palette)
        if stored.values.ndim == 3:
            raise _undeclared_colours_error(path, _packed_colours(path, stored.values))

        mask = self._from_values(path, stored.values)
        # A plain file shows 0 as black, which the data set's palette files must agree with.
        is_black = stored.values == 0
        if not is_black.any():
            return mask
        black_label = int(mask.labels.flat[is_black.argmax()])
        return Mask(mask.labels, {black_label: _colour_name(_BLACK), **mask.looks})

    def _from_colours(self, path: Path, shown: NDArray[Any]) -> Mask:
        colours = _packed_colours(path, shown)
        labels, is_undeclared = self._table.translate(colours)
        if is_undeclared.any():
            raise _undeclared_colours_error(path, colours[is_undeclared])
        return Mask(labels)

    def _from_values(self, path: Path, values: NDArray[Any]) -> Mask:
        """Return the mask of (H, W) values. A binary mask may hold 1 or white, but not both."""
        labels = self._table.labels(values, path)
        if not self._is_binary:
            return Mask(labels)
        foreground = values[labels == 1]
        if foreground.size == 0:
            return Mask(labels)
        require(
            foreground.min() == foreground.max(),
            f"{path} holds both 1 and {foreground.max():g}, in a data set of two classes. Add the "
            "latter to `ignore` if it means no label, or give each its class in `labels`.",
        )
        return Mask(labels, looks={1: "1" if foreground[0] == 1 else "white"})

    def _from_palette(self, path: Path, stored: StoredValues, palette: NDArray[np.uint8]) -> Mask:
        """Return the mask of a palette file. Its labels are its indices, or else its grey levels.

        PNG optimisers turn a grey mask into a palette of its levels, in an order of their own.
        """
        indices = np.flatnonzero(np.bincount(stored.values.ravel()))
        # A picture with one pixel for each entry in use: (1, N) if all are grey, or (1, N, 3).
        swatches = StoredValues(indices[None], palette).shown
        colour_names = [_colour_name(colour) for colour in _packed_colours(path, swatches)[0]]

        is_grey = swatches.ndim == 2
        if is_grey and self._labels_are_grey_levels(path, indices, swatches[0], len(palette)):
            mask = self._from_values(path, stored.shown)
            entry_labels, _ = self._table.translate(swatches[0])
            looks = dict(zip(entry_labels.tolist(), colour_names, strict=True))
            return Mask(mask.labels, {**looks, **mask.looks})

        mask = self._from_values(path, stored.values)
        entry_labels, _ = self._table.translate(indices)
        return Mask(mask.labels, dict(zip(entry_labels.tolist(), colour_names, strict=True)))

    def _labels_are_grey_levels(
        self, path: Path, indices: NDArray[Any], levels: NDArray[Any], palette_length: int
    ) -> bool:
        """Return whether a grey palette's levels are the labels, and not its indices.

        A file in which either could be meant is refused.

        Args:
            indices: (N,) the palette's entries that are in use.
            levels: (N,) the grey level of each of those entries.
        """
        by_level, is_undeclared_level = self._table.translate(levels)
        if is_undeclared_level.any():
            return False
        by_index, is_undeclared_index = self._table.translate(indices)
        if is_undeclared_index.any():
            return True

        differs = by_level != by_index
        # The two traces of an optimiser: it reorders the entries, and drops the unused ones.
        is_reordered = len(set(by_level)) > 1 and (differs & (by_level != VOID)).any()
        is_trimmed = palette_length < self._table.classes and differs.any()
        # Nobody chooses grey level 1 as the colour of class 1. Such a palette was a grey image.
        has_level_equal_to_index = ((levels == indices) & (indices > 0)).any()
        if has_level_equal_to_index and not is_reordered:
            return True
        if is_reordered or is_trimmed:
            example = _colour_name(int(levels[0]) * _GREY_TO_RGB)
            raise UserError(
                f"{path} stores the values {_as_ranges(indices)} and shows the grey levels "
                f"{_as_ranges(np.unique(levels))} for them in its own way, and either could be its "
                "labels. Save it as a plain grey PNG, or give each colour on the screen its class, "
                f'as in `labels: {{"{example}": NAME}}`.'
            )
        return False


def read_colour_labels(path: Path, table: LabelTable) -> tuple[Labels, int]:
    """Return the labels of a colour mask, and how many pixels are void for an unknown colour.

    Args:
        table: Its values are colours, as 0xRRGGBB.
    """
    colours = _packed_colours(path, read_values(path).shown)
    labels, is_undeclared = table.translate(colours)
    require(
        bool(is_undeclared.mean() < 0.5),
        f"Most of the colours in {path} are not those of any class, though its name is that of a "
        "label in colour. Use the original file.",
    )
    return labels, int(is_undeclared.sum())


def _packed_colours(path: Path, shown: NDArray[Any]) -> NDArray[np.int32]:
    """Return the (H, W) colours of a grey or an RGB image, as 0xRRGGBB."""
    is_grey = shown.ndim == 2
    require(
        (is_grey or shown.shape[2:] == (3,)) and shown.dtype == np.uint8,
        f"{path} holds {shown.dtype} of shape {shown.shape}, which is neither one channel of "
        "labels nor colours of 8 bits. Save it as one of those, as its data set declares.",
    )
    return shown.astype(np.int32) * _GREY_TO_RGB if is_grey else pack_colours(shown)


def _undeclared_colours_error(path: Path, colours: NDArray[np.int32]) -> UserError:
    names = [_colour_name(colour) for colour in np.unique(colours)]
    return UserError(
        f"{path} is a colour image, and no class has the colour {first_few(names)}. Save it with "
        "one channel that holds each pixel's label. Or, in a data set of your own, give each "
        f'colour its class, in quotes, as in `labels: {{"{names[-1]}": NAME}}`.'
    )


def _colour_name(colour: int) -> str:
    return f"#{colour:06x}"


def _as_ranges(values: NDArray[Any]) -> str:
    """Return sorted whole numbers as a text such as "0 to 10, 255"."""
    runs: list[list[int]] = []
    for value in values.tolist():
        if runs and value == runs[-1][-1] + 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
