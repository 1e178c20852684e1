"""Resizing images and targets so that they stay aligned."""

import math
from typing import Any

import cv2
from numpy.typing import NDArray

from pixeldoubt.common.resampling import Size
from pixeldoubt.data.files.photos import Photo


def scaled(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def fitted(size: Size, working_size: Size) -> Size:
    """The size that has the shape of `size` and as many pixels as `working_size`."""
    return scaled(size, math.sqrt(math.prod(working_size) / math.prod(size)))


def resize_photo(image: Photo, size: Size) -> NDArray[Any]:
    method = cv2.INTER_AREA if size[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=method)


def resize_target(target: NDArray[Any], size: Size) -> NDArray[Any]:
    """Take the nearest value, so that no label is invented and no hole is blended into depth.

    OpenCV's plain INTER_NEAREST takes each cell's corner, which shifts a target off its image.
    """
    return cv2.resize(target, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
