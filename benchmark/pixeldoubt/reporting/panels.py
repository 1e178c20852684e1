"""Panels: a photo beside its maps, with a legend or a colour bar under each map.

Lengths are in pixels.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from pixeldoubt.data import Photo, Spec
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.evaluation import Example
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.methods.thresholds import FLAGGED
from pixeldoubt.reporting.colours import (
    NO_TARGET,
    Colouring,
    Scale,
    colouring_for,
    has_total,
    is_mask,
)
from pixeldoubt.reporting.keys import draw_key, key_height
from pixeldoubt.reporting.map_names import TOTAL, map_title

DPI = 100
_TILE_WIDTH = 384
_MAX_TILE_HEIGHT = 640
_GAP = 8
_TITLE_HEIGHT = 30
_OUTLINE = 0, 255, 255
"""The colour around flagged pixels. A black line outside it shows it on any background."""
_TINT = 0.2
"""The share of that colour in a flagged pixel. It shows which side of an outline is flagged."""


def draw_maps(spec: Spec, examples: Sequence[Example]) -> dict[str, Photo]:
    """Return each example's panel as RGB pixels, by id. The panels share their colour scales."""
    pictures = pictures_of(examples, colouring_for(spec, examples))
    return {example.id: picture for example, picture in zip(examples, pictures, strict=True)}


def draw_panel(examples: Sequence[Example], colouring: Colouring) -> Figure:
    """Draw a row for each example: image, truth, prediction, error, aleatoric and epistemic.

    An example without a target has no truth and no error. A single pass has no epistemic map.
    """
    return Panel(examples[0], colouring).draw(examples)


def pixels_of(figure: Figure) -> Photo:
    """Return a figure as (H, W, 3) RGB pixels."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def pictures_of(examples: Iterable[Example], colouring: Colouring) -> Iterator[Photo]:
    """Yield each example's panel as (H, W, 3) RGB pixels.

    The titles and the keys take most of the time to draw. While the layout stays the same, each
    picture is therefore a copy of the last, with new tiles pasted over the old ones.
    """
    last_layout = None
    picture = np.empty(0, np.uint8)
    for example in examples:
        panel = Panel(example, colouring)
        if panel.layout == last_layout:
            picture = picture.copy()
        else:
            picture = pixels_of(panel.draw([example]))
            last_layout = panel.layout
        for tile in panel.tiles(example):
            height, width = tile.pixels.shape[:2]
            picture[tile.top : tile.top + height, tile.left : tile.left + width] = tile.pixels
        yield picture


class Tile(NamedTuple):
    """A photo or a coloured map, with its place from the panel's top left corner."""

    top: int
    left: int
    pixels: Photo


class Layout(NamedTuple):
    """What decides a panel's look, apart from its colour scales and the pixels of its tiles."""

    tile_size: tuple[int, int]
    """The (height, width) to which the photo and the maps are resized."""
    titles: list[str]
    """The maps, from left to right. The photo comes before them."""
    has_outlines: bool = False
    """Whether the photo has its flagged pixels outlined."""


class _Key(NamedTuple):
    scale: Scale
    width: int


