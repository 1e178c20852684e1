"""An image beside its maps, with a legend or a colour bar under each."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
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
from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.reporting.colours import NO_TARGET, Colouring, Scale, colouring_for, is_mask
from pixeldoubt.reporting.fonts import families_for

# In pixels.
_TILE, _TALLEST_TILE = 384, 640
_GAP, _TITLE = 8, 30
DPI = 100
# In pixels.
_LEAST_HEIGHT, _ROW, _SWATCH, _LETTER = 76, 17, 36, 6.5


def draw_maps(spec: Spec, examples: Sequence[Example]) -> dict[str, Photo]:
    """A panel for each example, by id, as pixels and on shared scales."""
    pictures = pictures_of(examples, colouring_for(spec, examples))
    return {example.id: picture for example, picture in zip(examples, pictures, strict=True)}


def pixels_of(figure: Figure) -> Photo:
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def draw_panel(examples: Sequence[Example], colouring: Colouring, tile: int = _TILE) -> Figure:
    """A row for each example: image, truth, prediction, error, aleatoric and epistemic.

    Without a target there is no truth and no error. `tile` is each map's width in pixels.
    """
    return Panel(examples[0], colouring, tile).draw(examples)


def pictures_of(examples: Iterable[Example], colouring: Colouring) -> Iterator[Photo]:
    """A panel for each. The titles and the keys, which take the time, are drawn once for a run of
    examples that are alike."""
    layout, picture = None, np.empty(0, np.uint8)
    for example in examples:
        panel = Panel(example, colouring)
        picture = picture.copy() if panel.layout == layout else pixels_of(panel.draw([example]))
        layout = panel.layout
        for top, left, tile in panel.tiles(example):
            picture[top : top + len(tile), left : left + tile.shape[1]] = tile
        yield picture


class Panel:
    """The places of the maps of examples like this one. `titles` are those of the maps to show."""

    def __init__(
        self, like: Example, colouring: Colouring, tile: int = _TILE, titles: Sequence[str] = ()
    ) -> None:
        usual = (x for x in colouring.layers(like) if not (x in like.extras and is_mask(x)))
        self._scales = {title: colouring.scale(title) for title in titles or usual}
        self._colouring, self._tile = colouring, tile
        height, width = like.image.shape[:2]
        factor = min(tile / width, _TALLEST_TILE / height)
        self._shown = max(round(height * factor), 1), max(round(width * factor), 1)

    @property
    def layout(self) -> object:
        return self._shown, list(self._scales)

    def tiles(self, example: Example, row: int = 0) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """The top, the left and the RGB pixels of the photo and of each map."""
        shown, layers = self._shown, self._colouring.layers(example)
        pictures = [resize_photo(example.image, shown)]
        for title, scale in self._scales.items():
            layer = resize_target(layers.get(title, np.full((1, 1), np.nan)), shown)
            colours = scale.colours(scale.norm(np.ma.masked_invalid(layer)), bytes=True)
            pictures.append(colours[..., :3])
        top = _TITLE + row * (shown[0] + _GAP)
        for column, picture in enumerate(pictures):
            yield top, self._left(column) + (self._tile - shown[1]) // 2, picture

    def draw(self, examples: Sequence[Example], is_vector: bool = False) -> Figure:
        tile, scales, titles = self._tile, self._scales, ["image", *self._scales]
        # Neighbours that hold targets have one key between them.
        groups = [list(x) for _, x in groupby(scales, lambda title: is_mask(title) or title)]
        key_widths = {group[0]: len(group) * (tile + _GAP) - _GAP for group in groups}
        key = max(key_height(scales[title], width) for title, width in key_widths.items())
        width, height = (
            self._left(len(titles)),
            _TITLE + len(examples) * (self._shown[0] + _GAP) + key,
        )
        figure = Figure((width / DPI, height / DPI), DPI)

        for row, example in enumerate(examples):
            for top, left, picture in self.tiles(example, row):
                (rows, columns), bottom = picture.shape[:2], height - top - len(picture)
                if is_vector:  # which has no pixels to place them by. Axes are far slower.
                    axes = figure.add_axes(
                        (left / width, bottom / height, columns / width, rows / height)
                    )
                    axes.imshow(picture, interpolation="none", aspect="auto")
                    axes.set_axis_off()
                else:
                    figure.figimage(picture, left, bottom)
        for column, title in enumerate(titles):
            middle = (self._left(column) + tile / 2) / width
            figure.text(
                middle,
                1 - _TITLE / 2 / height,
                title.removeprefix(SCORE),
                ha="center",
                va="center",
                size=12,
            )

        key_left = self._left(1)
        for title, key_width in key_widths.items():
            draw_key(figure, scales[title], key_left, key_width, key)
            key_left += key_width + _GAP
        if examples[0].target is not None:
            swatch = Patch(facecolor=NO_TARGET, edgecolor="grey", label="no target")
            corner = (self._left(0) + tile / 2) / width, key / height
            figure.legend(
                handles=[swatch], loc="upper center", bbox_to_anchor=corner, frameon=False
            )
        return figure

    def _left(self, column: int) -> int:
        return _GAP + column * (self._tile + _GAP)


def key_height(scale: Scale, width: int) -> int:
    rows = math.ceil(len(scale.names or ()) / _columns(scale, width))
    return max(_ROW * rows + 8, _LEAST_HEIGHT)


def draw_key(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    """The position is in pixels, from the figure's bottom left."""
    (_legend if scale.names else _colour_bar)(figure, scale, left, width, top)


def _columns(scale: Scale, width: int) -> int:
    longest = max(map(_length, scale.names or [""]))
    return max(int(width / (_SWATCH + _LETTER * longest)), 1)


def _length(name: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in name)


def _legend(figure: Figure, scale: Scale, left: int, width: int, top: int) -> None:
    names = scale.names or []
    swatches = [Patch(facecolor=scale.colours(i), edgecolor="grey") for i in range(len(names))]
    legend = figure.legend(
        swatches,
        names,
        loc="upper center",
        bbox_to_anchor=((left + width / 2) / figure.bbox.width, top / figure.bbox.height),
        ncols=_columns(scale, width),
        prop={"size": 9, "family": families_for("".join(names))},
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
