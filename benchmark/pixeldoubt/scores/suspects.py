"""A closer look at the small peaks of a score map, where an object may be smaller than a patch.

Each peak's surroundings are cut from an enlarged input, and scored as if they were a photo of their
own. That costs far less than scoring the whole of the enlarged input.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import resample, size_of

CLOSE_UP_ZOOM = 2.625
"""How many times longer the sides of the enlarged input are than those of the usual one."""

_CELL_SIDE = 14
"""Peaks and windows lie on a grid of cells, each this many pixels of the enlarged input across."""
_WINDOW_CELLS = 12
"""The side of a close-up. At the usual scale it spans 64 pixels."""
_PEAK_CELLS = 7
"""A peak is small if it is narrower than this."""
_PEAK_GAP_CELLS = 4
"""A later peak must be further than this from each earlier one."""
_HEIGHT_WEIGHT = 0.25
"""A peak's priority is its rise above its surroundings, plus this share of its own value."""
_VALUES_PER_CELL = 7
"""The resolution of the result, along a cell's side."""
_CLOSE_UP_WEIGHT = 1 / 3
"""The map is the mean of two passes already, and a close-up counts as a third."""
_FADE_SHARE = 0.2
"""A close-up's weight falls to 0 over this share of its side, so that it leaves no seam."""


def with_close_ups(
    score_map: Tensor, enlarged: Tensor, score: Callable[[Tensor], Tensor], count: int
) -> Tensor:
    """Return a (1, 1, h, w) map in which close-ups of its `count` best peaks are blended.

    Args:
        score_map: (1, 1, h, w), of the whole image.
        enlarged: (1, 3, H, W), the network's input at `CLOSE_UP_ZOOM`.
        score: Gives the (1, 1, h, w) map of a part of `enlarged`.
    """
    rows, columns = (math.ceil(side / _CELL_SIDE) for side in size_of(enlarged))
    if min(rows, columns) <= _WINDOW_CELLS:  # A close-up would be hardly less than the whole image.
        return score_map
    enlarged = resample(enlarged, (rows * _CELL_SIDE, columns * _CELL_SIDE))
    original = resample(score_map, (rows * _VALUES_PER_CELL, columns * _VALUES_PER_CELL))
    fade = _fading_window(_WINDOW_CELLS * _VALUES_PER_CELL).to(original)

    blended = original.clone()
    peaks = _small_peaks(F.avg_pool2d(original, _VALUES_PER_CELL), count)
    # The best peak comes last, so that its close-up lies on top where two overlap.
    for row, column in reversed(peaks):
        top = min(max(row - _WINDOW_CELLS // 2, 0), rows - _WINDOW_CELLS)
        left = min(max(column - _WINDOW_CELLS // 2, 0), columns - _WINDOW_CELLS)
        close_up = score(_window(enlarged, top, left, _CELL_SIDE))
        close_up = resample(close_up, size_of(fade)).to(original)
        mean = _window(original, top, left, _VALUES_PER_CELL).lerp(close_up, _CLOSE_UP_WEIGHT)
        _window(blended, top, left, _VALUES_PER_CELL).lerp_(mean, fade)
    return blended


def _small_peaks(cells: Tensor, count: int) -> list[tuple[int, int]]:
    """Return the row and column of the best small peaks of a (1, 1, h, w) map, the best first."""
    # A morphological opening levels whatever is narrower than its window.
    padding = _PEAK_CELLS // 2
    eroded = -F.max_pool2d(-cells, _PEAK_CELLS, stride=1, padding=padding)
    surroundings = F.max_pool2d(eroded, _PEAK_CELLS, stride=1, padding=padding)
    priorities = (cells - surroundings + _HEIGHT_WEIGHT * cells)[0, 0].cpu()

    peaks: list[tuple[int, int]] = []
    gap = _PEAK_GAP_CELLS
    while len(peaks) < count and priorities.max() > -math.inf:
        row, column = divmod(int(priorities.argmax()), priorities.shape[1])
        peaks.append((row, column))
        near_rows = slice(max(row - gap, 0), row + gap + 1)
        near_columns = slice(max(column - gap, 0), column + gap + 1)
        priorities[near_rows, near_columns] = -math.inf
    return peaks


def _window(maps: Tensor, top: int, left: int, per_cell: int) -> Tensor:
    """Return a view of the window whose first cell is at `top` and `left`."""
    side = _WINDOW_CELLS * per_cell
    return maps.narrow(2, top * per_cell, side).narrow(3, left * per_cell, side)


def _fading_window(side: int) -> Tensor:
    """Return (side, side) weights that are 1 in the middle, and fall to 0 at the edges."""
    positions = torch.arange(side)
    ramp = (torch.minimum(positions, positions.flip(0)) / (_FADE_SHARE * side)).clamp(max=1)
    return ramp[:, None] * ramp
