"""Fitting out-of-distribution scores to a network's features, and computing their maps."""

import copy
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.common.precision import full_float32, to_device
from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import Task, has_depth, has_label
from pixeldoubt.data import Frame, Photo, Sample
from pixeldoubt.data.dataset import LazyMap, evenly_spaced
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import error_context, look_up, require
from pixeldoubt.inference.arrays import Arrays, split_into_samples
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.inference.tiling import Tiled
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.options import NOVELTY
from pixeldoubt.scores import SCORES, Activations, Score
from pixeldoubt.scores.distances import Distance
from pixeldoubt.scores.patches import MOST_PATCHES, Patches
from pixeldoubt.scores.tail_probability import fit_quantiles, minus_log_tail_probability

_TRAINING_IMAGES = 512
_PIXELS_PER_IMAGE = 8192
# The names under which a run stores novelty's quantiles, without and with the finer pass.
_COARSE = "knots"
_FINE = "finer knots"
_VALIDATION_IMAGES = {_COARSE: 128, _FINE: 16}


class FeatureSource(Protocol):
    """A network as its scores see it."""

    @property
    def task(self) -> Task:
        """Segmentation or depth."""

    @property
    def seed(self) -> int:
        """Seeds the making and the fitting of a score."""

    @property
    def device(self) -> torch.device:
        """Where the network is."""

    @property
    def stride(self) -> int:
        """How many times coarser than its input the network's output is."""

    @property
    def layer_names(self) -> Collection[str]:
        """The layers whose features a score may ask for."""

    @property
    def takes_any_scale(self) -> bool:
        """Whether the backbone recognises objects at other sizes than those of training."""

    @property
    def fitted(self) -> FittedStates:
        """Where fitted scores are kept."""

    def input(self, image: Photo, zoom: float = 1) -> Tensor:
        """Return the network's (3, h, w) input, with sides `zoom` times longer than usual."""

    def most_zoom(self, image: Photo) -> float:
        """Return the greatest zoom for which a photo has the pixels."""

    def activations(self, images: Tensor, layer: str | None) -> Activations:
        """Return a layer's features and the logits of one input, with dropout off."""

    def sharing_features(self) -> AbstractContextManager[Any]:
        """Return a context in which a frozen backbone runs only once on an image."""


