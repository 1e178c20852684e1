"""Running a network for its out-of-distribution scores: at two scales, in tiles, in close-ups."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from pixeldoubt.common.plugins import users_code
from pixeldoubt.common.precision import full_float32, to_device
from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo
from pixeldoubt.errors import error_context, require
from pixeldoubt.inference.arrays import Arrays, split_into_samples
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.inference.tiling import Tiled
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.scores import Activations, Score
from pixeldoubt.scores.objects import ObjectNovelty
from pixeldoubt.scores.suspects import CLOSE_UP_ZOOM, with_close_ups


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

    def upsample(self, scores: Tensor, images: Tensor) -> Tensor:
        """Return an (h, w) map of one input on a finer grid, if the network has a guide."""

    def sharing_features(self) -> AbstractContextManager[Any]:
        """Return a context in which a frozen backbone runs only once on an image."""


def has_finer_pass(source: FeatureSource, score: Score, most_zoom: float) -> bool:
    """Return whether a score takes a second pass on a photo that has the pixels for `most_zoom`."""
    return source.takes_any_scale and 1 < score.zoom <= most_zoom


@dataclass(frozen=True)
class ScoredPhoto:
    """One photo, on which a network is run for its scores."""

    source: FeatureSource
    image: Photo
    key: str = ""
    """The image's id, which seeds a score that draws random numbers."""
    tile: int | None = None
    """The longest side that the network may see at once."""

    def maps(self, scores: Mapping[str, Score], most_zoom: float) -> Arrays:
        """Return the (1, 1, h, w) map of each score, in the score's own units.

        A score whose `zoom` is above 1 and at most `most_zoom` is the mean of two passes.
        """
        maps = self._maps_at_zoom(1, scores)
        finer_scores = {
            name: score
            for name, score in scores.items()
            if has_finer_pass(self.source, score, most_zoom)
        }
        for zoom in {score.zoom for score in finer_scores.values()}:
            zoomed = {name: score for name, score in finer_scores.items() if score.zoom == zoom}
            for name, finer in self._maps_at_zoom(zoom, zoomed).items():
                maps[name] = (finer + resample(maps[name], size_of(finer))) / 2
        for name, score in finer_scores.items():
            if isinstance(score, ObjectNovelty) and score.suspects > 0:
                maps[name] = self._with_close_ups(score, maps[name])
        return maps

    def _maps_at_zoom(self, zoom: float, scores: Mapping[str, Score]) -> Arrays:
        if not scores:
            return {}
        images = self.source.input(self.image, zoom)[None]
        return dict(zip(scores, self._maps_of(images, list(scores.values())), strict=True))

    def _maps_of(self, images: Tensor, scores: Sequence[Score]) -> Iterator[Tensor]:
        if self.tile is None or max(size_of(images)) <= self.tile:
            return _score_maps(self.source, scores, images, self.key)
        tile_scores = _TileScores(self.source, scores, self.key)
        return Tiled(tile_scores, self.tile, self.source.stride)(images)

    def _with_close_ups(self, score: ObjectNovelty, score_map: Tensor) -> Tensor:
        def map_of(close_up: Tensor) -> Tensor:
            (close_up_map,) = self._maps_of(close_up, [score])
            return close_up_map

        enlarged = self.source.input(self.image, CLOSE_UP_ZOOM)[None]
        return with_close_ups(score_map, enlarged, map_of, score.suspects)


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
        # A score may be a user's, so it gets a copy, and its result is checked.
        activations = copy.deepcopy(by_layer[score.layer])
        name = SCORE_PREFIX + score.name
        with error_context(f"{name} for the image '{key}'"):
            with seeded(source.device, key), users_code("It"), torch.no_grad(), full_float32():
                score_map = apply_score(source, score, activations, images)
            _, samples = split_into_samples({name: score_map}, classes=0)
            first, *others = samples
            require(not others, "It has several maps. Give one, (h, w).")
        yield to_device(first[name], source.device)


def apply_score(
    source: FeatureSource, score: Score, activations: Activations, images: Tensor
) -> Tensor:
    """Return a score's map of the activations that came from `images`."""
    if isinstance(score, ObjectNovelty):
        return score(activations, upsample=partial(source.upsample, images=images))
    return score(activations)
