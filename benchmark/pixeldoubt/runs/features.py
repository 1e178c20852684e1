"""A model's features, in the form that out-of-distribution scores take them."""

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo
from pixeldoubt.inference.masks import sampling_mode
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.scoring import NetworkScores
from pixeldoubt.runs.model import Model
from pixeldoubt.scores import Activations


def scores_of(
    model: Model, names: Sequence[str], novelty: str | None = None, tile: int | None = None
) -> NetworkScores:
    """Return a model's scores. The arguments are those of `NetworkScores`."""
    source = _ModelFeatures(model)
    return NetworkScores(source, names, novelty, model.tile_side(tile), model.tile_side(None))


@dataclass(frozen=True)
class _ModelFeatures:
    """A `FeatureSource` that reads a model and its recipe."""

    model: Model

    @property
    def task(self) -> Task:
        return self.model.likelihood.task

    @property
    def seed(self) -> int:
        return self.model.recipe.seed

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def stride(self) -> int:
        return self.model.network.stride

    @property
    def layer_names(self) -> Collection[str]:
        return list(self.model.network.layers)

    @property
    def takes_any_scale(self) -> bool:
        return self.model.network.takes_any_scale

    @property
    def fitted(self) -> FittedStates:
        return self.model.fitted

    def input(self, image: Photo, zoom: float = 1) -> Tensor:
        return self.model.input(image, zoom)

    def most_zoom(self, image: Photo) -> float:
        """Return how much longer the photo's sides are than those of the data set's photos."""
        usual_size = self.model.recipe.spec.size or image.shape[:2]
        return math.sqrt(math.prod(image.shape[:2]) / math.prod(usual_size))

    def activations(self, images: Tensor, layer: str | None) -> Activations:
        return self.model.activations_of(*self.model.features_of(images, layer))

    def upsample(self, scores: Tensor, images: Tensor) -> Tensor:
        with sampling_mode(self.model.network):
            return self.model.network.upsample_with_guide(scores[None, None], images)[0, 0]

    def sharing_features(self) -> AbstractContextManager[Any]:
        return self.model.network.remembering()