class NetworkScores:
    """The out-of-distribution scores of one network.

    Args:
        names: Short names such as `knn`, or plug-ins.
        novelty: The score behind the novelty map. That map shows it as −log₁₀ of the share of
            validation pixels that score higher.
        tile: The longest side that the network may see at once.
    """

    def __init__(
        self,
        source: FeatureSource,
        names: Sequence[str],
        novelty: str | None = None,
        tile: int | None = None,
    ) -> None:
        self.source = source
        self._names = names
        self._novelty = novelty
        self._tile = tile
        all_names = [*names, novelty] if novelty else names
        self._scores = {name: _build_score(name, source) for name in all_names}
        self._unfitted = [name for name, score in self._scores.items() if score.needs_fit]

        # A plug-in's code may change, so its quantiles are never stored.
        is_plugin = novelty is not None and ":" in novelty
        self._quantile_store = FittedStates() if is_plugin else source.fitted
        self._quantiles_name = f"{NOVELTY} of {novelty}"
        self._quantiles: dict[str, Tensor] = {}
        if novelty:
            self._quantiles = self._quantile_store.state(self._quantiles_name, source.device)

    @property
    def map_names(self) -> list[str]:
        """The names of the scores' maps, without the novelty map."""
        return [self._scores[name].name for name in self._names]

    def check_names(self) -> None:
        """Refuse two scores whose maps would have one name."""
        map_names = [*self.map_names, NOVELTY]
        require(
            len(set(map_names)) == len(map_names),
            f"Two of the scores {', '.join([*self._names, NOVELTY])} have one name. Keep one.",
        )

    @property
    def needs_fit(self) -> bool:
        """Whether a score, or the scale of the novelty map, has yet to be fitted."""
        return bool(self._unfitted or (self._novelty and not self._quantiles))

    @property
    def has_stored_novelty(self) -> bool:
        """Whether everything that the novelty map can store has been stored."""
        if not self._quantiles:
            return False
        return not (isinstance(self.novelty_score, Distance) and self.novelty_score.needs_fit)

    @property
    def novelty_score(self) -> Score:
        """The score behind the novelty map."""
        assert self._novelty is not None
        return self._scores[self._novelty]

    def __call__(self, image: Photo, key: str, single_scale: bool = False) -> Arrays:
        """Return each score's (1, 1, h, w) map of a photo, and the novelty map, by name.

        Args:
            key: The image's id, which seeds a score that draws random numbers.
            single_scale: Skip the finer pass of a score that has one.
        """
        require(not self.needs_fit, "A score must be fitted first, as evaluate and predict do.")
        most_zoom = 1 if single_scale else self.source.most_zoom(image)
        raw_maps = self.raw_maps(image, key, list(self._scores), most_zoom)
        maps = {self._scores[name].name: raw_maps[name] for name in self._names}
        if self._novelty:
            scale = _FINE if self._has_finer_pass(self._novelty, most_zoom) else _COARSE
            maps[NOVELTY] = minus_log_tail_probability(
                raw_maps[self._novelty], self._quantiles[scale]
            ).float()
        return maps

    def traceable_novelty(self, activations: Activations) -> Tensor:
        """Return the (1, 1, h, w) novelty map of one pass, without checks that ONNX cannot run."""
        return minus_log_tail_probability(
            self.novelty_score(activations)[None, None], self._quantiles[_COARSE]
        )

    def raw_maps(self, image: Photo, key: str, names: Sequence[str], most_zoom: float) -> Arrays:
        """Return the maps of these scores in their own units.

        A score whose `zoom` is above 1 and at most `most_zoom` is the mean of two passes.
        """
        maps = self._maps_at_zoom(1, image, key, names)
        finer_names = [name for name in names if self._has_finer_pass(name, most_zoom)]
        for zoom in {self._scores[name].zoom for name in finer_names}:
            zoomed_names = [name for name in finer_names if self._scores[name].zoom == zoom]
            for name, finer in self._maps_at_zoom(zoom, image, key, zoomed_names).items():
                maps[name] = (finer + resample(maps[name], size_of(finer))) / 2
        return maps

    def _maps_at_zoom(self, zoom: float, image: Photo, key: str, names: Sequence[str]) -> Arrays:
        if not names:
            return {}
        scores = [self._scores[name] for name in names]
        images = self.source.input(image, zoom)[None]
        if self._tile is None or max(size_of(images)) <= self._tile:
            maps = _score_maps(self.source, scores, images, key)
        else:
            maps = Tiled(_TileScores(self.source, scores, key), self._tile, self.source.stride)(
                images
            )
        return dict(zip(names, maps, strict=True))

    def _has_finer_pass(self, name: str, most_zoom: float) -> bool:
        return self.source.takes_any_scale and 1 < self._scores[name].zoom <= most_zoom

    def fit(self, data: FitData) -> None:
        """Fit the scores on the training split, and novelty's scale on the validation split."""
        patches_by_layer: dict[str | None, Patches] = {}
        for name in self._unfitted:
            score = self._scores[name]
            with seeded(self.source.device, self.source.seed, "fit"), full_float32():
                if isinstance(score, Distance):
                    if score.layer not in patches_by_layer:
                        patches_by_layer[score.layer] = self._training_patches(data, score.layer)
                    state = score.fit_state(patches_by_layer[score.layer])
                    self.source.fitted.keep(name, state, data.world)
                else:
                    self._fit_plugin(score, data)
        self._unfitted = []

        if self._novelty and not self._quantiles:
            quantiles = {_COARSE: self._fit_quantiles(self._novelty, data, _COARSE)}
            # The features of a finer pass lie further from the bank, so it has a scale of its own.
            if self._has_finer_pass(self._novelty, math.inf):
                quantiles[_FINE] = self._fit_quantiles(self._novelty, data, _FINE)
            self._quantile_store.keep(self._quantiles_name, quantiles, data.world)

    def _fit_plugin(self, score: Score, data: FitData) -> None:
        def read(frame: Frame) -> tuple[Activations, Tensor]:
            return self._activations_and_target(data.read(frame), score.layer)

        with users_code(f"Fitting {score.name}"):
            score.fit(LazyMap(read, data.train.frames))

    def _activations_and_target(
        self, sample: Sample, layer: str | None
    ) -> tuple[Activations, Tensor]:
        activations = self.source.activations(self.source.input(sample.image)[None], layer)
        return activations, torch.tensor(sample.target, device=self.source.device)

    def _training_patches(self, data: FitData, layer: str | None) -> Patches:
        frames = evenly_spaced(data.train.frames, _TRAINING_IMAGES)
        patches_per_image = math.ceil(MOST_PATCHES / len(frames))

        def draw_patches(sample: Sample) -> Patches:
            activations, target = self._activations_and_target(sample, layer)
            return Patches.draw(activations, target, patches_per_image)

        with seeded(self.source.device, "patches"):
            patches = Patches.shuffled(data.map_all_frames(draw_patches, frames, "distances"))
        require(len(patches.labels) > 0, "No training image has a target. Check the data.")
        require(
            bool(patches.features.isfinite().all()),
            "The features of a training image are not finite. Name another layer.",
        )
        return patches

    def _fit_quantiles(self, name: str, data: FitData, scale: str) -> Tensor:
        """Return the quantiles of a score over validation pixels that have a target."""
        most_zoom = math.inf if scale == _FINE else 1
        has_target = has_depth if self.source.task == "depth" else has_label

        def draw_values(sample: Sample) -> Tensor:
            target = torch.from_numpy(sample.target)
            score_map = self.raw_maps(sample.image, "", [name], most_zoom)[name]
            values = resample(score_map, size_of(target))[0, 0].cpu()[has_target(target)]
            return values[torch.randperm(len(values))[:_PIXELS_PER_IMAGE]]

        frames = evenly_spaced(data.validation().frames, _VALIDATION_IMAGES[scale])
        values = torch.cat(data.map_all_frames(draw_values, frames, NOVELTY))
        require(len(values) > 0, "The validation split has no pixel with a target. Check it.")
        return fit_quantiles(values)