class Panel:
    """A grid with a row for each example, and a column for its photo and for each of its maps.

    Args:
        template: An example with the shape and the maps of those that will be drawn.
        tile_width: The width of a column.
        titles: The maps to show. By default, all but the raters' masks and the sampled masks.
    """

    def __init__(
        self,
        template: Example,
        colouring: Colouring,
        tile_width: int = _TILE_WIDTH,
        titles: Sequence[str] = (),
    ) -> None:
        titles = titles or _default_titles(template, colouring)
        self._colouring = colouring
        self._tile_width = tile_width
        self._scales = {title: colouring.scale(title) for title in titles}

        height, width = template.image.shape[:2]
        zoom = min(tile_width / width, _MAX_TILE_HEIGHT / height)
        tile_size = max(round(height * zoom), 1), max(round(width * zoom), 1)
        self.layout = Layout(tile_size, list(self._scales), FLAGGED in template.extras)

    def tiles(self, example: Example, row: int = 0) -> Iterator[Tile]:
        """Yield the photo and the maps of an example, placed in a row. A missing map is grey."""
        size = self.layout.tile_size
        layers = self._colouring.layers(example, with_total=TOTAL in self._scales)
        missing = np.full((1, 1), np.nan)
        photo = resize_photo(example.image, size)
        if FLAGGED in example.extras:
            photo = _outlined(photo, example.extras[FLAGGED].numpy())
        pictures = [photo]
        for title, scale in self._scales.items():
            pictures.append(scale.to_rgb(resize_target(layers.get(title, missing), size)))

        _, width = size
        centring = (self._tile_width - width) // 2
        for column, picture in enumerate(pictures):
            yield Tile(self._row_top(row), self._column_left(column) + centring, picture)

    def draw(self, examples: Sequence[Example], is_vector: bool = False) -> Figure:
        """Draw a row for each example.

        Args:
            is_vector: Whether the figure will be saved as PDF or SVG.
        """
        keys = self._keys()
        keys_height = max(key_height(key.scale, key.width) for key in keys)
        titles = ["image", *self.layout.titles]
        width = self._column_left(len(titles))
        height = self._row_top(len(examples)) + keys_height
        figure = Figure((width / DPI, height / DPI), DPI)

        for row, example in enumerate(examples):
            for tile in self.tiles(example, row):
                _draw_tile(figure, tile, width, height, is_vector)

        title_y = 1 - _TITLE_HEIGHT / 2 / height
        for column, title in enumerate(titles):
            title_x = self._column_centre(column) / width
            text = self._heading_of(title)
            figure.text(title_x, title_y, text, ha="center", va="center", size=12)

        key_left = self._column_left(1)
        for key in keys:
            draw_key(figure, key.scale, left=key_left, width=key.width, top=keys_height)
            key_left += key.width + _GAP
        swatches = []
        if examples[0].target is not None:
            swatches.append(Patch(facecolor=NO_TARGET, edgecolor="grey", label="no target"))
        if self.layout.has_outlines:
            colour = "#" + bytes(_OUTLINE).hex()
            swatches.append(
                Patch(facecolor=(colour, _TINT), edgecolor=colour, linewidth=2, label=FLAGGED)
            )
        if swatches:
            under_photo = self._column_centre(0) / width, keys_height / height
            figure.legend(
                handles=swatches, loc="upper center", bbox_to_anchor=under_photo, frameon=False
            )
        return figure

    def _heading_of(self, title: str) -> str:
        if title == TOTAL:
            return map_title(TOTAL, self._colouring.spec.kind, values={})
        return title.removeprefix(SCORE_PREFIX)

    def _keys(self) -> list[_Key]:
        """Return the keys from left to right. Masks that stand side by side share one."""
        keys: list[_Key] = []
        follows_mask = False
        for title, scale in self._scales.items():
            if follows_mask and is_mask(title):
                shared = keys.pop()
                keys.append(_Key(shared.scale, shared.width + _GAP + self._tile_width))
            else:
                keys.append(_Key(scale, self._tile_width))
            follows_mask = is_mask(title)
        return keys

    def _row_top(self, row: int) -> int:
        tile_height, _ = self.layout.tile_size
        return _TITLE_HEIGHT + row * (tile_height + _GAP)

    def _column_left(self, column: int) -> int:
        return _GAP + column * (self._tile_width + _GAP)

    def _column_centre(self, column: int) -> float:
        return self._column_left(column) + self._tile_width / 2


def _default_titles(example: Example, colouring: Colouring) -> list[str]:
    """Return the maps to show, without the raters' masks and the sampled masks.

    A single pass has no epistemic map. Its entropy is not split into kinds, and so is shown as the
    total. The variance of a depth is learnt as noise, and stays aleatoric.
    """
    hidden = {title for title in example.extras if is_mask(title)}
    is_single_pass = not colouring.has_epistemic and has_total(example)
    shows_total = is_single_pass and colouring.spec.task == "segmentation"
    if is_single_pass:
        hidden.add("epistemic")
    if shows_total:
        hidden.add("aleatoric")
    return [title for title in colouring.layers(example, shows_total) if title not in hidden]


def _outlined(photo: Photo, mask: NDArray[np.bool_]) -> Photo:
    """Return a copy of a photo in which the pixels of a mask of any size are tinted and outlined.

    The mask is shrunk by area, so that an object of a few pixels is not lost.
    """
    height, width = photo.shape[:2]
    coverage = cv2.resize(mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    inside = (coverage > 0).astype(np.uint8)
    tinted = (1 - _TINT) * photo + _TINT * np.array(_OUTLINE)
    outlined = np.where(inside[..., None], tinted, photo).astype(np.uint8)
    for distance, colour in (3, (0, 0, 0)), (2, _OUTLINE):
        near = cv2.dilate(inside, np.ones((3, 3), np.uint8), iterations=distance)
        outlined[near > inside] = colour
    return outlined


def _draw_tile(
    figure: Figure, tile: Tile, figure_width: int, figure_height: int, is_vector: bool
) -> None:
    height, width = tile.pixels.shape[:2]
    bottom = figure_height - tile.top - height
    if not is_vector:
        figure.figimage(tile.pixels, tile.left, bottom)
        return
    # A vector file has no pixels to place a tile by. It takes axes, which are far slower.
    axes = figure.add_axes(
        (
            tile.left / figure_width,
            bottom / figure_height,
            width / figure_width,
            height / figure_height,
        )
    )
    axes.imshow(tile.pixels, interpolation="none", aspect="auto")
    axes.set_axis_off()
