"""A score for unknown objects, which is not fooled by scenery that is merely new."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import size_of
from pixeldoubt.errors import require
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.scores.base import Activations
from pixeldoubt.scores.combined import Combined
from pixeldoubt.scores.patches import Patches
from pixeldoubt.scores.pooling import pool_by_similarity

_LOOK_ALIKE_SHARE = 0.3
"""A patch is compared with this share of the border: the part that is most like it. The median over
that part ignores an object that enters the frame, until it covers 15% of the border."""
_COSINE_SPREAD = 0.15
"""About the standard deviation of a patch's cosine similarity with the border."""
_SURELY_A_THING = 0.25
"""A patch gets the whole bonus of a thing once it lies this share of the way from stuff to things.
Known objects lie further along than unknown ones, and must not get a greater bonus for that."""
_MOST_SUSPECTS = 64
_ROWS_AT_A_TIME = 1024
"""Bounds the memory of a table of similarities."""


class ObjectNovelty(Combined):
    """The `knn` distance of a patch, less what the scenery at the photo's border explains.

    Scenery reaches the border of a photo, and most objects do not. So each patch is compared with
    the border patches that are most like it, its look-alikes. A patch scores high if it is
    further from the training patches than its look-alikes are, and if even those are unlike it. The
    sum of these terms is pooled as in `Combined`, and the top logit is subtracted.

    Args:
        scenery: The share of the border patches' distance that is subtracted from the patch's own.
        border: The factor of the patch's dissimilarity to those border patches.
        things: The bonus of a patch that looks more like a thing than like stuff. It needs a data
            set that lists its `things`.
        suspects: How many small peaks of the map get a closer look, on a photo that has the pixels
            for the finer pass.
        weight, pooling, zoom, k, bank, shrink, layer: As in `Combined`.
    """

    name = "object_novelty"

    def __init__(
        self,
        scenery: float = 0.75,
        border: float = 1.0,
        things: float = 0.5,
        suspects: int = 8,
        weight: float = 0.25,
        pooling: float = 0.1,
        zoom: float = 1.6,
        k: int = 3,
        bank: int = 4096,
        shrink: float = 0.1,
        layer: str | None = BACKBONE,
    ) -> None:
        super().__init__(weight, pooling, zoom, k, bank, shrink, layer)
        require(
            min(scenery, border, things) >= 0,
            f"{self.name} takes no negative scenery, border or things.",
        )
        require(
            type(suspects) is int and 0 <= suspects <= _MOST_SUSPECTS,
            f"{self.name} takes a whole number of suspects, from 0 to {_MOST_SUSPECTS}.",
        )
        self.scenery = scenery
        self.border = border
        self.things = things
        self.suspects = suspects
        self.thing_labels: Sequence[int] = ()
        """The labels of the countable classes. The caller sets them before `fit_state`."""

    @override
    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        """Return the state of `Combined`, with a linear probe if the patches have things and stuff.

        The probe is Fisher's discriminant. It is 0 at the mean of stuff, and 1 at that of things.
        """
        state = super().fit_state(patches)
        is_thing = torch.isin(patches.labels, torch.tensor(self.thing_labels, dtype=torch.long))
        if is_thing.all() or not is_thing.any():
            return state
        stuff_mean = patches.features[~is_thing].float().mean(0)
        difference = patches.features[is_thing].float().mean(0) - stuff_mean
        whitened_difference = difference @ state["whiten"]
        squared_length = whitened_difference.square().sum()
        if squared_length == 0:
            return state
        thing_probe = state["whiten"] @ whitened_difference / squared_length
        return state | {"stuff_mean": stuff_mean, "thing_probe": thing_probe}

    @override
    def __call__(
        self, activations: Activations, upsample: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Return the (h, w) map.

        Args:
            upsample: Brings a map of the patches to a finer grid, along the image's edges.
        """
        features = activations.features
        vectors = features.flatten(1).T
        distances = self.distances(vectors) / self.state["spreads"][0]
        look_alikes = _border_look_alikes(features, distances)

        scores = distances - self.scenery * look_alikes.distance
        scores = scores + self.border * (1 - look_alikes.similarity) / _COSINE_SPREAD
        if "thing_probe" in self.state:
            thingness = (vectors - self.state["stuff_mean"]) @ self.state["thing_probe"]
            scores = scores + self.things * (thingness / _SURELY_A_THING).clamp(0, 1)

        scores = pool_by_similarity(scores.view(size_of(features)), features, self.pooling)
        if upsample is not None:
            scores = upsample(scores)
        return self._minus_top_logit(scores, activations.logits)


class _LookAlikes(NamedTuple):
    """For each of N patches, two medians over the border patches that are most like it."""

    similarity: Tensor
    """(N,): their cosine similarity with the patch."""
    distance: Tensor
    """(N,): their own distance from the training patches."""


def _border_look_alikes(features: Tensor, distances: Tensor) -> _LookAlikes:
    """Compare each patch of (D, h, w) features with the border. `distances` is (h·w,)."""
    height, width = size_of(features)
    border = [
        row * width + column
        for row in range(height)
        for column in range(width)
        if row in (0, height - 1) or column in (0, width - 1)
    ]
    count = max(round(_LOOK_ALIKE_SHARE * len(border)), 1)
    directions = F.normalize(features.flatten(1).T, dim=1)
    border_directions = directions[border]
    border_distances = distances[border]

    # ONNX has no median, so each is the middle of values that are sorted from the greatest down.
    middle = count // 2
    median_similarities = []
    median_distances = []
    for chunk in directions.split(_ROWS_AT_A_TIME):
        nearest = (chunk @ border_directions.T).topk(count)
        median_similarities.append(nearest.values[:, middle])
        median_distances.append(border_distances[nearest.indices].topk(count).values[:, middle])
    return _LookAlikes(torch.cat(median_similarities), torch.cat(median_distances))
