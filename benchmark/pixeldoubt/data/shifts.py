"""Splits that are changed on purpose: made smaller, robbed of classes or labels, or damaged."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.targets import MISSING, VOID
from pixeldoubt.data.corruptions import Corruption
from pixeldoubt.data.sample import Frame, Sample, Split
from pixeldoubt.data.spec import Spec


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
    return replace(_changed(split, partial(_hide_target, spec)), spec=spec)


def all_unseen(split: Split, but: Collection[str]) -> Split:
    """For a model of another data set: every pixel is marked as unseen, but in these frames."""
    return _changed(split, partial(_mark_all, but))


def corrupted(split: Split, corruption: Corruption) -> Split:
    return _changed(split, partial(_damage, corruption))


def _changed(split: Split, change: Callable[[Frame], Sample]) -> Split:
    return replace(split, frames=[replace(x, read=partial(change, x)) for x in split.frames])


def _hide_classes(labels: list[int], frame: Frame) -> Sample:
    sample = frame.read()
    hidden = np.isin(sample.target, labels)
    unseen = hidden if sample.unseen is None else hidden | sample.unseen
    target = np.where(hidden, np.uint8(VOID), sample.target)
    return replace(sample, target=target, unseen=unseen, noise=None)


def _hide_target(spec: Spec, frame: Frame) -> Sample:
    sample = frame.read()
    kind = np.uint8 if spec.classes else np.float32
    return Sample(sample.image, np.full(sample.target.shape, MISSING[spec.task], kind))


def _mark_all(but: Collection[str], frame: Frame) -> Sample:
    sample = frame.read()
    return replace(sample, unseen=np.full(sample.target.shape, frame.id not in but))


def _damage(corruption: Corruption, frame: Frame) -> Sample:
    sample = frame.read()
    # The known noise is that of a clean image.
    return replace(sample, image=corruption(sample.image, frame.id), noise=None)
