"""Some frames of each split with their targets laid over them, to show a shift or a wrong class."""

import numpy as np
import torch
from matplotlib.figure import Figure

from pixeldoubt.data import Frame, Spec
from pixeldoubt.data.dataset import evenly
from pixeldoubt.data.resizing import resize_photo, resize_target, scaled
from pixeldoubt.evaluation import Example
from pixeldoubt.inference import Prediction
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.panels import DPI, draw_key, key_height

_COLUMNS, _OPACITY = 6, 0.55
_TILE, _GAP, _CAPTION = 300, 8, 24  # in pixels


def draw_contact_sheet(spec: Spec, splits: dict[str, list[Frame]]) -> Figure:
    """A row for each split, of frames at even steps through it. Void and holes stay bare."""
    rows = [
        [_thumbnail(name, frame) for frame in evenly(frames, _COLUMNS)]
        for name, frames in splits.items()
        if frames
    ]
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


def _thumbnail(split: str, frame: Frame) -> Example:
    sample = frame.read()
    height, width = sample.target.shape
    size = scaled((height, width), _TILE / max(height, width))
    target = torch.from_numpy(resize_target(sample.target, size))
    perfect = Prediction(target, torch.zeros(size), torch.zeros(size))
    return Example(f"{split}: {frame.id[-40:]}", resize_photo(sample.image, size), perfect, target)
