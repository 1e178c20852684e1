"""The qualitative figure of a paper: a row for each image, and a column for each method's map.

Lengths are in inches, and positions are from the figure's top left corner.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from pixeldoubt.data import Photo
from pixeldoubt.reporting.colours import UNKNOWN_OUTLINE, Scale
from pixeldoubt.reporting.fonts import families_for
from pixeldoubt.reporting.keys import add_legend
from pixeldoubt.reporting.map_pictures import (
    pictures_of_map,
    shared_colouring,
    truths_of,
    unknown_objects,
)
from pixeldoubt.reporting.stored_evaluations import ShownMap

_WIDTH = 6.9
"""The width of the text on a two-column page."""
_GAP = 0.03
_FONT_SIZE = 7
_LINE_HEIGHT = 0.13
_LETTER_WIDTH = 0.06
_SWATCH_WIDTH = 0.3
_BAR_HEIGHT = 0.05
_BAR_SPACE = 0.22
"""The height of a colour bar with its ticks."""


class _Column(NamedTuple):
    title: str
    pictures: list[Photo]
    """A picture for each image."""
    scale: Scale | None = None
    """None for photos."""


def draw_grid(shown: Sequence[ShownMap], titles: Sequence[str], ids: Sequence[str]) -> Figure:
    """Draw the images with these ids, with the ground truth outlined.

    Unknown objects are outlined in every tile. Where the split marks none, the classes are outlined
    on the photo alone, since lines would hide the uncertainty along them. Depth has no outline.
    """
    first = shown[0].evaluation
    truths = truths_of(first, ids)
    columns = _columns(shown, titles, ids, truths)
    swatches = _swatches(columns)

    width = (_WIDTH - _GAP * (len(columns) + 1)) / len(columns)
    heights = [width * truth.shape[0] / truth.shape[1] for truth in truths]
    headings = [_wrapped(column.title, width) for column in columns]
    first_top = 2 * _GAP + _LINE_HEIGHT * max(len(lines) for lines in headings)
    *tops, bars_top = first_top + np.cumsum([0, *(height + _GAP for height in heights)])
    legend_rows = math.ceil(len(swatches) / _legend_columns(swatches))
    figure = Figure((_WIDTH, bars_top + _BAR_SPACE + _LINE_HEIGHT * legend_rows))

    for index, column in enumerate(columns):
        left = _GAP + index * (width + _GAP)
        for row, picture in enumerate(column.pictures):
            axes = _add_axes(figure, left, tops[row], width, heights[row])
            axes.imshow(picture, interpolation="none", aspect="auto")
            axes.set_axis_off()
            unknown = unknown_objects(first, ids[row])
            if unknown is not None:
                _draw_outline(axes, unknown, line_width=0.6)
            elif column.scale is None:
                for label in range(len(first.spec.classes)):
                    _draw_outline(axes, truths[row] == label, line_width=0.25)
            if row == 0:
                text = "\n".join(headings[index])
                family = families_for(text)
                axes.set_title(text, size=_FONT_SIZE, pad=3, family=family, parse_math=False)
        if column.scale is not None and not column.scale.names:
            bar = _add_axes(figure, left + 0.1 * width, bars_top, 0.8 * width, _BAR_HEIGHT)
            _draw_colour_bar(figure, bar, column.scale)
    if swatches:
        _draw_legend(figure, swatches)
    return figure


def _columns(
    shown: Sequence[ShownMap],
    titles: Sequence[str],
    ids: Sequence[str],
    truths: Sequence[NDArray[Any]],
) -> list[_Column]:
    """Return the columns of the grid: the photos, the ground truth, and then the maps.

    An anomaly set needs no column of ground truth, since the outlines show it. Maps of the same
    name share their scale. If an evaluation saw other photos, such as corrupted ones, those photos
    get a column before its map.
    """
    columns = []
    last_photos: list[Photo] = []
    for side, title in zip(shown, titles, strict=True):
        photos = [side.evaluation.examples[image_id].image for image_id in ids]
        if not last_photos or not all(map(np.array_equal, photos, last_photos)):
            columns.append(_Column("Image", photos))
            last_photos = photos
        with_same_map = [other.evaluation for other in shown if other.layer == side.layer]
        pictures, scale = pictures_of_map(side, ids, shared_colouring(with_same_map, ids))
        columns.append(_Column(title, pictures, scale))

    if not shown[0].evaluation.spec.is_anomaly:
        # True and predicted depths share a scale, which all the predictions in the grid decide.
        predicting = [side.evaluation for side in shown if side.layer == "prediction"]
        scale = shared_colouring(predicting or [shown[0].evaluation], ids).scale("truth")
        pictures = [scale.to_rgb(truth) for truth in truths]
        columns.insert(1, _Column("Ground truth", pictures, scale))
    return columns


def _wrapped(title: str, width: float) -> list[str]:
    """Return a title's lines. The map's name after a colon gets its own, unless all fits."""
    letters = max(int(width / _LETTER_WIDTH), 1)
    if len(title) > letters:
        title = title.replace(": ", "\n")
    return [line for part in title.split("\n") for line in textwrap.wrap(part, letters)]


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    full_height = figure.get_figheight()
    bottom = full_height - top - height
    return figure.add_axes(
        (left / _WIDTH, bottom / full_height, width / _WIDTH, height / full_height)
    )


def _draw_outline(axes: Axes, mask: NDArray[np.bool_], line_width: float) -> None:
    """Outline an (H, W) mask, with a line that stays sharp at any zoom."""
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        colour = tuple(channel / 255 for channel in UNKNOWN_OUTLINE)
        axes.contour(mask, levels=[0.5], colors=[colour], linewidths=line_width)


def _draw_colour_bar(figure: Figure, axes: Axes, scale: Scale) -> None:
    figure.colorbar(ScalarMappable(scale.norm, scale.colours), axes, orientation="horizontal")
    if isinstance(scale.norm, LogNorm):
        axes.set_xticks(np.geomspace(*axes.get_xlim(), num=3))
        axes.xaxis.set_major_formatter(lambda value, _: f"{float(f'{value:.2g}'):g}")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(labelsize=_FONT_SIZE - 1, length=2, width=0.4, pad=1)
    axes.spines["outline"].set_linewidth(0.4)


def _swatches(columns: Sequence[_Column]) -> list[tuple[str, Any]]:
    """Return the name and the colour of each category that a column shows, once."""
    swatches = []
    for column in columns:
        if column.scale is not None and column.scale.names:
            for index, name in enumerate(column.scale.names):
                swatches.append((name, column.scale.colours(index)))
    return list(dict.fromkeys(swatches))


def _legend_columns(swatches: Sequence[tuple[str, Any]]) -> int:
    longest = max((len(name) for name, _ in swatches), default=0)
    return max(int(_WIDTH / (_SWATCH_WIDTH + _LETTER_WIDTH * longest)), 1)


def _draw_legend(figure: Figure, swatches: Sequence[tuple[str, Any]]) -> None:
    names = [name for name, _ in swatches]
    patches = [Patch(facecolor=colour, edgecolor="grey", linewidth=0.4) for _, colour in swatches]
    columns = _legend_columns(swatches)
    add_legend(figure, patches, names, _FONT_SIZE - 1, loc="lower center", ncols=columns)