@dataclass(frozen=True)
class _TileScores:
    """A sampler for `Tiled`, whose samples are the maps of some scores on the output's grid."""

    source: FeatureSource
    scores: Sequence[Score]
    key: str

    @property
    def samples(self) -> int:
        return len(self.scores)

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        height, width = size_of(images)
        stride = self.source.stride
        for score_map in _score_maps(self.source, self.scores, images, self.key):
            yield resample(score_map, (height // stride, width // stride))


def _score_maps(
    source: FeatureSource, scores: Sequence[Score], images: Tensor, key: str
) -> Iterator[Tensor]:
    """Yield each score's (1, 1, h, w) map of one input. Scores of one layer share a pass."""
    by_layer: dict[str | None, Activations] = {}
    for score in scores:
        if score.layer not in by_layer:
            by_layer[score.layer] = source.activations(images, score.layer)
        yield _checked_map(score, by_layer[score.layer], key)


def _build_score(name: str, source: FeatureSource) -> Score:
    """Return the score of this name, with the state that has been stored for it."""
    plugin = Plugin.named(name)
    with seeded(source.device, source.seed, "score"):
        score: Score = plugin.build(plugin.find("score", Score, SCORES))
    require(hasattr(score, "name"), f"{plugin.name} needs a name, as in name = 'mine'.")
    require(
        source.task in score.tasks,
        f"The score {score.name} does not suit {source.task}. Leave it out.",
    )
    if score.layer is not None and score.layer != BACKBONE:
        look_up("layer", score.layer, dict.fromkeys(source.layer_names))
    if isinstance(score, Distance):
        score.state = source.fitted.state(name, source.device)
    return score


def _checked_map(score: Score, activations: Activations, key: str) -> Tensor:
    """Run a score, which may be a user's, and return its one finite map."""
    name = SCORE_PREFIX + score.name
    device = activations.features.device
    with error_context(f"{name} for the image '{key}'"):
        with seeded(device, key), users_code("It"), torch.no_grad(), full_float32():
            score_map = score(copy.deepcopy(activations))
        _, samples = split_into_samples({name: score_map}, classes=0)
        first, *others = samples
        require(not others, "It has several maps. Give one, (h, w).")
    return to_device(first[name], device)
