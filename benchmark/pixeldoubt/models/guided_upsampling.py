"""Convex upsampling (Teed and Deng 2020), with weights that are computed from the image.

Each cell of a coarse map is split into `factor` × `factor` pixels. Each of those pixels is a
weighted mean of the 3×3 cells around its own. A pixel at the edge of an object can then draw on the
object's cells alone, where bilinear upsampling would blend both sides of the edge.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.models.layers import conv_norm_relu

_WINDOW = 3
_NEIGHBOURS = _WINDOW**2
_LEAST_STARTING_WEIGHT = 0.02
"""A cell that bilinear upsampling ignores starts with about this weight, so it gets a gradient."""
_STARTING_KERNEL_SCALE = 0.1
"""Shrinks the last layer's kernel, so that the first weights hardly depend on the image."""
_DARKEST = 8 / 255
"""Added to each intensity before its logarithm, which would magnify the noise of black pixels."""
_SURROUND = 8
"""A pixel's contrast is measured against a blur of about this radius, in pixels."""
_CONTRAST_SCALE = 5
"""Gives the contrast of a usual photo a standard deviation near 1."""


class Guidance(NamedTuple):
    """The output of a `Guide`, on the coarse grid of h × w cells."""

    features: Tensor
    """(B, channels, h, w): the last hidden layer, from which the weights are computed."""
    weights: Tensor
    """(B, h, w, factor, factor, 9), for `convex_upsample`."""


class Guide(nn.Module):
    """A small network that computes the weights of `convex_upsample` from an image.

    It sees only local contrast, so an edge looks much the same to it at dusk as at noon. Before it
    is trained, its weights are nearly those of bilinear upsampling.

    Args:
        stride: The side of a coarse cell, in pixels of the image.
        factor: How many times finer the upsampled grid is than the coarse one.
        channels: The width of the hidden layers.
    """

    def __init__(self, stride: int, factor: int, channels: int) -> None:
        super().__init__()
        self.factor = factor
        self.hidden = nn.Sequential(
            nn.PixelUnshuffle(stride),
            conv_norm_relu(3 * stride**2, channels),
            conv_norm_relu(channels, channels),
        )
        self.logits = nn.Conv2d(channels, factor**2 * _NEIGHBOURS, kernel_size=1)

        starting_weights = bilinear_weights(factor) + _LEAST_STARTING_WEIGHT
        with torch.no_grad():
            self.logits.weight.mul_(_STARTING_KERNEL_SCALE)
            self.logits.get_parameter("bias").copy_(starting_weights.log().flatten())

    def forward(self, images: Tensor) -> Guidance:
        """Return the guidance for RGB images in [0, 1], whose sides are multiples of the stride."""
        features = self.hidden(local_contrast(images))
        logits = self.logits(features).permute(0, 2, 3, 1)
        weights = logits.unflatten(3, (self.factor, self.factor, _NEIGHBOURS)).softmax(-1)
        return Guidance(features, weights)


def local_contrast(images: Tensor) -> Tensor:
    """Return the log of RGB images in [0, 1] minus a blurred copy of that log, scaled."""
    height, width = size_of(images)
    log_images = (images.clamp(min=0) + _DARKEST).log()
    shrunk = resample(log_images, (math.ceil(height / _SURROUND), math.ceil(width / _SURROUND)))
    return _CONTRAST_SCALE * (log_images - resample(shrunk, (height, width)))


def convex_upsample(maps: Tensor, weights: Tensor) -> Tensor:
    """Return (B, C, factor·h, factor·w) maps, each pixel a weighted mean of 3×3 coarse cells.

    Args:
        maps: (B, C, h, w). Their outermost cells are repeated beyond the border.
        weights: (B, h, w, factor, factor, 9). The last axis runs over a cell's neighbours row by
            row, and adds up to 1.
    """
    batch, channels, height, width = maps.shape
    factor = weights.shape[3]
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate").permute(0, 2, 3, 1)
    shifted = [
        padded[:, row : row + height, column : column + width]
        for row in range(_WINDOW)
        for column in range(_WINDOW)
    ]
    neighbours = torch.stack(shifted, dim=3)  # (B, h, w, 9, C)

    pixels = weights.flatten(3, 4) @ neighbours  # (B, h, w, factor², C)
    pixels = pixels.unflatten(3, (factor, factor)).transpose(2, 3)  # (B, h, factor, w, factor, C)
    return pixels.reshape(batch, factor * height, factor * width, channels).permute(0, 3, 1, 2)


def bilinear_weights(factor: int) -> Tensor:
    """Return the (factor, factor, 9) weights with which `convex_upsample` is bilinear."""
    pixel_centres = (torch.arange(factor) + 0.5) / factor - 0.5  # in cells, from the cell's centre
    cell_centres = torch.arange(_WINDOW) - 1
    along_axis = (1 - (pixel_centres[:, None] - cell_centres).abs()).clamp(min=0)
    return torch.einsum("ir,jc->ijrc", along_axis, along_axis).flatten(2)
