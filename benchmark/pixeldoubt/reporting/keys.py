"""The key under a map: a legend of classes, or a colour bar."""

import math

from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from pixeldoubt.reporting.colours import Scale

DPI = 100
# In pixels.
_LEAST_HEIGHT, _ROW, _SWATCH, _LETTER = 76, 17, 36, 6.5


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
