"""Out-of-distribution scores on a run's networks."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.common.precision import full_float32, moved
from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Photo, Sample
from pixeldoubt.data.dataset import Mapped, evenly
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import blaming, look_up, require
from pixeldoubt.inference.arrays import Arrays, unstacked
from pixeldoubt.inference.prediction import NOVELTY, SCORE
from pixeldoubt.inference.tiling import Tiled
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.runs.fitted import Fitted
from pixeldoubt.runs.model import Model
from pixeldoubt.scores import SCORES, Activations, Score
from pixeldoubt.scores.distances import Distance
from pixeldoubt.scores.patches import MOST_PATCHES, Patches
from pixeldoubt.scores.rarity import knots_of, rarity

_TRAINING_IMAGES, _PIXELS = 512, 8192
_COARSE, _FINE = "knots", "finer knots"
_VALIDATION_IMAGES = {_COARSE: 128, _FINE: 16}


class Scores:
    """Those of one network.

    Args:
        novelty: The score that also goes by that name, on its readable scale.
    """

    def __init__(self, model: Model, names: Sequence[str], novelty: str | None = None) -> None:
        self.model, self._names, self.novelty = model, names, novelty
        self._scores = {x: _built(x, model) for x in (*names, *filter(None, [novelty]))}
        self._unfitted = [name for name, score in self._scores.items() if score.needs_fit]
        self._scale_name = f"{NOVELTY} of {novelty}"
        self._fitted = Fitted() if ":" in self._scale_name else model.fitted  # a plug-in may change
        self._scale = self._fitted.state(self._scale_name, model.device) if novelty else {}

    def check_names(self) -> None:
        shown = [self._scores[name].name for name in self._names]
        require(
            len({*shown, NOVELTY}) == len(shown) + 1,
            f"Two of the scores {', '.join([*self._names, NOVELTY])} have one name. Keep one.",
        )

    @property
    def needs_fit(self) -> bool:
        return bool(self._unfitted or (self.novelty and not self._scale))

    @property
    def has_novelty(self) -> bool:
        """Whether all of it that can be stored has been."""
        score = self._scores.get(self.novelty or "")
        return bool(self._scale) and not (isinstance(score, Distance) and score.needs_fit)

    def fit(self, data: FitData) -> None:
        model, patches = self.model, cache(partial(self._patches, data))
        for name in self._unfitted:
            score = self._scores[name]
            with seeded(model.device, model.recipe.seed, "fit"), full_float32():
                if isinstance(score, Distance):
                    model.fitted.keep(name, score.learn(patches(score.layer)), data.world)
                    continue
                with users_code(f"Fitting {score.name}"):
                    samples = Mapped(lambda frame: frame.read(), data.train.frames)
                    score.fit(Mapped(partial(self._pair, score.layer), samples))
        self._unfitted = []
        if self.novelty and not self._scale:
            has_two = self._is_finer(self.novelty, math.inf)
            scales = {x: self._knots(data, x) for x in [_COARSE, _FINE][: 1 + has_two]}
            self._fitted.keep(self._scale_name, scales, data.world)

    def __call__(self, image: Photo, key: str, room: float = 1, tile: int | None = None) -> Arrays:
        require(not self.needs_fit, "A score must be fitted first, as evaluate and predict do.")
        maps = self.maps(image, key, list(self._scores), room, tile)
        found = {SCORE + self._scores[name].name: maps[name] for name in self._names}
        if self.novelty:
            knots = self._scale[_FINE if self._is_finer(self.novelty, room) else _COARSE]
            found[SCORE + NOVELTY] = rarity(maps[self.novelty], knots).float()
        return found

    def novelty_of(self, found: Activations) -> Tensor:
        """(1, 1, h, w), from one pass, and without the checks that a trace could not follow."""
        return rarity(self._scores[self.novelty or ""](found)[None, None], self._scale[_COARSE])

    @property
    def novelty_layer(self) -> str | None:
        return self._scores[self.novelty or ""].layer

    def maps(
        self, image: Photo, key: str, names: Sequence[str], room: float, tile: int | None = None
    ) -> Arrays:
        """Return the unscaled map of each of these scores.

        Args:
            room: A score has its finer pass if its `zoom` is at most this.
            tile: The longest side that the network may see at once, as `--tile` gives it.
        """
        maps = self._maps_at(1, image, key, names, tile)
        finer_names = [name for name in names if self._is_finer(name, room)]
        for zoom in {self._scores[name].zoom for name in finer_names}:
            zoomed_names = [name for name in finer_names if self._scores[name].zoom == zoom]
            for name, finer in self._maps_at(zoom, image, key, zoomed_names, tile).items():
                maps[name] = (finer + resample(maps[name], size_of(finer))) / 2
        return maps

    def _maps_at(
        self, zoom: float, image: Photo, key: str, names: Sequence[str], tile: int | None
    ) -> Arrays:
        """Return the scores' maps of the photo at one zoom, put together from tiles if need be."""
        if not names:
            return {}
        scores = [self._scores[name] for name in names]
        images = self.model.input(image, zoom)[None]
        side = self.model.tile_side(tile)
        if side is None or max(size_of(images)) <= side:
            maps = _score_maps(self.model, scores, images, key)
        else:
            sampler = _TileScores(self.model, scores, key)
            maps = Tiled(sampler, side, self.model.network.stride)(images)
        return dict(zip(names, maps, strict=True))

    def _is_finer(self, name: str, room: float) -> bool:
        return self.model.network.takes_any_scale and 1 < self._scores[name].zoom <= room

    def _pair(self, layer: str | None, sample: Sample) -> tuple[Activations, Tensor]:
        found = self.model.activations(sample.image, layer)
        return found, torch.tensor(sample.target, device=self.model.device)

    def _patches(self, data: FitData, layer: str | None) -> Patches:
        frames = evenly(data.train.frames, _TRAINING_IMAGES)

        def some(sample: Sample) -> Patches:
            return Patches.of(*self._pair(layer, sample), math.ceil(MOST_PATCHES / len(frames)))

        with seeded(self.model.device, "patches"):
            patches = Patches.shuffled(data.all(some, frames, "distances"))
        require(bool(len(patches.labels)), "No training image has a target. Check the data.")
        require(
            bool(patches.features.isfinite().all()),
            "The features of a training image are not finite. Name another layer.",
        )
        return patches

    def _knots(self, data: FitData, scale: str) -> Tensor:
        """A finer pass is further from the bank, so maps that have one get a scale of their own."""

        def some(sample: Sample) -> Tensor:
            room, target = math.inf if scale == _FINE else 1, torch.from_numpy(sample.target)
            (found,) = self.maps(sample.image, "", [self.novelty or ""], room).values()
            values = resample(found, size_of(target))[0, 0].cpu()
            values = values[self.model.likelihood.valid(target)]
            return values[torch.randperm(len(values))[:_PIXELS]]

        frames = evenly(data.validation().frames, _VALIDATION_IMAGES[scale])
        found = torch.cat(data.all(some, frames, NOVELTY))
        require(bool(len(found)), "The validation split has no pixel with a target. Check it.")
        return knots_of(found)


