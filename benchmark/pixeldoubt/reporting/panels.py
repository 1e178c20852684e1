"""An image beside its maps, with a legend or a colour bar under each."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from pixeldoubt.data import Photo, Spec
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.evaluation import Example
from pixeldoubt.reporting.colours import NO_TARGET, Colouring, Scale, colouring_for

# In pixels.
_TILE, _TALLEST_TILE = 384, 640
_GAP, _TITLE = 8, 30
DPI = 100
# In pixels.
_LEAST_HEIGHT, _ROW, _SWATCH, _LETTER = 76, 17, 36, 6.5


def draw_maps(spec: Spec, examples: Sequence[Example]) -> dict[str, Photo]:
    """A panel for each example, by id, as pixels and on shared scales."""
    colouring, pictures = colouring_for(spec, examples), {}
    for example in examples:
        canvas = FigureCanvasAgg(draw_panel([example], colouring))
        canvas.draw()
        pictures[example.id] = np.array(canvas.buffer_rgba())[..., :3]
    return pictures


def draw_panel(examples: Sequence[Example], colouring: Colouring, tile: int = _TILE) -> Figure:
    """A row for each example: image, truth, prediction, error, aleatoric and epistemic.

    Without a target there is no truth and no error. `tile` is each map's width in pixels.
    """
    rows = [colouring.layers(example) for example in examples]
    titles = ["image", *rows[0]]
    height, width = examples[0].image.shape[:2]
    factor = min(tile / width, _TALLEST_TILE / height)
    shown = max(round(height * factor), 1), max(round(width * factor), 1)
    scales = {title: colouring.scale(title) for title in rows[0]}
    # Truth and prediction have one key between them.
    shared = {"prediction": "truth"} if "truth" in scales else {}
    groups = groupby(rows[0], lambda title: shared.get(title, title))
    key_widths = {title: len(list(group)) * (tile + _GAP) - _GAP for title, group in groups}
    key = max(key_height(scales[title], width) for title, width in key_widths.items())
    full_width = len(titles) * (tile + _GAP) + _GAP
    full_height = _TITLE + len(rows) * (shown[0] + _GAP) + key
    figure = Figure((full_width / DPI, full_height / DPI), DPI)

    def left(column: int) -> int:
        return _GAP + column * (tile + _GAP)

    def paste(picture: NDArray[Any], row: int, column: int) -> None:
        bottom = full_height - _TITLE - row * (shown[0] + _GAP) - shown[0]
        figure.figimage(picture, left(column) + (tile - shown[1]) // 2, bottom)

    for row, (example, layers) in enumerate(zip(examples, rows, strict=True)):
        paste(resize_photo(example.image, shown), row, 0)
        for column, (title, layer) in enumerate(layers.items(), start=1):
            values = np.ma.masked_invalid(resize_target(layer, shown))
            paste(scales[title].colours(scales[title].norm(values), bytes=True), row, column)
    for column, title in enumerate(titles):
        middle = (left(column) + tile / 2) / full_width
        figure.text(middle, 1 - _TITLE / 2 / full_height, title, ha="center", va="center", size=12)

    key_left = left(1)
    for title, key_width in key_widths.items():
        draw_key(figure, scales[title], key_left, key_width, key)
        key_left += key_width + _GAP
    if examples[0].target is not None:
        swatch = Patch(facecolor=NO_TARGET, edgecolor="grey", label="no target")
        corner = (left(0) + tile / 2) / full_width, key / full_height
        figure.legend(handles=[swatch], loc="upper center", bbox_to_anchor=corner, frameon=False)
    return figure


def key_height(scale: Scale, width: int) -> int:
    rows = math.ceil(len(scale.names or ()) / _columns(scale, width))
    return max(_ROW * rows + 8, _LEAST_HEIGHT)


def draw_key(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    """The position is in pixels, from the figure's bottom left."""
    (_legend if scale.names else _colour_bar)(figure, scale, left, width, top)


def _columns(scale: Scale, width: int) -> int:
    longest = max(map(len, scale.names or [""]))
    return max(int(width / (_SWATCH + _LETTER * longest)), 1)


def _legend(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    names = scale.names or []
    swatches = [Patch(facecolor=scale.colours(i), edgecolor="grey") for i in range(len(names))]
    legend = figure.legend(
        swatches,
        names,
        loc="upper center",
        bbox_to_anchor=((left + width / 2) / figure.bbox.width, top / figure.bbox.height),
        ncols=_columns(scale, width),
        fontsize=9,
        frameon=False,
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
        labelspacing=0.3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _colour_bar(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    across, up = figure.bbox.width, figure.bbox.height
    box = (left + 0.05 * width) / across, (top - 17) / up, 0.9 * width / across, 13 / up
    axes = figure.add_axes(box)
    norm, logarithmic = scale.norm, isinstance(scale.norm, LogNorm)
    figure.colorbar(
        ScalarMappable(norm, scale.colours),
        axes,
        orientation="horizontal",
        extend="both" if norm.vmin else "max",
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
