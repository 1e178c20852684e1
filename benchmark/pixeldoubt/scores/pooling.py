"""Averaging a map over the patches that look alike, so that an object is judged as a whole."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_LONGEST_TILE_SIDE = 72
"""In patches. Pooling is quadratic in their number, so a larger grid is pooled tile by tile."""
_ROWS_AT_A_TIME = 1024
"""Bounds the memory of a table of similarities."""


def pool_by_similarity(values: Tensor, features: Tensor, temperature: float) -> Tensor:
    """Return the (h, w) values, each replaced by a weighted mean over all the patches.

    The weights are softmax(cosine similarity of the (D, h, w) features / temperature). A
    temperature of 0 leaves the values as they are.
    """
    if temperature == 0:
        return values
    for axis in -2, -1:
        tile_count = math.ceil(values.shape[axis] / _LONGEST_TILE_SIDE)
        if tile_count > 1:
            value_tiles = values.tensor_split(tile_count, axis)
            feature_tiles = features.tensor_split(tile_count, axis)
            pooled_tiles = [
                pool_by_similarity(value_tile, feature_tile, temperature)
                for value_tile, feature_tile in zip(value_tiles, feature_tiles, strict=True)
            ]
            return torch.cat(pooled_tiles, axis)

    directions = F.normalize(features.flatten(1).T, dim=1)
    pooled = []
    for chunk in directions.split(_ROWS_AT_A_TIME):
        weights = (chunk @ directions.T / temperature).softmax(1)
        pooled.append(weights @ values.flatten())
    return torch.cat(pooled).view_as(values)
