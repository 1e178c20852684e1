"""A score that combines a distance with the logits."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.errors import require
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.scores.base import Activations
from pixeldoubt.scores.distances import NearestNeighbours
from pixeldoubt.scores.patches import Patches

_MOST_HELD_OUT = 4096
"""The patches on which the standard deviation of the distance is measured."""
_LONGEST_TILE_SIDE = 72
"""In patches. Pooling is quadratic in their number, so a larger grid is pooled tile by tile."""
_ROWS_AT_A_TIME = 1024
"""Bounds the memory of a table of similarities."""


class Combined(NearestNeighbours):
    """The `knn` distance minus the top logit, each in standard deviations of training patches.

    The distance finds whole objects. The logits, on their finer grid, find small ones and edges.
    Depth has no logits, and gets the distance alone. The fitted state holds the two standard
    deviations as `spreads`.

    Args:
        weight: The factor of the logit.
        pooling: A patch's distance is first averaged with those of the image's other patches, with
            the weights softmax(cosine similarity / pooling). So an object is judged as a whole.
            0 turns that off.
        zoom: Above 1, the score is averaged with that of an input enlarged by this factor.
        k, bank, shrink, layer: As in `NearestNeighbours`.
    """

    name = "combined"

    def __init__(
        self,
        weight: float = 0.5,
        pooling: float = 0.1,
        zoom: float = 1.6,
        k: int = 3,
        bank: int = 4096,
        shrink: float = 0.1,
        layer: str | None = BACKBONE,
    ) -> None:
        super().__init__(k, bank, shrink, layer)
        require(
            weight >= 0 and pooling >= 0 and 1 <= zoom <= 4,
            f"{self.name} takes no negative weight or pooling, and a zoom from 1 to 4.",
        )
        self.weight = weight
        self.pooling = pooling
        self.zoom = zoom

    @override
    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        # Distances are measured on held-out patches, since one in the bank is its own neighbour.
        held_out = min(len(patches.labels) // 2, _MOST_HELD_OUT)
        remaining = Patches(
            patches.features[held_out:], patches.labels[held_out:], patches.max_logits[held_out:]
        )
        self.state.update(super().fit_state(remaining))
        distances = self.distances(patches.features[: max(held_out, 1)].float())
        stds = torch.stack([distances.std(correction=0), patches.max_logits.std(correction=0)])
        return self.state | {"spreads": stds.where(stds > 0, 1)}

    @override
    def __call__(self, activations: Activations) -> Tensor:
        stds = self.state["spreads"]
        distances = super().__call__(activations)
        if self.pooling > 0:
            distances = _pool_in_tiles(distances, activations.features, self.pooling)
        distances = distances / stds[0]
        if activations.logits is None:
            return distances

        max_logits = activations.logits.amax(0) / stds[1]
        finer_size = max(size_of(distances), size_of(max_logits))
        distances = resample(distances[None, None], finer_size)[0, 0]
        max_logits = resample(max_logits[None, None], finer_size)[0, 0]
        return distances - self.weight * max_logits


def _pool_in_tiles(values: Tensor, features: Tensor, temperature: float) -> Tensor:
    """Apply `_pool_by_similarity`. A grid that is too tall or too wide is first cut into tiles."""
    for axis in -2, -1:
        tile_count = math.ceil(values.shape[axis] / _LONGEST_TILE_SIDE)
        if tile_count > 1:
            value_tiles = values.tensor_split(tile_count, axis)
            feature_tiles = features.tensor_split(tile_count, axis)
            pooled_tiles = [
                _pool_in_tiles(value_tile, feature_tile, temperature)
                for value_tile, feature_tile in zip(value_tiles, feature_tiles, strict=True)
            ]
            return torch.cat(pooled_tiles, axis)
    return _pool_by_similarity(values, features, temperature)


def _pool_by_similarity(values: Tensor, features: Tensor, temperature: float) -> Tensor:
    """Return the (h, w) values, each replaced by a weighted mean over all the patches.

    The weights are softmax(cosine similarity of the (D, h, w) features / temperature).
    """
    directions = F.normalize(features.flatten(1).T, dim=1)
    pooled = []
    for chunk in directions.split(_ROWS_AT_A_TIME):
        weights = (chunk @ directions.T / temperature).softmax(1)
        pooled.append(weights @ values.flatten())
    return torch.cat(pooled).view_as(values)
