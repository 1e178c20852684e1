"""What the evaluator knows of a method, and what it does for every method alike."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.common.seeding import name_of
from pixeldoubt.data import Photo, Protocol, Split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.photo_files import Levels, PhotoSet
from pixeldoubt.errors import require
from pixeldoubt.inference import Prediction, SegmentationPrediction
from pixeldoubt.inference.accumulators import RunningScores, fold
from pixeldoubt.inference.alignment import Alignment
from pixeldoubt.inference.arrays import Arrays, arrays_of
from pixeldoubt.inference.bands import bands
from pixeldoubt.inference.conformal import CONFORMAL, Conformal
from pixeldoubt.inference.prediction import NOVELTY
from pixeldoubt.inference.recalibration import RECALIBRATIONS
from pixeldoubt.likelihoods.distributions import modelled, with_moments
from pixeldoubt.methods.calibration import Calibration, check_level
from pixeldoubt.models.feature_cache import FeatureCache

Use = Literal["scored", "validation", "in_distribution"]
"""What a split serves for. The last gives the negatives when another data set is scored."""


class Variant(NamedTuple):
    mirror: bool = False
    recalibrated: bool = False
    conformal: float | None = None
    """The level."""
    tile: int | None = None
    """The greatest side, in pixels, of what the network sees at once."""
    sampler: str | None = None
    """By its name, in place of MC dropout."""

    @property
    def needs_calibration(self) -> bool:
        return self.recalibrated or self.conformal is not None

    @property
    def words(self) -> list[str]:
        """What it adds to a method's name."""
        words = [self.sampler or ""] * bool(self.sampler) + [f"tiles of {self.tile}"] * bool(
            self.tile
        )
        words += ["mirrored"] * self.mirror + ["recalibrated"] * self.recalibrated
        return words + ([] if self.conformal is None else [f"conformal {self.conformal:g}"])


PLAIN = Variant()


@dataclass(frozen=True)
class Facts:
    """What a record says of the method. The names are those of the record's fields."""

    recipe: str
    seed: int
    method: dict[str, Any]
    notes: list[str]
    complete: bool = True
    warnings: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] | None = None


