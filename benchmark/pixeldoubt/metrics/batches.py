"""Reading a batch of targets or masks, as NumPy, Pillow and torch give them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pixeldoubt.errors import require


def planes_of(batch: Any, name: str) -> list[Tensor]:
    """Return an (H, W) tensor of int64 or of floats for each image.

    Args:
        batch: (B, H, W), perhaps with an axis of one channel before H or after W. It may also be
            a list of B maps, or one Pillow image.
        name: What an error message calls the batch.
    """
    if isinstance(batch, Image.Image):
        batch = [batch]
    images = batch if isinstance(batch, Sequence) else _as_tensor(batch, name)
    if isinstance(images, Tensor):
        require(images.ndim in (3, 4), f"{name} must be (B, H, W), not {tuple(images.shape)}.")
    return [_as_plane(_as_tensor(image, name), name) for image in images]


def _as_plane(image: Tensor, name: str) -> Tensor:
    """Return one image as (H, W), without any axis of one channel."""
    if image.ndim == 3 and image.shape[0] == 1:
        return image[0]
    if image.ndim == 3 and image.shape[2] == 1:
        return image[:, :, 0]
    require(
        image.ndim == 2,
        f"{name} must be (B, H, W), with one value for each pixel. One of its images has the "
        f"shape {tuple(image.shape)}.",
    )
    return image


def _as_tensor(values: Any, name: str) -> Tensor:
    """Return a tensor, an array or a Pillow image as a tensor of int64 or of floats."""
    if isinstance(values, Tensor):
        require(
            not values.is_complex(), f"{name} is of the type {values.dtype}. Give real numbers."
        )
        if values.dtype == torch.bool:  # Pillow stores True as 255, and torch may keep that byte
            values = values.view(torch.uint8) != 0
        return values if values.is_floating_point() else values.long()

    require(
        not np.ma.is_masked(values),
        f"{name} is partly masked. Fill it: a pixel that must not count has the ignore_index.",
    )
    array = np.asarray(values)
    require(array.dtype.kind in "biuf", f"{name} is of the type {array.dtype}. Give real numbers.")
    dtype = "i8"
    if array.dtype.kind == "f":
        dtype = f"f{min(array.itemsize, 8)}"  # torch has no float wider than 8 bytes
    # The copy is writable and in the machine's byte order, and its strides are positive.
    return torch.from_numpy(array.astype(dtype, order="C"))
