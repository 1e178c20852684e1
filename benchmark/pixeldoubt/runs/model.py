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
from pixeldoubt.inference.sampling import SeededSampler, WithoutDropout, check_memory
from pixeldoubt.inference.swag import Swag
from pixeldoubt.likelihoods import Likelihood, build_likelihood
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.methods import MethodInfo, NetworkMethod, PreparedMethod
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.interface import SINGLE_PASS
from pixeldoubt.methods.network import LikelihoodMember
from pixeldoubt.models import build_network
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.runs.probe import check_repeats
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.scores import Activations

SAMPLERS = {
    "laplace": LastLayerLaplace,
    "swag": Swag,
    "tta": TestTimeAugmentation,
    SINGLE_PASS: WithoutDropout,
}
_LARGEST_PASS = 2048
"""The side of the tiles in which a run with `data.full_resolution` sees a larger image."""


class Model(nn.Module):
    """A recipe's network and likelihood, with seeded initial weights.

    Args:
        download: Fetch the encoder's published weights, if the recipe asks for them.
    """

    def __init__(self, recipe: Recipe, download: bool = True) -> None:
        super().__init__()
        self.recipe = recipe
        self.fitted = FittedStates()
        with seeded(torch.device("cpu"), recipe.seed, "initial weights"):
            classes = len(recipe.spec.classes)
            self.likelihood: Likelihood[Any] = build_likelihood(recipe.likelihood, classes)
            self.network = build_network(
                recipe.model, self.likelihood.channels, download, self.likelihood.detached_channels
            )

    @property
    def device(self) -> torch.device:
        """Where the network is."""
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
        """Return a predictor of tensors. Without dropout or a sampler, it takes one pass.

        Args:
            samples: The passes for each view; by default the recipe's.
            dropout: Whether to sample the dropout layers, if the network has any.
            tile: The longest side that the network sees at once.
            memory: The MB for a batch of samples, as `MCDropout` takes it.
            plugin: The name of a sampler that takes the place of Monte Carlo dropout.
        """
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
        if mirror:
            sampler = Mirrored(sampler)
        return Predictor(sampler, self.likelihood, self.recipe.seed)

    def tile_side(self, asked: int | None) -> int | None:
        """Return the longest side that the network sees in one pass, or None for no limit."""
        if asked is None and self.recipe.data.full_resolution:
            return _LARGEST_PASS
        return asked

    def sampler(self, name: str, samples: int) -> SeededSampler:
        """Return a built-in sampler or a plug-in, with what the run has stored for it."""
        seeded_sampler = SeededSampler(name, self.network, samples, SAMPLERS)
        match seeded_sampler.sampler:
            case LastLayerLaplace() as laplace:
                laplace.state = self.fitted.state(name, self.device)
            case Swag() as swag:
                swag.fit(self.fitted.iterates(len(self.recipe.train.swag_steps)))
            case TestTimeAugmentation() as augmented:
                if self.recipe.spec.tells_left_from_right:
                    augmented.mirror = False
        return seeded_sampler

    def input(self, image: Photo, zoom: float = 1) -> Tensor:
        """Return a photo as the network was trained to see one: (3, h, w), at the working size."""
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
        """Return a layer's (1, D, h, w) features of a photo, and the network's output."""
        return self.features_of(self.input(image, zoom)[None], layer)

    def features_of(self, images: Tensor, layer: str | None) -> tuple[Tensor, Tensor]:
        """Return a layer's features of the network's input, and its output, with dropout off."""
        network = self.network
        with sampling_mode(network), seeded(self.device, "features", held=generators_of(network)):
            return network.features(images, layer)

    def activations(self, image: Photo, layer: str | None = None, zoom: float = 1) -> Activations:
        """Return what a score sees of a photo."""
        return self.activations_of(*self.features(image, layer, zoom))

    def activations_of(self, features: Tensor, output: Tensor) -> Activations:
        """Return what a score sees of one pass: the features, and the logits without noise."""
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