class BaseMethod(ABC):
    """A subclass gives `outputs` and says how to `read` them. All else has a default.

    Before it predicts, it is given the training split to `fit`, and one image to `start` on.

    Args:
        data: What it was trained on, and so what it predicts.
    """

    samples: int
    """T."""
    missing: tuple[str, ...] = ()
    """As in a `Prediction`."""
    variance: float | None = None
    """Fitted on validation data, for a depth that comes with none."""
    needs_fit = False
    is_relative = False
    """Whether it is known to give inverse depth, up to a scale and a shift."""
    is_compared = False
    """Whether it must tell two data sets apart, which the size of their photos may not do."""
    is_opaque = False
    """Whether it may have changed, though its `source` has not."""
    levels: Levels | None = None
    """Of the 16-bit photos that it was trained on, if it remembers them."""
    scores: Sequence[str] = ()
    """The scores that were asked of it."""
    gives_scores = True
    """Or else it may save itself their work."""
    meets_raters = False
    """Whether the split that is scored has raters. Only they give sampled masks a use."""
    view = ""
    """How the images differ from the clean ones of the same ids, such as `fog3`."""
    keeps_masks = False
    """Whether those are wanted now. Only then may its `outputs` hold any."""

    def __init__(self, data: DataConfig, seed: int, device: torch.device, variant: Variant) -> None:
        self.data, self.seed, self.device, self.variant = data, seed, device, variant
        self.task = data.spec.task
        self.seen: dict[str, frozenset[str]] = {}
        """Hashes of the images that it has met, by their use."""
        self.alignment: Alignment | None = None
        self._use: Use = "scored"
        if variant.conformal is not None:
            check_level(variant.conformal)
        require(
            not (variant.mirror and data.spec.is_handed),
            "Its classes tell left from right, which a mirror swaps. Leave out --mirror.",
        )

    @abstractmethod
    def outputs(self, image: Photo, key: str) -> Iterator[Arrays]:
        """The weight samples of the image that has this id. Any may hold `score_<name>` maps."""

    @abstractmethod
    def read(self, outputs: Iterable[Arrays], key: str, size: Size | None) -> Iterator[Any]:
        """The distribution that each stands for, at `size` or else at its own."""

    @abstractmethod
    def facts(self, shift: Mapping[str, Any]) -> Facts:
        """For the record of an evaluation under this shift."""

    @property
    @abstractmethod
    def source(self) -> str:
        """A hash of what makes the predictions."""

    def fit(self, data: FitData) -> None:  # noqa: B027
        """Called only if it `needs_fit`."""

    def start(self, image: Photo, key: str) -> None:  # noqa: B027
        """Find on one image what would go wrong on all."""

    @property
    def score_names(self) -> list[str]:
        """The scores whose metrics may be chosen, once it has been started."""
        return [NOVELTY, *self.scores]

    def takes(self, split: Split, use: Use) -> bool:
        """Whether it can predict a split. It may refuse it, too."""
        return True

    def will_predict(self, keys: Iterable[str]) -> None:  # noqa: B027
        """Announce the ids of photos that are of no split."""

    def use_caches(self, read_only: bool) -> list[FeatureCache]:
        return []

    @cached_property
    def calibration(self) -> Calibration | None:
        """Unless it has one stored, this is set by fitting one."""
        return None

    @property
    def conformal(self) -> Conformal[Any] | None:
        if not self.calibration or (level := self.variant.conformal) is None:
            return None
        return CONFORMAL[self.task](self.calibration.threshold(level, self.variant.recalibrated))

    @property
    def additions(self) -> dict[str, Any]:
        """All that is done to the source's predictions."""
        variant, calibration, conformal = self.variant, self.calibration, self.conformal
        found = {
            "mirrored": variant.mirror,
            "tile": variant.tile,
            "sampler": variant.sampler,
            "fitted_variance": self.variance,
            "calibrated_on": calibration and calibration.data,
            "recalibration": variant.recalibrated and calibration and calibration.factors,
            "conformal": conformal
            and {"level": variant.conformal, "threshold": conformal.threshold},
        }
        return {name: value for name, value in found.items() if value}

    @property
    def id(self) -> str:
        additions = self.additions
        return name_of(self.source, json.dumps(additions)) if additions else self.source

    @property
    def definition(self) -> str:
        """A hash of the method that, unlike `id`, is the same whichever image it started on."""
        return self.id

    def on(self, protocol: Protocol, use: Use) -> Self:
        """The same method, as it is scored on a split that it `takes`."""
        other, farthest = copy.copy(self), protocol.depth_range and protocol.depth_range[1]
        other.alignment = protocol.align and Alignment(protocol.align, farthest or None)
        other._use, other.keeps_masks = use, self.meets_raters and use == "scored"
        other.gives_scores = use != "validation"
        return other

    def viewing(self, view: str) -> Self:
        """Return the same method, for images that differ from the clean ones in this way."""
        other = copy.copy(self)
        other.view = view
        return other

    def distributions(
        self, outputs: Iterable[Arrays], key: str, size: Size | None, target: Tensor | None = None
    ) -> Iterator[Any]:
        """Read, aligned to a target, given a variance and recalibrated, as far as each applies."""
        samples = self.read(outputs, key, size)
        if self.alignment and target is not None:
            samples = self.alignment(samples, target, key)
        if self.variance:
            samples = map(partial(_with_variance, self.variance), samples)
        if self.calibration and self.variant.recalibrated:
            samples = RECALIBRATIONS[self.task](**self.calibration.factors)(samples)
        return samples

    def __call__(
        self,
        image: Photo,
        key: str,
        target: Tensor | None = None,
        size: Size | None = None,
        outputs: Iterable[Arrays] | None = None,
    ) -> Prediction:
        """The maps at the size of the target, which has values only where it is scored.

        Args:
            outputs: Those of this image, if they have been made already.
        """
        size = size or (image.shape[:2] if target is None else size_of(target))
        read = partial(self.distributions, key=key, size=size, target=target)
        outputs = outputs or self.outputs(image, key)
        return fold(self.task, outputs, read, size, target, self.missing, self.keeps_masks)

    def arrays(
        self,
        image: Photo,
        key: str = "",
        size: Size | None = None,
        outputs: Iterable[Arrays] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Its weight samples as a user's method would give them, at `size` or else the head's.

        The scores come with each sample, as their mean so far.
        """
        scores = RunningScores(size)
        outputs = scores(outputs or self.outputs(image, key))
        if "prediction" in self.missing:
            yield from (scores.planes for _ in outputs)
        else:
            yield from (
                arrays_of(x) | scores.planes for x in self.distributions(outputs, key, size)
            )

    def predict(
        self, image: Photo | Path | str, key: str | None = None, probabilities: bool = True
    ) -> Prediction:
        """The maps of an image of any size, at that size and on the CPU, as `eval` scores them.

        Args:
            image: A file, or RGB bytes of shape (H, W, 3).
            key: The image's id; by default a file's name. With the seed, it decides the draws.
            probabilities: Keep those of the classes. For a camera's photo they take gigabytes.
        """
        if isinstance(image, Path | str):
            path = Path(image)
            image, key = PhotoSet([path], self.levels).read(path), path.stem if key is None else key
        require(
            image.dtype == "uint8" and image.ndim == 3 and image.shape[2] == 3,
            f"An image must be uint8 RGB of shape (H, W, 3), not {image.dtype} {image.shape}.",
        )
        size, key, conformal = image.shape[:2], key or "", self.conformal
        if "prediction" in self.missing:
            return Prediction.of({k: x.cpu() for k, x in self(image, key).planes.items()})
        scores, maps = RunningScores(size), dict[str, Tensor]()
        for rows, grid, outputs in bands(scores(self.outputs(image, key)), size):
            read = partial(self.distributions, key=key, size=grid)
            found = fold(self.task, outputs, read, grid, None, self.missing)
            parts = found.planes | (conformal.bounds(found) if conformal else {})
            if probabilities and isinstance(found, SegmentationPrediction):
                parts["probabilities"] = found.probabilities
            for name, part in parts.items():
                if name not in maps:
                    maps[name] = torch.empty(*part.shape[:-2], *size, dtype=part.dtype)
                maps[name][..., rows, :] = part
        whole = Prediction.of(maps | {name: x.cpu() for name, x in scores.planes.items()})
        if (kept := maps.pop("probabilities", None)) is not None:
            whole = SegmentationPrediction(**vars(whole), probabilities=kept)
        return replace(whole, bounds={k: x for k, x in maps.items() if k not in whole.planes})


def _with_variance(variance: float, sample: Any) -> Any:
    location = modelled(sample).location
    return with_moments(sample.family, location, torch.full_like(location, variance))
