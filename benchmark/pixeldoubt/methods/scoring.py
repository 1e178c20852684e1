"""A network's out-of-distribution scores: building them, fitting them, and scaling their maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.common.precision import full_float32
from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import has_depth, has_label
from pixeldoubt.data import Frame, Photo, Sample
from pixeldoubt.data.dataset import LazyMap, evenly_spaced
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import look_up, require
from pixeldoubt.inference.arrays import Arrays
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.score_maps import FeatureSource, ScoredPhoto, apply_score, has_finer_pass
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.options import NOVELTY
from pixeldoubt.scores import SCORES, Activations, Score
from pixeldoubt.scores.distances import Distance
from pixeldoubt.scores.objects import ObjectNovelty
from pixeldoubt.scores.patches import MOST_PATCHES, Patches
from pixeldoubt.scores.tail_probability import fit_quantiles, minus_log_tail_probability

_TRAINING_IMAGES = 512
_PIXELS_PER_IMAGE = 8192
# The names under which a run stores a map's quantiles, without and with the finer pass.
_COARSE = "knots"
_FINE = "finer knots"
_VALIDATION_IMAGES = {_COARSE: 128, _FINE: 16}


@dataclass(frozen=True)
class _Scale:
    """The quantiles that show a score as −log₁₀ of the share of validation pixels above it."""

    score_name: str
    store: FittedStates
    stored_name: str
    quantiles: dict[str, Tensor]
    """Under `_COARSE`, and for a score with a finer pass also `_FINE`. Empty until fitted."""


class NetworkScores:
    """The out-of-distribution scores of one network.

    The maps `novelty` and `object_novelty` are shown as −log₁₀ of the share of validation pixels
    that score higher. Any other map is in its score's own units.

    Args:
        names: Short names such as `knn`, or plug-ins.
        novelty: The score behind the novelty map.
        tile: The longest side that the network may see at once.
        fit_tile: The same while a scale is fitted. A stored scale serves every later command, so it
            must not depend on the `--tile` of the first.
    """

    def __init__(
        self,
        source: FeatureSource,
        names: Sequence[str],
        novelty: str | None = None,
        tile: int | None = None,
        fit_tile: int | None = None,
    ) -> None:
        self.source = source
        self._names = names
        self._novelty = novelty
        self._tile = tile
        self._fit_tile = fit_tile
        all_names = [*names, novelty] if novelty else names
        self._scores = {name: _build_score(name, source) for name in all_names}
        self._unfitted = [name for name, score in self._scores.items() if score.needs_fit]

        self._scales: dict[str, _Scale] = {}
        """By the name of the map."""
        for name in names:
            if isinstance(self._scores[name], ObjectNovelty):
                self._scales[self._scores[name].name] = _load_scale(name, source)
        if novelty:
            self._scales[NOVELTY] = _load_scale(novelty, source)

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
        """Whether a score, or the scale of a map, has yet to be fitted."""
        return bool(self._unfitted) or not all(scale.quantiles for scale in self._scales.values())

    @property
    def has_stored_novelty(self) -> bool:
        """Whether everything that the novelty map can store has been stored."""
        if NOVELTY not in self._scales or not self._scales[NOVELTY].quantiles:
            return False
        score = self.score_behind(NOVELTY)
        return not (isinstance(score, Distance) and score.needs_fit)

    def score_behind(self, map_name: str) -> Score:
        """Return the score behind the map `novelty` or `object_novelty`."""
        return self._scores[self._scales[map_name].score_name]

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
        for map_name, scale in self._scales.items():
            is_fine = has_finer_pass(self.source, self.score_behind(map_name), most_zoom)
            quantiles = scale.quantiles[_FINE if is_fine else _COARSE]
            levels = minus_log_tail_probability(raw_maps[scale.score_name], quantiles)
            maps[map_name] = levels.float()
        return maps

    def traceable_map(self, map_name: str, activations: Activations, images: Tensor) -> Tensor:
        """Return a (1, 1, h, w) novelty map of one pass, without checks that ONNX cannot run."""
        raw_map = apply_score(self.source, self.score_behind(map_name), activations, images)
        quantiles = self._scales[map_name].quantiles[_COARSE]
        return minus_log_tail_probability(raw_map[None, None], quantiles)

    def raw_maps(self, image: Photo, key: str, names: Sequence[str], most_zoom: float) -> Arrays:
        """Return the maps of these scores in their own units."""
        scores = {name: self._scores[name] for name in names}
        return ScoredPhoto(self.source, image, key, self._tile).maps(scores, most_zoom)

    def fit(self, data: FitData) -> None:
        """Fit the scores on the training split, and the scales on the validation split."""
        self.fit_scores(data)
        self._fit_scales(data)

    def fit_scores(self, data: FitData) -> None:
        """Fit the scores on the training split. That is enough for `raw_maps`."""
        patches_by_layer: dict[str | None, Patches] = {}
        for name in self._unfitted:
            score = self._scores[name]
            if isinstance(score, ObjectNovelty) and data.has_labels:
                score.thing_labels = data.train.spec.thing_labels
            with seeded(self.source.device, self.source.seed, "fit"), full_float32():
                if isinstance(score, Distance):
                    if score.layer not in patches_by_layer:
                        patches_by_layer[score.layer] = self._training_patches(data, score.layer)
                    state = score.fit_state(patches_by_layer[score.layer])
                    self.source.fitted.keep(name, state, data.world)
                else:
                    self._fit_plugin(score, data)
        self._unfitted = []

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

    def _fit_scales(self, data: FitData) -> None:
        scales = self._scales.values()
        unfitted = {scale.score_name: scale for scale in scales if not scale.quantiles}
        coarse = self._fit_quantiles(list(unfitted), data, _COARSE)
        # The features of a finer pass lie further from the bank, so it has quantiles of its own.
        finer_names = [
            name for name in unfitted if has_finer_pass(self.source, self._scores[name], math.inf)
        ]
        fine = self._fit_quantiles(finer_names, data, _FINE)
        for name, scale in unfitted.items():
            quantiles = {_COARSE: coarse[name]}
            if name in fine:
                quantiles[_FINE] = fine[name]
            scale.store.keep(scale.stored_name, quantiles, data.world)

    def _fit_quantiles(self, names: Sequence[str], data: FitData, passes: str) -> dict[str, Tensor]:
        """Return each score's quantiles over the validation pixels that have a target."""
        if not names:
            return {}
        most_zoom = math.inf if passes == _FINE else 1
        has_target = has_depth if self.source.task == "depth" else has_label
        scores = {name: self._scores[name] for name in names}

        def draw_values(sample: Sample) -> Tensor:
            target = torch.from_numpy(sample.target)
            photo = ScoredPhoto(self.source, sample.image, tile=self._fit_tile)
            maps = photo.maps(scores, most_zoom)
            resized = [resample(maps[name], size_of(target))[0, 0].cpu() for name in names]
            values = torch.stack(resized, dim=-1)[has_target(target)]
            return values[torch.randperm(len(values))[:_PIXELS_PER_IMAGE]]

        frames = evenly_spaced(data.validation().frames, _VALIDATION_IMAGES[passes])
        values = torch.cat(data.map_all_frames(draw_values, frames, NOVELTY))
        require(len(values) > 0, "The validation split has no pixel with a target. Check it.")
        return {name: fit_quantiles(values[:, index]) for index, name in enumerate(names)}


def _load_scale(score_name: str, source: FeatureSource) -> _Scale:
    """Return a score's scale, with the quantiles that have been stored for it."""
    # A plug-in's code may change, so its quantiles are never stored.
    store = FittedStates() if ":" in score_name else source.fitted
    stored_name = f"{NOVELTY} of {score_name}"
    return _Scale(score_name, store, stored_name, store.state(stored_name, source.device))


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
