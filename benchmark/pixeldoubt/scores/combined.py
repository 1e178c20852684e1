"""A distance and the logits together."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.errors import require
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.scores.base import Activations
from pixeldoubt.scores.distances import NearestNeighbours
from pixeldoubt.scores.patches import Patches

_HELD_BACK, _ROWS, _TILE = 4096, 1024, 72


class Combined(NearestNeighbours):
    """`knn` less the greatest logit, each in its standard deviations over training patches.

    The distance finds whole objects, and the logits, on their finer grid, small ones and edges.
    Depth has no logits, and gets the distance alone.

    Args:
        weight: Of the logit.
        pooling: First, a patch's distance is averaged with those of the image's other patches, by
            the softmax of their cosine with it over this. So an object is judged as a whole.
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
        self.weight, self.pooling, self.zoom = weight, pooling, zoom

    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        # A patch of the bank would be its own neighbour.
        held = min(len(patches.labels) // 2, _HELD_BACK)
        self.state.update(super().fit_state(Patches(*(x[held:] for x in patches))))
        distances = self.of(patches.features[: max(held, 1)].float())
        spreads = torch.stack([x.std(correction=0) for x in (distances, patches.max_logits)])
        return self.state | {"spreads": spreads.where(spreads > 0, 1)}

    def __call__(self, found: Activations) -> Tensor:
        distances, spreads = super().__call__(found), self.state["spreads"]
        if self.pooling:
            distances = _pooled(distances, found.features, self.pooling)
        if found.logits is None:
            return distances / spreads[0]
        size = max(size_of(distances), size_of(found.logits))
        parts = distances / spreads[0], found.logits.amax(0) / spreads[1]
        distances, logits = (resample(x[None, None], size)[0, 0] for x in parts)
        return distances - self.weight * logits


def _pooled(values: Tensor, features: Tensor, temperature: float) -> Tensor:
    for axis in -2, -1:  # the work is quadratic in the places
        if (count := math.ceil(values.shape[axis] / _TILE)) > 1:
            tiles = zip(*(x.tensor_split(count, axis) for x in (values, features)), strict=True)
            return torch.cat([_pooled(x, y, temperature) for x, y in tiles], axis)
    rows = F.normalize(features.flatten(1).T, dim=1)
    parts = [(x @ rows.T / temperature).softmax(1) @ values.flatten() for x in rows.split(_ROWS)]
    return torch.cat(parts).view_as(values)
