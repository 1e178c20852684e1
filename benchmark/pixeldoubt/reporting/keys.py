"""The key under a map: a legend for categories, or a colour bar for numbers.

Lengths are in pixels, and positions are from the figure's bottom left corner.
"""

import math
import unicodedata
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullFormatter

from pixeldoubt.reporting.colours import Scale
from pixeldoubt.reporting.fonts import families_for

_MIN_HEIGHT = 76
"""The height that a colour bar needs, with its ticks and its label."""
_BAR_HEIGHT = 13
_ROW_HEIGHT = 17
_LEGEND_PADDING = 8
_SWATCH_WIDTH = 36
_LETTER_WIDTH = 6.5
_WIDE_LOG_RATIO = 150
"""A logarithmic bar that spans more than this factor has ticks at the powers of ten alone."""


def key_height(scale: Scale, width: int) -> int:
    """Return the height that a scale's key needs at this width."""
    if not scale.names:
        return _MIN_HEIGHT
    rows = math.ceil(len(scale.names) / _legend_columns(scale.names, width))
    return max(_ROW_HEIGHT * rows + _LEGEND_PADDING, _MIN_HEIGHT)


def draw_key(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    """Draw a scale's legend or colour bar on a figure."""
    if scale.names:
        _draw_legend(figure, scale, scale.names, left, width, top)
    else:
        _draw_colour_bar(figure, scale, left, width, top)


def _legend_columns(names: list[str], width: int) -> int:
    """Return how many columns of names fit in the width."""
    longest = max(_width_in_letters(name) for name in names)
    return max(int(width / (_SWATCH_WIDTH + _LETTER_WIDTH * longest)), 1)


def _width_in_letters(name: str) -> int:
    """Return a name's length, with each wide East Asian character counted as two letters."""
    return sum(2 if unicodedata.east_asian_width(letter) in ("W", "F") else 1 for letter in name)


def _draw_legend(
    figure: Figure, scale: Scale, names: list[str], left: int, width: int, top: int
) -> None:
    swatches = [Patch(facecolor=scale.colours(i), edgecolor="grey") for i in range(len(names))]
    add_legend(
        figure,
        swatches,
        names,
        font_size=9,
        loc="upper center",
        bbox_to_anchor=((left + width / 2) / figure.bbox.width, top / figure.bbox.height),
        ncols=_legend_columns(names, width),
    )


def add_legend(
    figure: Figure, swatches: list[Patch], names: list[str], font_size: float, **placement: Any
) -> None:
    """Add a compact legend that shows each name as plain text.

    Args:
        placement: Arguments of `Figure.legend`, such as `loc` and `ncols`.
    """
    legend = figure.legend(
        swatches,
        names,
        **placement,
        prop={"size": font_size, "family": families_for("".join(names))},
        frameon=False,
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
        labelspacing=0.3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A class's name may hold dollar signs.


def _draw_colour_bar(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    axes = figure.add_axes(
        (
            (left + 0.05 * width) / figure.bbox.width,
            (top - _ROW_HEIGHT) / figure.bbox.height,
            0.9 * width / figure.bbox.width,
            _BAR_HEIGHT / figure.bbox.height,
        )
    )
    figure.colorbar(
        ScalarMappable(scale.norm, scale.colours),
        axes,
        orientation="horizontal",
        extend="both" if scale.norm.vmin else "max",  # No value lies below a scale from 0.
        label=scale.unit,
    )
    axes.xaxis.set_major_locator(_tick_locator(scale.norm))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(labelsize=9)


def _tick_locator(norm: Normalize) -> Locator:
    if not isinstance(norm, LogNorm):
        return MaxNLocator(4)
    assert norm.vmin is not None
    assert norm.vmax is not None
    is_wide = norm.vmax > _WIDE_LOG_RATIO * norm.vmin
    return LogLocator(subs=(1,) if is_wide else (1, 2, 5), numticks=9)
