"""Some frames of each split with their targets laid over them, to show a shift or a wrong class.

Lengths are in pixels.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pixeldoubt.data import Frame, Photo, Sample, Spec
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.resizing import resize_photo, resize_target, scaled
from pixeldoubt.evaluation import Example
from pixeldoubt.inference import Prediction
from pixeldoubt.reporting.colours import Scale, colouring_for
from pixeldoubt.reporting.keys import draw_key, key_height
from pixeldoubt.reporting.panels import DPI

_COLUMNS = 6
_TILE_SIZE = 300
_GAP = 8
_CAPTION_HEIGHT = 24
_CAPTION_PADDING = 6
_MAX_ID_LENGTH = 40
_TARGET_OPACITY = 0.55
_OUTSIDE_GREY = 217
"""The grey level of the pixels outside a frame's region."""


def draw_contact_sheet(spec: Spec, splits: dict[str, list[Frame]]) -> Figure:
    """Draw a row for each split and rater, of frames at even steps through the split.

    Void pixels and holes show the bare photo. Pixels outside a frame's region are grey.
    """
    rows = []
    for name, frames in splits.items():
        rows += _rows_of_split(name, frames)
    colouring = colouring_for(spec, (thumbnail for row in rows for thumbnail in row))
    scale = colouring.scale("truth")

    columns = max(2, *(len(row) for row in rows))  # A colour bar is two tiles wide.
    width = columns * (_TILE_SIZE + _GAP) + _GAP
    legend_height = key_height(scale, width)
    height = sum(_row_height(row) for row in rows) + legend_height
    figure = Figure((width / DPI, height / DPI), DPI)

    row_top = height  # Matplotlib counts from the bottom.
    for row in rows:
        tile_top = row_top - _CAPTION_HEIGHT
        caption_y = (tile_top + _CAPTION_PADDING) / height
        for column, thumbnail in enumerate(row):
            tile = _overlay(thumbnail.image, colouring.layers(thumbnail)["truth"], scale)
            left = _GAP + column * (_TILE_SIZE + _GAP)
            figure.figimage(tile, left, tile_top - len(tile))
            figure.text(left / width, caption_y, thumbnail.id, size=8, parse_math=False)
        row_top -= _row_height(row)

    key_width = width if scale.names else 2 * _TILE_SIZE
    draw_key(figure, scale, left=(width - key_width) // 2, width=key_width, top=legend_height)
    return figure


def _rows_of_split(name: str, frames: list[Frame]) -> list[list[Example]]:
    """Return a row of thumbnails for each rater, or a single row if the split has no raters."""
    rows_by_rater = defaultdict(list)
    for frame in evenly_spaced(frames, _COLUMNS):
        sample = frame.read()
        targets = sample.raters if sample.raters else {0: sample.target}  # Raters count from 1.
        for rater, target in targets.items():
            row_name = f"{name}, rater {rater}" if rater else name
            caption = f"{row_name}: {frame.id[-_MAX_ID_LENGTH:]}"
            rows_by_rater[rater].append(_thumbnail(caption, sample, target))
    return [rows_by_rater[rater] for rater in sorted(rows_by_rater)]


def _thumbnail(caption: str, sample: Sample, target: NDArray[Any]) -> Example:
    """Return a small example with the caption as its id, and the target as its prediction."""
    height, width = target.shape
    size = scaled((height, width), _TILE_SIZE / max(height, width))
    small_target = torch.from_numpy(resize_target(target, size))
    perfect_prediction = Prediction(small_target, torch.zeros(size), torch.zeros(size))
    photo = resize_photo(sample.image, size)
    if sample.region is not None:
        is_outside = resize_target(sample.region.view(np.uint8), size) == 0
        photo[is_outside] = _OUTSIDE_GREY
    return Example(caption, photo, perfect_prediction, small_target)


def _row_height(row: list[Example]) -> int:
    return max(len(thumbnail.image) for thumbnail in row) + _CAPTION_HEIGHT + _GAP


def _overlay(photo: Photo, truth: NDArray[Any], scale: Scale) -> Photo:
    """Return the photo with the colours of the truth blended in, where the truth is finite."""
    opacity = np.where(np.isfinite(truth), _TARGET_OPACITY, 0)[..., None]
    return (opacity * scale.to_rgb(truth) + (1 - opacity) * photo).astype(np.uint8)
