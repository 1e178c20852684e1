"""Checks of an array's axes against its values, where its shape can be read in two ways.

A leading axis is read as one of weight samples. Samples of one method resemble each other, which
two classes, two images, or a mean and its variance do not.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require

_PROBED_SIDE = 64
"""The checks look at a grid of at most so many pixels a side."""
_MOST_PARAMETERS = 4
"""Of a depth head's distribution: an evidential head has four."""
_ROUNDING = 0.005
"""How far rounding to 16 bits may have moved a sum of probabilities."""


def with_classes_as_channels(probabilities: Any, classes: int) -> Any:
    """Return (T, 1, h, w) probabilities as (1, C, h, w), if they are those of the C classes.

    nnU-Net saves a 2-D image as a volume of one slice, (C, 1, h, w). Two classes then have the
    shape of two samples of a sigmoid, but they sum to 1.
    """
    if tuple(probabilities.shape[:2]) == (classes, 1) and _are_shares(_probe(probabilities)):
        return probabilities.swapaxes(0, 1)
    return probabilities


def check_logits(logits: Any) -> None:
    """Refuse (T, C, h, w) logits whose first axis is of classes."""
    shape = tuple(logits.shape)
    if shape[:2] == (2, 1):
        first, second = _probe(logits)
        require(
            _correlation(first, second) > -0.5,
            f"'logits' has the shape {shape}, which is that of two samples of a sigmoid, but one "
            "map falls where the other rises. If they are two classes, give them as (2, h, w).",
        )
    require(
        not has_misplaced_samples(logits, sample_axis=0),
        f"'logits' has the shape {shape}, and its samples seem to lie along the second axis. "
        "It must be (T, C, h, w).",
    )


def check_depth_samples(means: Any, is_logarithm: bool) -> None:
    """Refuse (T, 1, h, w) depths that are the parameters of one distribution."""
    if not 2 <= len(means) <= _MOST_PARAMETERS:
        return
    medians = np.median(_probe(means), axis=(1, 2, 3))
    least, greatest = medians.min(), medians.max()
    if is_logarithm:
        are_apart = greatest - least > math.log(2)
    else:
        are_apart = greatest > 0 and least < greatest / 2
    require(
        not are_apart,
        f"'mean' has {len(means)} maps whose medians run from {least:.3g} to {greatest:.3g}, so "
        "they are not samples of one depth. Give a variance as 'variance', and not as a channel.",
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


def has_misplaced_samples(array: Any, sample_axis: int) -> bool:
    """Whether the first two axes are equally long, and the samples lie along the wrong one."""
    if not array.shape[0] == array.shape[1] > 1:
        return False
    probed = np.moveaxis(_probe(array[:2, :2]), sample_axis, 0)
    as_read, swapped = (probed[0], probed[1]), (probed[:, 0], probed[:, 1])
    return _correlation(*as_read) < 0.9 and _distance(*as_read) > 3 * _distance(*swapped)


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


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Pearson's. It is 1 if either is constant, which is no evidence that they differ."""
    if not (np.ptp(first) and np.ptp(second)):
        return 1.0
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def _distance(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    return float(np.abs(first - second).mean())
