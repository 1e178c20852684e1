"""The grid on a comparison's page: a row for each image, and a column with a menu for each side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LogNorm
from numpy.typing import NDArray
from scipy import ndimage

from pixeldoubt.data import Photo
from pixeldoubt.reporting.colours import UNKNOWN_OUTLINE, Scale
from pixeldoubt.reporting.map_pictures import (
    pictures_of_map,
    shared_colouring,
    unknown_objects,
)
from pixeldoubt.reporting.markup import jpeg_url
from pixeldoubt.reporting.record_text import number
from pixeldoubt.reporting.stored_evaluations import ShownMap, method_names

_GRADIENT_STOPS = 9
_OUTLINE_PIXELS = 2


class MapChoice(NamedTuple):
    """One entry of a side's menu."""

    name: str
    title: str
    urls: list[str]
    """The map's picture of each image."""
    key: tuple[str, str, str] | None
    """The least value, the CSS colours and the greatest value of its scale. Classes have none."""


class Side(NamedTuple):
    """One column of the grid."""

    method: str
    chosen: str
    """The map that the page opens with."""
    choices: list[MapChoice]


class Grid(NamedTuple):
    """All that the grid shows."""

    ids: Sequence[str]
    photo_urls: list[str]
    sides: list[Side]
    is_outlined: bool
    """Whether the split marks unknown objects."""


def comparison_grid(shown: Sequence[ShownMap], ids: Sequence[str]) -> Grid:
    """Return every map of each side, on the colour scales that the explorer has too."""
    evaluations = [side.evaluation for side in shown]
    first = evaluations[0]
    colouring = shared_colouring(evaluations, ids)
    masks = [unknown_objects(first, image_id) for image_id in ids]

    def urls_of(pictures: Sequence[Photo]) -> list[str]:
        urls = []
        for picture, mask in zip(pictures, masks, strict=True):
            outlined = picture if mask is None else _outlined(picture, mask)
            urls.append(jpeg_url(outlined, quality=80))
        return urls

    sides = []
    for side, method in zip(shown, method_names(evaluations), strict=True):
        choices = []
        for name in side.evaluation.map_names:
            choice = side._replace(map_name=name)
            pictures, scale = pictures_of_map(choice, ids, colouring)
            choices.append(MapChoice(name, choice.map_title, urls_of(pictures), _key_of(scale)))
        sides.append(Side(method, side.map_name, choices))
    photos = [first.examples[image_id].image for image_id in ids]
    return Grid(ids, urls_of(photos), sides, any(mask is not None for mask in masks))


def _outlined(picture: Photo, mask: NDArray[np.bool_]) -> Photo:
    """Return a picture with a line just outside a mask, so that the line hides no small object."""
    widened = ndimage.binary_dilation(mask, iterations=_OUTLINE_PIXELS)
    outlined = picture.copy()
    outlined[widened & ~mask] = UNKNOWN_OUTLINE
    return outlined


def _key_of(scale: Scale) -> tuple[str, str, str] | None:
    if scale.names:
        return None
    stops = scale.colours(np.linspace(0, 1, _GRADIENT_STOPS), bytes=True)
    colours = ", ".join(f"rgb({red} {green} {blue})" for red, green, blue, _ in stops)
    greatest = number(scale.norm.vmax, digits=3)
    if isinstance(scale.norm, LogNorm):
        greatest += " (log)"
    return number(scale.norm.vmin, digits=3), colours, greatest
