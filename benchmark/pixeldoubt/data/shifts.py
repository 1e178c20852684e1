"""Splits that are changed on purpose: corrupted, made smaller, or with classes or labels hidden."""

import io
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.targets import MISSING, VOID
from pixeldoubt.data.dataset import Frame, Sample, Split, evenly_spaced
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.photos import Photo
from pixeldoubt.options.corruptions import Corruption

T = TypeVar("T")

_FOG_GREY = 215
_FOG_GRID = 4, 5
"""The rows and columns of random thicknesses between which the fog is interpolated."""


def _noise(photo: Photo, sigma: float, rng: np.random.Generator) -> NDArray[Any]:
    """Add Gaussian noise. `sigma` is a share of the range from black to white."""
    return photo + rng.normal(0, 255 * sigma, photo.shape)


def _blur(photo: Photo, relative_sigma: float, _rng: np.random.Generator) -> NDArray[Any]:
    """Blur with a Gaussian, whose σ is given as a share of the photo's shorter side."""
    sigma = relative_sigma * min(photo.shape[:2])
    return cv2.GaussianBlur(photo.astype(np.float32), ksize=(0, 0), sigmaX=sigma)


def _fog(photo: Photo, optical_depth: float, rng: np.random.Generator) -> NDArray[Any]:
    """Blend with grey. The photo's share is exp(−optical_depth × thickness) at each pixel."""
    height, width = photo.shape[:2]
    coarse_thickness = rng.uniform(0.5, 1.5, _FOG_GRID)
    thickness = cv2.resize(coarse_thickness, (width, height), interpolation=cv2.INTER_CUBIC)
    transmission = np.exp(-optical_depth * thickness)[..., None]
    return transmission * photo + (1 - transmission) * _FOG_GREY


def _darkness(photo: Photo, gain: float, _rng: np.random.Generator) -> NDArray[Any]:
    return photo * gain


def _jpeg(photo: Photo, quality: float, _rng: np.random.Generator) -> NDArray[Any]:
    file = io.BytesIO()
    Image.fromarray(photo).save(file, "JPEG", quality=int(quality))
    return np.array(Image.open(file))


class _CorruptionKind(NamedTuple):
    """A kind of corruption, at all its severities."""

    apply: Callable[[Photo, float, np.random.Generator], NDArray[Any]]
    """Takes a photo, a strength and a generator. Its result is not yet rounded or clipped."""
    strengths: tuple[float, ...]
    """The strength at each severity. Records name only the severity, so these must not change."""


CORRUPTIONS = {
    "noise": _CorruptionKind(_noise, (0.04, 0.08, 0.12, 0.18, 0.26)),
    "blur": _CorruptionKind(_blur, (0.005, 0.008, 0.012, 0.018, 0.026)),
    "fog": _CorruptionKind(_fog, (0.3, 0.6, 0.9, 1.3, 1.8)),
    "darkness": _CorruptionKind(_darkness, (0.6, 0.4, 0.25, 0.15, 0.08)),
    "jpeg": _CorruptionKind(_jpeg, (40, 25, 15, 10, 5)),
}


def corrupted_photo(photo: Photo, corruption: Corruption, key: str) -> Photo:
    """Return the photo with a corruption.

    Args:
        key: The image's id. It decides the random draws, so every method sees the same pixels.
    """
    kind = CORRUPTIONS[corruption.name]
    rng = np.random.default_rng(seed_of("corruption", corruption.name, key))
    values = kind.apply(photo, kind.strengths[corruption.severity - 1], rng)
    return values.round().clip(0, 255).astype(np.uint8)


def corrupted(split: Split, corruption: Corruption) -> Split:
    """Return the split with every image corrupted."""
    return _read_with(split, _read_corrupted, corruption)


def fraction_of(split: Split, fraction: float, seed: int) -> Split:
    """Return a random share of a split's frames, and at least one frame.

    With the same seed, a smaller fraction is a subset of every larger one. The frames are taken
    block by block, because every fourth frame of a video shows nearly all that the video does.
    """
    shuffled = sorted(split.frames, key=lambda frame: seed_of("fraction", seed, frame.block))
    count = max(round(fraction * len(shuffled)), 1)
    kept_ids = {frame.id for frame in shuffled[:count]}
    return replace(split, frames=[frame for frame in split.frames if frame.id in kept_ids])


def at_most(split: Split, limit: int | None) -> Split:
    """Return the split with at most so many frames, at even steps. A cut split is not complete."""
    if limit is None or limit >= len(split.frames):
        return split
    note = f"Only {limit} of the {len(split.frames)} {split.name} images are scored."
    frames = evenly_spaced(split.frames, limit)
    notes = [*split.notes, note]
    return replace(split, frames=frames, complete=False, only_limited=split.complete, notes=notes)


def without_classes(split: Split, names: Collection[str]) -> Split:
    """Return the split with the pixels of these classes void, and marked as out of distribution."""
    if not names:
        return split
    labels = [split.spec.classes.index(name) for name in names]
    spec = replace(split.spec, ignore=[*split.spec.ignore, *labels])
    return replace(_read_with(split, _read_without_classes, labels), spec=spec)


def without_targets(split: Split, spec: Spec) -> Split:
    """Return the split's images alone, for a model that predicts the targets of another data set.

    Args:
        spec: The description of the model's own data set.
    """
    spec = replace(spec, name=split.spec.name, size=split.spec.size)
    return replace(_read_with(split, _read_without_target, spec), spec=spec, has_raters=False)


def as_out_of_distribution(split: Split, but: Collection[str]) -> Split:
    """Return the split with every pixel marked as out of distribution.

    Args:
        but: The ids of the frames whose pixels are marked as in distribution instead.
    """
    return _read_with(split, _read_as_out_of_distribution, but)


def _read_with(split: Split, read: Callable[[Frame, T], Sample], setting: T) -> Split:
    """Return a split in which reading a frame calls `read(original_frame, setting)`."""
    # A closure would not do, because a data loader may have to pickle the frames for its workers.
    frames = [replace(frame, read=partial(read, frame, setting)) for frame in split.frames]
    return replace(split, frames=frames)


def _read_corrupted(frame: Frame, corruption: Corruption) -> Sample:
    sample = frame.read()
    # The known noise of the target holds only for a clean image.
    return replace(sample, image=corrupted_photo(sample.image, corruption, frame.id), noise=None)


def _read_without_classes(frame: Frame, labels: list[int]) -> Sample:
    sample = frame.read()
    # A pixel counts if any rater gives it one of the labels.
    is_out_of_distribution = np.isin(sample.targets, labels).max(axis=0)
    if sample.unseen is not None:
        is_out_of_distribution |= sample.unseen

    def hide_classes(target: NDArray[Any]) -> NDArray[Any]:
        return np.where(np.isin(target, labels), np.uint8(VOID), target)

    return replace(sample.with_targets(hide_classes), unseen=is_out_of_distribution, noise=None)


def _read_without_target(frame: Frame, spec: Spec) -> Sample:
    sample = frame.read()
    dtype = np.uint8 if spec.classes else np.float32
    empty_target = np.full(sample.target.shape, MISSING[spec.task], dtype)
    return Sample(sample.image, empty_target, region=sample.region)


def _read_as_out_of_distribution(frame: Frame, in_distribution_ids: Collection[str]) -> Sample:
    sample = frame.read()
    is_out_of_distribution = frame.id not in in_distribution_ids
    return replace(sample, unseen=np.full(sample.target.shape, is_out_of_distribution))
