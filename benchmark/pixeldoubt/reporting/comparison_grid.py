"""The grid on a comparison's page: a row for each image, and a column with a menu for each side."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pixeldoubt.data import Photo
from pixeldoubt.metrics.components import ANOMALY
from pixeldoubt.reporting.colours import Scale
from pixeldoubt.reporting.map_pictures import (
    OUTLINE_RGB,
    pictures_of_map,
    shared_colouring,
    truths_of,
)
from pixeldoubt.reporting.markup import data_url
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


def comparison_grid(shown: Sequence[ShownMap], ids: Sequence[str]) -> Grid:
    """Return every map of each side, on the colour scales that the explorer has too."""
    evaluations = [side.evaluation for side in shown]
    first = evaluations[0]
    colouring = shared_colouring(evaluations, ids)
    outlines = [_outline_of(truth) for truth in truths_of(first, ids)]

    def urls_of(pictures: Sequence[Photo]) -> list[str]:
        urls = []
        for picture, outline in zip(pictures, outlines, strict=True):
            if first.spec.is_anomaly:
                picture = np.where(outline[..., None], np.array(OUTLINE_RGB, np.uint8), picture)
            urls.append(_jpeg_url(picture))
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
    return Grid(ids, urls_of(photos), sides, first.spec.is_anomaly)


def _outline_of(truth: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the pixels just outside the anomalies, so that the outline hides no small one."""
    is_anomaly = truth == ANOMALY
    widened: NDArray[np.bool_] = ndimage.binary_dilation(is_anomaly, iterations=_OUTLINE_PIXELS)
    return np.logical_xor(widened, is_anomaly)


def _jpeg_url(picture: Photo) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=80)
    return data_url("image/jpeg", buffer.getvalue())


def _key_of(scale: Scale) -> tuple[str, str, str] | None:
    if scale.names:
        return None
    stops = scale.colours(np.linspace(0, 1, _GRADIENT_STOPS), bytes=True)
    colours = ", ".join(f"rgb({red} {green} {blue})" for red, green, blue, _ in stops)
    return number(scale.norm.vmin, digits=3), colours, number(scale.norm.vmax, digits=3)
