"""A recipe's network and likelihood, as one module."""

from typing import Any

import torch
from torch import Tensor, nn

from pixeldoubt.data import Photo
from pixeldoubt.data.loading import as_tensor
from pixeldoubt.data.resizing import resize_photo
from pixeldoubt.errors import require
from pixeldoubt.inference import MCDropout, Mirrored, Predictor, SinglePass, Tiled, WeightSampler
from pixeldoubt.inference.sampling import check_memory
from pixeldoubt.likelihoods import Likelihood, build_likelihood
from pixeldoubt.likelihoods.distilled import Distilled
from pixeldoubt.models import build_network
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.runs.probe import check_repeats
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.seeding import seeded


class Model(nn.Module):
    def __init__(self, recipe: Recipe, download: bool = True) -> None:
        super().__init__()
        self.recipe = recipe
        with seeded(torch.device("cpu"), recipe.seed, "initial weights"):
            classes = len(recipe.spec.classes)
            self.likelihood: Likelihood[Any] = build_likelihood(recipe.likelihood, classes)
            self.network = build_network(
                recipe.model, self.likelihood.channels, download, self.likelihood.detached_channels
            )

    @property
    def device(self) -> torch.device:
        return self.network.mean.device

    def forward(
        self, images: Tensor, targets: Tensor, mean_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The loss summed over a batch's valid pixels, and their count.

        A student's targets are its teacher's lessons.
        """
        if isinstance(self.likelihood, Distilled):
            return self.likelihood.summed_imitation(self.network(images), targets)
        return self.likelihood.summed_loss(self.network(images), targets, mean_only=mean_only)

    def counted(self, targets: Tensor) -> Tensor:
        """The pixels that `forward` counts."""
        if isinstance(self.likelihood, Distilled):
            return self.likelihood.taught(targets)
        return self.likelihood.valid(targets)

    def predictor(
        self,
        samples: int | None = None,
        mirror: bool = False,
        dropout: bool = True,
        tile: int | None = None,
        memory: float | None = None,
    ) -> Predictor:
        """With T = `samples`, or else the recipe's. Without dropout, one pass is all there is."""
        samples = self.recipe.eval.samples if samples is None else samples
        require(samples >= 1, f"--samples must be at least 1, not {samples}.")
        check_memory(memory)
        sampler: WeightSampler = SinglePass(self.network)
        if dropout and self.recipe.model.dropout:
            sampler = MCDropout(self.network, samples, memory)
        if tile is not None:
            sampler = Tiled(sampler, tile, self.network.stride)
        return Predictor(
            Mirrored(sampler) if mirror else sampler, self.likelihood, self.recipe.seed
        )

    def input(self, image: Photo) -> Tensor:
        """A photo as the network was trained to see one: (3, h, w), at the working size."""
        size = self.recipe.data.working_size(image)
        return as_tensor(resize_photo(image, size)).to(self.device)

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
