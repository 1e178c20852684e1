"""Reading the axes of a method's arrays, and refusing a shape that can be read in two ways.

A leading axis is one of weight samples, unless the values prove otherwise, as probabilities that
sum to 1 do. Two shapes are common in both of their readings, and no values can tell those apart.
They are refused unless the method states its number of samples. How much the maps resemble each
other is no evidence: samples may disagree, and the logits of two classes may move together.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.errors import require
from pixeldoubt.inference.prediction import MASKS, SCORE_PREFIX

Array: TypeAlias = Any
"""A NumPy array or a tensor, as the method gave it."""

SAMPLE_COUNT = "sample_count"
"""The key under which a method states how many weight samples its arrays hold."""
HALF_ROUNDING = 0.005
"""How far rounding to 16 bits may have moved a sum of probabilities, or a share of a whole."""

_PROBED_SIDE = 64
"""The checks look at a grid of at most so many pixels a side."""
_MOST_COLOUR_CHANNELS = 4
"""A last axis this short, after two longer ones, is of channels and not of columns."""


def as_array(name: str, value: Any) -> Array:
    """Return the value as an array or a tensor of real numbers, without a copy."""
    require(hasattr(value, "__array__") or np.isscalar(value), f"'{name}' is no array or tensor.")
    require(not np.ma.is_masked(value), f"'{name}' is partly masked. Every pixel needs a value.")
    array: Array
    if isinstance(value, Tensor):
        array = value.detach()
        is_real = not array.is_complex()
    else:
        array = np.asarray(value)
        is_real = array.dtype.kind in "biuf"  # boolean, integer, unsigned or float
    require(is_real, f"'{name}' is of the type {array.dtype}. Give real numbers.")
    return array


def as_stack(name: str, value: Any, classes: int) -> Array:
    """Return a named array as (T, channels, h, w), without a copy, or refuse its shape."""
    array = as_array(name, value)
    shape = tuple(array.shape)
    if name == "dof" and shape in ((), (1,)):
        return array.reshape(1, 1, 1, 1)

    has_classes = name in ("probs", "logits")
    if has_classes:
        is_valid = _is_shape_of_class_maps(shape, classes)
        expected = f"({classes}, h, w) or (T, {classes}, h, w)"
    else:
        is_valid = _is_shape_of_single_maps(shape)
        expected = "(S, h, w)" if name == MASKS else "(h, w) or (T, h, w)"
    require(is_valid and min(shape) > 0, f"'{name}' has the shape {shape}. It must be {expected}.")
    channels = shape[-3] if has_classes else 1
    return array.reshape(-1, channels, *shape[-2:])


def _is_shape_of_class_maps(shape: tuple[int, ...], classes: int) -> bool:
    """Whether it is (C, h, w) or (T, C, h, w). Two classes may be the one channel of a sigmoid."""
    if len(shape) not in (3, 4):
        return False
    channels = shape[-3]
    return channels == classes or (channels == 1 and classes == 2)


def _is_shape_of_single_maps(shape: tuple[int, ...]) -> bool:
    """Whether it is (h, w), (T, h, w) or (T, 1, h, w), and not (h, w, channels)."""
    if len(shape) == 3:
        has_channels_last = shape[2] <= _MOST_COLOUR_CHANNELS < min(shape[:2])
        return not has_channels_last
    return len(shape) == 2 or (len(shape) == 4 and shape[1] == 1)


def with_classes_as_channels(probabilities: Array, classes: int) -> Array:
    """Return (T, 1, h, w) probabilities as (1, C, h, w), if they are those of the C classes.

    nnU-Net saves a 2-D image as a volume of one slice, (C, 1, h, w). Two classes then have the
    shape of two samples of a sigmoid, but they sum to 1.
    """
    shape = tuple(probabilities.shape)
    is_one_slice = len(shape) == 4 and shape[:2] == (classes, 1) and min(shape) > 0
    if is_one_slice and _are_class_probabilities(_coarse_grid(probabilities)):
        return probabilities.swapaxes(0, 1)
    return probabilities


def check_logits(logits: Array) -> None:
    """Refuse logits of shape (2, 1, h, w), which could be two classes or two sigmoid samples."""
    require(
        tuple(logits.shape[:2]) != (2, 1),
        f"'logits' has the shape {tuple(logits.shape)}, which may be two classes or two samples "
        "of a sigmoid. If they are two classes, give them as (2, h, w). If they are two samples, "
        f"give '{SAMPLE_COUNT}': 2 beside 'logits'.",
    )


def check_depths_without_variance(means: Array) -> None:
    """Refuse (T, 1, h, w) depths that may be a mean and its variance, or two samples."""
    require(
        len(means) != 2,
        "'mean' has two maps, which may be a mean and a variance, or two samples. Give a variance "
        f"apart, as 'variance'. If they are two samples, give '{SAMPLE_COUNT}': 2 beside 'mean'.",
    )


def check_leading_axes(stacks: Mapping[str, Array], size: Size | None) -> None:
    """Refuse a stack whose leading axis is not one of weight samples. `size` is the image's."""
    for name, stack in stacks.items():
        if size is not None:
            _check_samples_first(name, stack, size)
        if name.startswith(SCORE_PREFIX):
            _check_score_samples(name, stack)


def _check_score_samples(name: str, scores: Array) -> None:
    """Refuse (T, 1, h, w) scores that are class probabilities, whose mean is a constant."""
    require(
        len(scores) == 1 or not _are_class_probabilities(_coarse_grid(scores)),
        f"'{name}' has {len(scores)} maps that sum to 1, so they are classes and not samples. "
        "Give the one map that is the score.",
    )


def _check_samples_first(name: str, stack: Array, size: Size) -> None:
    """Refuse (T, channels, h, w) maps that were made from an image's (H, W, channels)."""
    count, _, height, width = stack.shape
    require(
        (count, height) != size or (height, width) == size,
        f"'{name}' is {count}×{height}×{width} for an image of {count}×{height} pixels. "
        "Its height and width must be its last two axes.",
    )


def _coarse_grid(array: Array) -> NDArray[np.float64]:
    """Return a coarse grid of an array's pixels. What is not finite is for other checks."""
    row_step, column_step = (math.ceil(side / _PROBED_SIDE) for side in array.shape[-2:])
    grid = array[..., ::row_step, ::column_step]
    if isinstance(grid, Tensor):
        grid = grid.detach().cpu().to(torch.float64).numpy()
    return np.nan_to_num(grid.astype(np.float64), posinf=0, neginf=0)


def _are_class_probabilities(maps: NDArray[np.float64]) -> bool:
    """Whether the maps sum to 1 along the first axis, and are not all the same."""
    sum_to_one = np.abs(maps.sum(0) - 1).max() <= HALF_ROUNDING
    differ = np.ptp(maps, axis=0).max() > 4 * HALF_ROUNDING
    return bool(sum_to_one and maps.min() >= 0 and differ)
