"""A score that combines a distance with the logits."""

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.errors import require
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.scores.base import Activations
from pixeldoubt.scores.distances import NearestNeighbours
from pixeldoubt.scores.patches import Patches
from pixeldoubt.scores.pooling import pool_by_similarity

_MOST_HELD_OUT = 4096
"""The patches on which the standard deviation of the distance is measured."""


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
        distances = super().__call__(activations)
        distances = pool_by_similarity(distances, activations.features, self.pooling)
        return self._minus_top_logit(distances / self.state["spreads"][0], activations.logits)

    def _minus_top_logit(self, scores: Tensor, logits: Tensor | None) -> Tensor:
        """Return (h, w) scores minus the weighted top logit, on the finer of their two grids."""
        if logits is None:
            return scores
        max_logits = logits.amax(0) / self.state["spreads"][1]
        finer_size = max(size_of(scores), size_of(max_logits))
        scores = resample(scores[None, None], finer_size)[0, 0]
        max_logits = resample(max_logits[None, None], finer_size)[0, 0]
        return scores - self.weight * max_logits
