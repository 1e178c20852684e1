"""The reading of an array's axes, where its shape can be read in two ways.

A leading axis is one of weight samples, unless the values prove otherwise, as probabilities that
sum to 1 do. Two shapes are common in both of their readings, and no values can tell those apart.
They are refused unless the method states its number of samples. How much the maps resemble each
other is no evidence: samples may disagree, and the logits of two classes may move together.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require

SAMPLE_COUNT = "sample_count"
"""The key under which a method states how many weight samples its arrays hold."""

_PROBED_SIDE = 64
"""The checks look at a grid of at most so many pixels a side."""
_ROUNDING = 0.005
"""How far rounding to 16 bits may have moved a sum of probabilities."""


def with_classes_as_channels(probabilities: Any, classes: int) -> Any:
    """Return (T, 1, h, w) probabilities as (1, C, h, w), if they are those of the C classes.

    nnU-Net saves a 2-D image as a volume of one slice, (C, 1, h, w). Two classes then have the
    shape of two samples of a sigmoid, but they sum to 1.
    """
    shape = tuple(probabilities.shape)
    is_one_slice = len(shape) == 4 and shape[:2] == (classes, 1) and min(shape) > 0
    if is_one_slice and _are_shares(_probe(probabilities)):
        return probabilities.swapaxes(0, 1)
    return probabilities


def check_logits(logits: Any) -> None:
    """Refuse (T, C, h, w) logits that may be two classes, or two samples of a sigmoid."""
    require(
        tuple(logits.shape[:2]) != (2, 1),
        f"'logits' has the shape {tuple(logits.shape)}, which may be two classes or two samples "
        "of a sigmoid. If they are two classes, give them as (2, h, w). If they are two samples, "
        f"give '{SAMPLE_COUNT}': 2 beside 'logits'.",
    )


def check_depths_without_variance(means: Any) -> None:
    """Refuse (T, 1, h, w) depths that may be a mean and its variance, or two samples."""
    require(
        len(means) != 2,
        "'mean' has two maps, which may be a mean and a variance, or two samples. Give a variance "
        f"apart, as 'variance'. If they are two samples, give '{SAMPLE_COUNT}': 2 beside 'mean'.",
    )


def check_score_samples(name: str, scores: Any) -> None:
    """Refuse (T, 1, h, w) scores that are class probabilities, whose mean is a constant."""
    require(
        len(scores) == 1 or not _are_shares(_probe(scores)),
        f"'{name}' has {len(scores)} maps that sum to 1, so they are classes and not samples. "
        "Give the one map that is the score.",
    )


def check_samples_first(name: str, stack: Any, size: Size) -> None:
    """Refuse (T, channels, h, w) maps that were made from an image's (H, W, channels)."""
    count, _, height, width = stack.shape
    require(
        (count, height) != size or (height, width) == size,
        f"'{name}' is {count}×{height}×{width} for an image of {count}×{height} pixels. "
        "Its height and width must be its last two axes.",
    )


def _probe(array: Any) -> NDArray[np.float64]:
    """Return a coarse grid of an array's pixels. What is not finite is for other checks."""
    rows, columns = (math.ceil(side / _PROBED_SIDE) for side in array.shape[-2:])
    grid = array[..., ::rows, ::columns]
    if isinstance(grid, Tensor):
        grid = grid.detach().cpu().to(torch.float64).numpy()
    return np.nan_to_num(grid.astype(np.float64), posinf=0, neginf=0)


def _are_shares(maps: NDArray[np.float64]) -> bool:
    """Whether they sum to 1 along the first axis, and are not all the same."""
    sum_to_one = np.abs(maps.sum(0) - 1).max() <= _ROUNDING
    return bool(sum_to_one and maps.min() >= 0 and np.ptp(maps, axis=0).max() > 4 * _ROUNDING)
