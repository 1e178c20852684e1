"""A recipe's network and likelihood, as one module."""

from typing import Any

import torch
from torch import Tensor, nn

from pixeldoubt.common.seeding import generators_of, seeded
from pixeldoubt.data import Photo
from pixeldoubt.data.batching.loading import as_tensor
from pixeldoubt.data.resizing import resize_photo, scaled
from pixeldoubt.errors import require
from pixeldoubt.inference import (
    MCDropout,
    Mirrored,
    Predictor,
    SinglePass,
    Tiled,
    WeightSampler,
)
from pixeldoubt.inference.augmentation import TestTimeAugmentation
from pixeldoubt.inference.laplace import LastLayerLaplace
from pixeldoubt.inference.masks import sampling_mode
from pixeldoubt.inference.sampling import SeededSampler, check_memory
from pixeldoubt.inference.swag import Swag
from pixeldoubt.likelihoods import Likelihood, build_likelihood
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.methods import MethodInfo, NetworkMethod, PreparedMethod
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.network import LikelihoodMember
from pixeldoubt.models import build_network
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.runs.probe import check_repeats
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.scores import Activations

SAMPLERS = {"laplace": LastLayerLaplace, "swag": Swag, "tta": TestTimeAugmentation}
_LARGEST_PASS = 2048
"""The side of the tiles of an image that nothing has shrunk."""


class Model(nn.Module):
    def __init__(self, recipe: Recipe, download: bool = True) -> None:
        super().__init__()
        self.recipe, self.fitted = recipe, FittedStates()
        with seeded(torch.device("cpu"), recipe.seed, "initial weights"):
            classes = len(recipe.spec.classes)
            self.likelihood: Likelihood[Any] = build_likelihood(recipe.likelihood, classes)
            self.network = build_network(
                recipe.model, self.likelihood.channels, download, self.likelihood.detached_channels
            )

    @property
    def device(self) -> torch.device:
        return self.network.mean.device

    def predictor(
        self,
        samples: int | None = None,
        mirror: bool = False,
        dropout: bool = True,
        tile: int | None = None,
        memory: float | None = None,
        plugin: str | None = None,
    ) -> Predictor:
        """With T = `samples`, or else the recipe's. Without dropout, one pass is all there is."""
        samples = self.recipe.eval.samples if samples is None else samples
        require(samples >= 1, f"--samples must be at least 1, not {samples}.")
        check_memory(memory)
        sampler: WeightSampler = SinglePass(self.network)
        if plugin:
            sampler = self.sampler(plugin, samples)
        elif dropout and self.recipe.model.dropout:
            sampler = MCDropout(self.network, samples, memory)
        tile = self.tile_side(tile)
        if tile is not None:
            sampler = Tiled(sampler, tile, self.network.stride)
        return Predictor(
            Mirrored(sampler) if mirror else sampler, self.likelihood, self.recipe.seed
        )

    def tile_side(self, asked: int | None) -> int | None:
        """Return the longest side that the network sees in one pass, or None for no limit."""
        if asked is None and self.recipe.data.full_resolution:
            return _LARGEST_PASS
        return asked

    def sampler(self, name: str, samples: int) -> SeededSampler:
        """One of ours or a plug-in, with all that the run has for it."""
        found = SeededSampler(name, self.network, samples, SAMPLERS)
        match found.sampler:
            case LastLayerLaplace() as laplace:
                laplace.state = self.fitted.state(name, self.device)
            case Swag() as swag:
                swag.take(self.fitted.iterates(len(self.recipe.train.swag_steps)))
            case TestTimeAugmentation() as augmented:
                augmented.mirror &= not self.recipe.spec.is_handed
        return found

    def input(self, image: Photo, zoom: float = 1) -> Tensor:
        """A photo as the network was trained to see one: (3, h, w), at the working size."""
        size = scaled(self.recipe.data.working_size(image), zoom)
        return as_tensor(resize_photo(image, size)).to(self.device)

    def as_method(self, predictor: Predictor) -> PreparedMethod:
        """Return a method that predicts with this model's inputs, to score it during training."""
        info = MethodInfo(self.recipe.data, self.recipe.seed, self.device)
        method = NetworkMethod(info, [LikelihoodMember(predictor, self.input)])
        return PreparedMethod(method, method.signature)

    def features(
        self, image: Photo, layer: str | None = None, zoom: float = 1
    ) -> tuple[Tensor, Tensor]:
        """As `Network.features`, with dropout off."""
        return self.features_of(self.input(image, zoom)[None], layer)

    def features_of(self, images: Tensor, layer: str | None) -> tuple[Tensor, Tensor]:
        """As `features`, for a batch that is the network's input already."""
        network = self.network
        with sampling_mode(network), seeded(self.device, "features", held=generators_of(network)):
            return network.features(images, layer)

    def activations(self, image: Photo, layer: str | None = None, zoom: float = 1) -> Activations:
        return self.activations_of(*self.features(image, layer, zoom))

    def activations_of(self, features: Tensor, output: Tensor) -> Activations:
        if isinstance(self.likelihood, SegmentationLikelihood):
            return Activations(features[0], self.likelihood._logits(output)[0].detach())
        return Activations(features[0], None)

    def check_repeats(self, image: Photo, rebuild: bool = False) -> None:
        """Refuse a user's own module unless its output on this photo is decided by the seed."""
        if self.recipe.model.module:
            rebuilt = Model(self.recipe, download=False).network if rebuild else None
            size = self.recipe.data.working_size(image)
            check_repeats(self.recipe.model.label, self.network, size, rebuilt)

    def use_cache(self, read_only: bool = False) -> FeatureCache | None:
        """Cache features if the recipe asks for it. Call this once the weights are loaded."""
        cache = self.network.use_cache() if self.recipe.model.cache_features else None
        if cache:
            cache.read_only = read_only
        return cache
