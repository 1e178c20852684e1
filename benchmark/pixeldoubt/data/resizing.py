"""Resizing images and targets so that they stay aligned."""

import math
from typing import Any

import cv2
from numpy.typing import NDArray

from pixeldoubt.common.resampling import Size
from pixeldoubt.data.files.photos import Photo


def scaled(size: Size, factor: float) -> Size:
    """Return a size times a factor, in whole pixels, and at least one pixel each way."""
    height, width = size
    return max(round(height * factor), 1), max(round(width * factor), 1)


def fitted(size: Size, working_size: Size) -> Size:
    """Return the size that has the shape of `size` and as many pixels as `working_size`."""
    area_ratio = math.prod(working_size) / math.prod(size)
    return scaled(size, math.sqrt(area_ratio))


def resize_photo(image: Photo, size: Size) -> NDArray[Any]:
    """Return a resized photo. Shrinking averages over areas, and enlarging is bilinear."""
    height, width = size
    interpolation = cv2.INTER_AREA if height < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def resize_target(target: NDArray[Any], size: Size) -> NDArray[Any]:
    """Return a target resized by nearest neighbours, which invents no label and blends no hole.

    OpenCV's plain INTER_NEAREST takes each cell's corner, which shifts a target off its image.
    """
    height, width = size
    return cv2.resize(target, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
