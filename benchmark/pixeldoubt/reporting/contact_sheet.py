"""Some frames of each split with their targets laid over them, to show a shift or a wrong class."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pixeldoubt.data import Frame, Sample, Spec
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.resizing import resize_photo, resize_target, scaled
from pixeldoubt.evaluation import Example
from pixeldoubt.inference import Prediction
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.panels import DPI, draw_key, key_height

_COLUMNS, _OPACITY, _OUTSIDE = 6, 0.55, 217
_TILE, _GAP, _CAPTION = 300, 8, 24  # in pixels


def draw_contact_sheet(spec: Spec, splits: dict[str, list[Frame]]) -> Figure:
    """A row for each split and rater, of frames at even steps through it.

    Void and holes stay bare, and what lies outside a region is grey.
    """
    rows: list[list[Example]] = []
    for name, frames in splits.items():
        by_rater = defaultdict(list)
        for frame in evenly_spaced(frames, _COLUMNS):
            sample = frame.read()
            for number, target in (sample.raters or {0: sample.target}).items():
                caption = f"{name}{f', rater {number}' * bool(number)}: {frame.id[-40:]}"
                by_rater[number].append(_thumbnail(caption, sample, target))
        rows += (by_rater[number] for number in sorted(by_rater))
    colouring = colouring_for(spec, (example for row in rows for example in row))
    scale = colouring.scale("truth")
    heights = [max(example.image.shape[0] for example in row) + _CAPTION + _GAP for row in rows]
    width = max(*map(len, rows), 2) * (_TILE + _GAP) + _GAP
    key = key_height(scale, width)
    top = height = sum(heights) + key
    figure = Figure((width / DPI, height / DPI), DPI)

    for row, row_height in zip(rows, heights, strict=True):
        for column, example in enumerate(row):
            truth = np.ma.masked_invalid(colouring.layers(example)["truth"])
            colours = scale.colours(scale.norm(truth), bytes=True)[..., :3]
            opacity = _OPACITY * ~np.ma.getmaskarray(truth)[..., None]
            overlay = (opacity * colours + (1 - opacity) * example.image).astype(np.uint8)
            left = _GAP + column * (_TILE + _GAP)
            figure.figimage(overlay, left, top - _CAPTION - len(overlay))
            position = left / width, (top - _CAPTION + 6) / height
            figure.text(*position, example.id, size=8, parse_math=False)
        top -= row_height
    key_width = width if scale.names else 2 * _TILE
    draw_key(figure, scale, (width - key_width) // 2, key_width, key)
    return figure


def _thumbnail(caption: str, sample: Sample, labels: NDArray[Any]) -> Example:
    height, width = labels.shape
    size = scaled((height, width), _TILE / max(height, width))
    target = torch.from_numpy(resize_target(labels, size))
    perfect = Prediction(target, torch.zeros(size), torch.zeros(size))
    photo = resize_photo(sample.image, size)
    if sample.region is not None:
        photo[resize_target(sample.region.view(np.uint8), size) == 0] = _OUTSIDE
    return Example(caption, photo, perfect, target)