@dataclass(frozen=True)
class _TileScores:
    """A sampler for `Tiled`, whose samples are the maps of some scores on the output's grid."""

    model: Model
    scores: Sequence[Score]
    key: str

    @property
    def samples(self) -> int:
        return len(self.scores)

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        height, width = size_of(images)
        stride = self.model.network.stride
        for score_map in _score_maps(self.model, self.scores, images, self.key):
            yield resample(score_map, (height // stride, width // stride))


def _score_maps(
    model: Model, scores: Sequence[Score], images: Tensor, key: str
) -> Iterator[Tensor]:
    """Yield each score's (1, 1, h, w) map of one input. Scores of one layer share a pass."""
    by_layer: dict[str | None, Activations] = {}
    for score in scores:
        if score.layer not in by_layer:
            by_layer[score.layer] = model.activations_of(*model.features_of(images, score.layer))
        yield _checked(score, by_layer[score.layer], key)


def _built(name: str, model: Model) -> Score:
    plugin = Plugin.named(name)
    with seeded(model.device, model.recipe.seed, "score"):
        score, task = plugin.build(plugin.find("score", Score, SCORES)), model.likelihood.task
    require(hasattr(score, "name"), f"{plugin.name} needs a name, as in name = 'mine'.")
    require(task in score.tasks, f"The score {score.name} does not suit {task}. Leave it out.")
    if score.layer not in (None, BACKBONE):
        look_up("layer", score.layer, dict(model.network.named_modules()))
    if isinstance(score, Distance):
        score.state = model.fitted.state(name, model.device)
    return score


def _checked(score: Score, found: Activations, key: str) -> Tensor:
    name, device = SCORE + score.name, found.features.device
    with blaming(f"{name} for the image '{key}'"):
        with seeded(device, key), users_code("It"), torch.no_grad(), full_float32():
            given = score(copy.deepcopy(found))
        first, *others = unstacked({name: given}, 0)[1]
        require(not others, "It has several maps. Give one, (h, w).")
    return moved(first[name], device)
