"""A finished run: one trained model, or an ensemble of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.data.files.photos import Levels, Photo, PhotoSet
from pixeldoubt.errors import require
from pixeldoubt.inference import Ensemble, Prediction
from pixeldoubt.methods import MethodInfo, NetworkMethod, PreparedMethod
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.interface import DROPOUT
from pixeldoubt.methods.network import LikelihoodMember
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.options import NOVELTY
from pixeldoubt.options.variant import PLAIN, Variant
from pixeldoubt.runs.features import scores_of
from pixeldoubt.runs.folder import Entry, RunFolder, Seen, Warnings, read_log
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.probe import gives_the_same
from pixeldoubt.runs.recipe import Recipe, changed_keys
from pixeldoubt.runs.recipe_files import load_stored_recipe


@dataclass(frozen=True)
class Run:
    """A finished run or ensemble, loaded onto a device."""

    folder: Path
    models: tuple[Model, ...]
    id: str
    """A hash of the weights."""
    recipe: Recipe
    """For an ensemble, the first member's recipe under the ensemble's name."""
    training: dict[str, Any]
    """What it was trained on, with what code, and at what cost."""
    warnings: Warnings
    seen: Seen
    pretrained: bool
    """Whether it descends from an encoder's published weights."""
    uses_dropout: bool
    members: tuple["Run", ...] = ()
    """The runs that make up an ensemble."""

    @property
    def model(self) -> Model:
        """The one model of a run that is no ensemble."""
        require(
            not self.members,
            f"{self.folder} is an ensemble, and a single run is needed here. Its members are in "
            f"{RunFolder(self.folder).member(0).path.parent}.",
        )
        return self.models[0]

    @property
    def device(self) -> torch.device:
        """Where the models are."""
        return self.models[0].device

    def log(self) -> list[Entry]:
        """Return an entry for each step of training, or none if the log was not copied along."""
        path = RunFolder(self.folder).log
        return read_log(path) if path.exists() else []

    def input(self, image: Photo) -> Tensor:
        """Return the networks' (3, h, w) input for a photo."""
        return self.models[0].input(image)

    def predictor(
        self,
        samples: int | None = None,
        mirror: bool = False,
        tile: int | None = None,
        memory: float | None = None,
        sampler: str | None = None,
    ) -> Ensemble:
        """Return a predictor of tensors. A single run is an ensemble of one.

        Args:
            samples: Dropout passes for each member, and again for its mirror image. The default is
                the recipe's.
        """
        samples = self.recipe.eval.samples if samples is None else samples
        predictors = [
            model.predictor(samples, mirror, self.uses_dropout, tile, memory, sampler)
            for model in self.models
        ]
        return Ensemble(predictors)

    def networks(
        self,
        samples: int | None = None,
        variant: Variant = PLAIN,
        memory: float | None = None,
        scores: Sequence[str] | None = None,
        fit_novelty: bool = False,
    ) -> NetworkMethod:
        """Return the run's networks as a method. The arguments are those of `Method`."""
        config = self.recipe.eval
        sampler = variant.sampler or config.sampler or DROPOUT
        variant = variant._replace(sampler=None if sampler == DROPOUT else _standard(sampler))
        info = MethodInfo(self.recipe.data, self.recipe.seed, self.device, variant, self.levels)
        ensemble = self.predictor(samples, variant.mirror, variant.tile, memory, variant.sampler)

        asked = map(_standard, config.scores if scores is None else scores)
        names = [name for name in dict.fromkeys(asked) if name != NOVELTY]
        novelty = _standard(config.novelty) if config.novelty else None
        member_scores = [scores_of(model, names, novelty, variant.tile) for model in self.models]
        member_scores[0].check_names()
        if not fit_novelty and not all(own.has_stored_novelty for own in member_scores):
            novelty = None
            member_scores = [scores_of(model, names, tile=variant.tile) for model in self.models]

        members = [
            LikelihoodMember(predictor, self.input, own_scores)
            for predictor, own_scores in zip(ensemble.members, member_scores, strict=True)
        ]
        return NetworkMethod(replace(info, scores=names, novelty=novelty), members, self.id)

    def use_caches(self, read_only: bool = False) -> list[FeatureCache]:
        """Turn on the feature cache of each model that has one, and return the caches."""
        caches = [model.use_cache(read_only) for model in self.models]
        return [cache for cache in caches if cache is not None]

    @property
    def levels(self) -> Levels | None:
        """The black and white levels of the 16-bit training photos, if there were any."""
        stored = self.training["photo_levels"]
        return Levels(**stored) if stored else None

    @property
    def ids(self) -> dict[str, set[str]]:
        """The ids of the `seen` images, which are stored only if the data set may change."""
        ids: dict[str, set[str]] = {use: set() for use in self.seen}
        for run in self.members or [self]:
            for use in ids:
                ids[use].update(run.training.get("ids", {}).get(use, ()))
        return ids

    def predict(
        self, image: Photo | Path | str, samples: int | None = None, key: str | None = None
    ) -> Prediction:
        """Return the maps of a photo of any size, with the novelty map among their `scores`.

        Args:
            image: A file, or RGB bytes of shape (H, W, 3).
            samples: Dropout passes for each member; by default the recipe's.
            key: The image's id; by default a file's name. With the seed, it decides the draws.
        """
        networks = self.networks(samples, scores=())
        return PreparedMethod(networks, networks.signature).predict(image, key)

    def features(self, image: Photo | Path | str, layer: str | None = None) -> Tensor:
        """Return the (D, h, w) features of a photo, with dropout off. They span the photo.

        Args:
            layer: One of `named_modules()`, or `backbone`. The default is the classifier's input.
        """
        if isinstance(image, Path | str):
            image = PhotoSet([Path(image)], self.levels).read(Path(image))
        return self.model.activations(image, layer).features


def _standard(name: str) -> str:
    """Return a score's or a sampler's name with its settings in their standard form."""
    return str(Plugin.named(name))


def load_single(folder: RunFolder, device: torch.device | str) -> Run:
    """Open a run that is no ensemble, and check that its recipe and code still fit its weights."""
    require(
        folder.config.is_file(),
        f"{folder.path} is not a run: it has no config.yaml. Give the folder that train wrote.",
    )
    require(
        folder.weights.is_file(),
        f"{folder.path} has not finished training. Give the same train command again to resume it.",
    )
    weights, facts = folder.load_model()
    recipe = load_stored_recipe(folder.config)
    require(
        not changed_keys(facts["recipe"], recipe.essentials()),
        f"{folder.config} is not the recipe that these weights were trained with. Undo the edit.",
    )
    model = Model(recipe, download=False)
    require(
        _shapes(weights) == _shapes(model.state_dict()),
        f"{recipe.model.label} has changed since {folder.path} was trained, and its weights no "
        "longer fit. Restore the code that defines it.",
    )
    model.load_state_dict(weights)
    require(
        "probe" not in facts or gives_the_same(model.network, facts["probe"]),
        f"{recipe.model.label} has changed since {folder.path} was trained, and now gives other "
        "outputs from the same weights. Restore the code that defines it.",
    )
    model.fitted = FittedStates(folder.path, facts["id"])
    origin = facts["training"]["started_from"]
    return Run(
        folder=folder.path,
        models=(model.to(device).eval(),),
        id=facts["id"],
        recipe=recipe,
        training=facts["training"],
        warnings=facts["warnings"],
        seen={use: frozenset(images) for use, images in facts["seen"].items()},
        pretrained=origin["pretrained"] if origin else recipe.model.pretrained,
        uses_dropout=recipe.model.dropout > 0,
    )


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
