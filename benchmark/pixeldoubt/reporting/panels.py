"""An image beside its maps, with their colour bars."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.evaluation import Example
from pixeldoubt.reporting.colours import NO_TARGET, Colouring, Scale

# In pixels.
_TILE, _TALLEST_TILE = 384, 640
_GAP, _TITLE, _KEY = 8, 30, 76
_DPI = 100


def draw_panel(examples: Sequence[Example], colouring: Colouring, tile: int = _TILE) -> Figure:
    """A row for each example: image, truth, prediction, error, aleatoric and epistemic.

    Without a target there is no truth and no error. `tile` is each map's width in pixels.
    """
    rows = [colouring.layers(example) for example in examples]
    titles = ["image", *rows[0]]
    height, width = examples[0].image.shape[:2]
    factor = min(tile / width, _TALLEST_TILE / height)
    shown = max(round(height * factor), 1), max(round(width * factor), 1)
    full_width = len(titles) * (tile + _GAP) + _GAP
    full_height = _TITLE + len(rows) * (shown[0] + _GAP) + _KEY
    figure = Figure((full_width / _DPI, full_height / _DPI), _DPI)

    def left(column: int) -> int:
        return _GAP + column * (tile + _GAP)

    def paste(picture: NDArray[Any], row: int, column: int) -> None:
        bottom = full_height - _TITLE - row * (shown[0] + _GAP) - shown[0]
        figure.figimage(picture, left(column) + (tile - shown[1]) // 2, bottom)

    scales = {title: colouring.scale(title) for title in rows[0]}
    for row, (example, layers) in enumerate(zip(examples, rows, strict=True)):
        paste(resize_photo(example.image, shown), row, 0)
        for column, (title, layer) in enumerate(layers.items(), start=1):
            values = np.ma.masked_invalid(resize_target(layer, shown))
            paste(scales[title].colours(scales[title].norm(values), bytes=True), row, column)
    for column, title in enumerate(titles):
        middle = (left(column) + tile / 2) / full_width
        figure.text(middle, 1 - _TITLE / 2 / full_height, title, ha="center", va="center", size=12)

    # Truth and prediction have one key between them.
    column = 1
    for title, group in groupby(rows[0], lambda title: title.replace("truth", "prediction")):
        span = len(list(group))
        extent = left(column) / full_width, (span * (tile + _GAP) - _GAP) / full_width
        draw_key = _legend if scales[title].names else _colour_bar
        draw_key(figure, scales[title], *extent, _KEY / full_height)
        column += span
    if examples[0].target is not None:
        swatch = Patch(facecolor=NO_TARGET, edgecolor="grey", label="no target")
        corner = (left(0) + tile / 2) / full_width, _KEY / full_height
        figure.legend(handles=[swatch], loc="upper center", bbox_to_anchor=corner, frameon=False)
    return figure


def _legend(figure: Figure, scale: Scale, left: float, width: float, top: float) -> None:
    names = scale.names or []
    swatches = [Patch(facecolor=scale.colours(i), edgecolor="grey") for i in range(len(names))]
    legend = figure.legend(
        swatches,
        names,
        loc="upper center",
        bbox_to_anchor=(left + width / 2, top),
        ncols=max(round(width * figure.get_figwidth()), 2),
        fontsize=9,
        frameon=False,
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
        labelspacing=0.3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _colour_bar(figure: Figure, scale: Scale, left: float, width: float, top: float) -> None:
    axes = figure.add_axes((left + 0.05 * width, 0.78 * top, 0.9 * width, 0.17 * top))
    norm, logarithmic = scale.norm, isinstance(scale.norm, LogNorm)
    figure.colorbar(
        ScalarMappable(norm, scale.colours),
        axes,
        orientation="horizontal",
        extend="both" if logarithmic else "max",
        label=scale.unit,
    )
    wide = logarithmic and (norm.vmax or 1) > 150 * (norm.vmin or 1)
    steps = (1,) if wide else (1, 2, 5)
    axes.xaxis.set_major_locator(
        LogLocator(subs=steps, numticks=9) if logarithmic else MaxNLocator(4)
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(labelsize=9)
