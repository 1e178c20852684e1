"""Splits that are changed on purpose: made smaller, robbed of classes or labels, or corrupted."""

import io
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.targets import MISSING, VOID
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.photos import Photo
from pixeldoubt.errors import look_up, require

SEVERITIES, ALL = range(1, 6), "all"
_FOG_GREY, _FOG_PATCHES = 215, (4, 5)


def _noise(photo: Photo, sigma: float, rng: np.random.Generator) -> NDArray[Any]:
    return photo + rng.normal(0, 255 * sigma, photo.shape)


def _blur(photo: Photo, share_of_side: float, _: np.random.Generator) -> NDArray[Any]:
    return cv2.GaussianBlur(photo.astype(np.float32), (0, 0), share_of_side * min(photo.shape[:2]))


def _fog(photo: Photo, optical_depth: float, rng: np.random.Generator) -> NDArray[Any]:
    patches = rng.uniform(0.5, 1.5, _FOG_PATCHES)
    thickness = cv2.resize(patches, photo.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    clarity = np.exp(-optical_depth * thickness)[..., None]
    return clarity * photo + (1 - clarity) * _FOG_GREY


def _darkness(photo: Photo, gain: float, _: np.random.Generator) -> NDArray[Any]:
    return photo * gain


def _jpeg(photo: Photo, quality: float, _: np.random.Generator) -> NDArray[Any]:
    file = io.BytesIO()
    Image.fromarray(photo).save(file, "JPEG", quality=int(quality))
    return np.array(Image.open(file))


_Damage = Callable[[Photo, float, np.random.Generator], NDArray[Any]]
CORRUPTIONS: dict[str, tuple[_Damage, tuple[float, ...]]] = {
    "noise": (_noise, (0.04, 0.08, 0.12, 0.18, 0.26)),
    "blur": (_blur, (0.005, 0.008, 0.012, 0.018, 0.026)),
    "fog": (_fog, (0.3, 0.6, 0.9, 1.3, 1.8)),
    "darkness": (_darkness, (0.6, 0.4, 0.25, 0.15, 0.08)),
    "jpeg": (_jpeg, (40, 25, 15, 10, 5)),
}
"""Each with its strength at each severity. Records name only the severity, so these are fixed."""


@dataclass(frozen=True)
class Corruption:
    name: str
    severity: int

    def __post_init__(self) -> None:
        look_up("corruption", self.name, CORRUPTIONS)
        require(self.severity in SEVERITIES, f"A severity is from 1 to 5, not {self.severity}.")

    def __str__(self) -> str:
        return f"{self.name}{self.severity}"

    def __call__(self, photo: Photo, key: str) -> Photo:
        """The draws depend on the image's id alone, so every method meets the same damage."""
        damage, strengths = CORRUPTIONS[self.name]
        rng = np.random.default_rng(seed_of("corruption", self.name, key))
        damaged = damage(photo, strengths[self.severity - 1], rng)
        return damaged.round().clip(0, 255).astype(np.uint8)


def corruptions_named(name: str | None, severity: int | None) -> list[Corruption]:
    """One corruption, `all` or none; at one severity, or else at each."""
    if name is None:
        require(severity is None, "A severity needs a corruption. Name one, or leave it out.")
        return []
    require(name != ALL or severity is None, "All corruptions run at every severity. Name one.")
    names = CORRUPTIONS if name == ALL else [name]
    return [
        Corruption(x, y) for x in names for y in (SEVERITIES if severity is None else [severity])
    ]


def fraction_of(split: Split, fraction: float, seed: int) -> Split:
    """Under one seed, a smaller fraction lies inside every larger one.

    It goes block by block, because every fourth frame of a video shows nearly all that it does.
    """
    order = sorted(split.frames, key=lambda frame: seed_of("fraction", seed, frame.block))
    kept = {frame.id for frame in order[: max(round(fraction * len(order)), 1)]}
    return replace(split, frames=[frame for frame in split.frames if frame.id in kept])


def without_classes(split: Split, names: Collection[str]) -> Split:
    """The pixels of these classes become void, and are marked as unseen."""
    if not names:
        return split
    labels = [split.spec.classes.index(name) for name in names]
    spec = replace(split.spec, ignore=[*split.spec.ignore, *labels])
    return replace(_changed(split, partial(_hide_classes, labels)), spec=spec)


def without_targets(split: Split, spec: Spec) -> Split:
    """The images alone, for a model that predicts the targets of another data set, `spec`."""
    spec = replace(spec, name=split.spec.name, size=split.spec.size)
    return replace(_changed(split, partial(_hide_target, spec)), spec=spec, has_raters=False)


def as_out_of_distribution(split: Split, but: Collection[str]) -> Split:
    """For a model of another data set: every pixel is marked as unseen, but in these frames."""
    return _changed(split, partial(_mark_all, but))


def corrupted(split: Split, corruption: Corruption) -> Split:
    return _changed(split, partial(_damage, corruption))


def _changed(split: Split, change: Callable[[Frame], Sample]) -> Split:
    return replace(split, frames=[replace(x, read=partial(change, x)) for x in split.frames])


def _hide_classes(labels: list[int], frame: Frame) -> Sample:
    sample = frame.read()
    hidden = np.isin(sample.targets, labels).max(0)
    unseen = hidden if sample.unseen is None else hidden | sample.unseen
    sample = sample.with_targets(lambda x: np.where(np.isin(x, labels), np.uint8(VOID), x))
    return replace(sample, unseen=unseen, noise=None)


def _hide_target(spec: Spec, frame: Frame) -> Sample:
    sample = frame.read()
    kind = np.uint8 if spec.classes else np.float32
    target = np.full(sample.target.shape, MISSING[spec.task], kind)
    return Sample(sample.image, target, region=sample.region)


def _mark_all(but: Collection[str], frame: Frame) -> Sample:
    sample = frame.read()
    return replace(sample, unseen=np.full(sample.target.shape, frame.id not in but))


def _damage(corruption: Corruption, frame: Frame) -> Sample:
    sample = frame.read()
    # The known noise is that of a clean image.
    return replace(sample, image=corruption(sample.image, frame.id), noise=None)
