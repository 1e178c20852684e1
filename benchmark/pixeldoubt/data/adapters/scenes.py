"""The built-in scenes: generated streets whose targets have noise of a known size.

Noise has two sources. At a boundary the picture is blurred, and a pixel takes its target from a
random neighbour with the same weights. And each measurement is worse the farther it is: labels
are mistaken for a similar class, and depth has a Gaussian error. Both have closed forms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.targets import HOLE, VOID, Task
from pixeldoubt.data.adapters.streets import FAR, Floats, Label, Mask, Street, draw_street
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.spec import Spec

_BLUR = np.array([0.15, 0.7, 0.15])
"""The weights of the previous, same and next pixel, along each axis."""
_SENSOR_NOISE = 0.015

_MISTAKEN_FOR = {
    Label.BUILDING: Label.TREE,
    Label.TREE: Label.BUILDING,
    Label.ROAD: Label.PAVEMENT,
    Label.PAVEMENT: Label.ROAD,
    Label.POLE: Label.BUILDING,
    Label.CAR: Label.ROAD,
    Label.PEDESTRIAN: Label.PAVEMENT,
    Label.CYCLIST: Label.PEDESTRIAN,
}
_FAR_MISTAKE_RATE = 0.25
_ROUGHNESS = {Label.TREE: 2.0, Label.CAR: 1.5}
"""Leaves and glass multiply the error of a depth measurement."""


class Measurement(NamedTuple):
    target: NDArray[Any]
    noise: Floats
    unseen: Mask


def open_split(spec: Spec, name: str) -> Split:
    frames = [
        Frame(f"{name}-{index:04d}", str(index), partial(_scene, spec, name, index))
        for index in range(spec.splits[name] or 0)
    ]
    return Split(spec, name, frames)


def measure_labels(street: Street, rng: np.random.Generator) -> Measurement:
    """Labels, and the entropy of each. Objects of an unseen kind are void."""
    mistake = np.array([_MISTAKEN_FOR.get(label, label) for label in Label])[street.label]
    rate = _FAR_MISTAKE_RATE * (np.minimum(street.depth, FAR) / FAR) ** 2
    labels = _from_neighbour(np.where(rng.random(rate.shape) < rate, mistake, street.label), rng)

    # The entropy of the label, given that it is not void.
    rate, weight, sum_p_log_p = rate.astype(np.float32), np.float32(1e-12), np.float32(0)
    for label in range(Label.UNSEEN):
        chance = _blurred((1 - rate) * (street.label == label) + rate * (mistake == label))
        weight, sum_p_log_p = weight + chance, sum_p_log_p + chance * np.log(chance + 1e-12)
    entropy = np.maximum(np.log(weight) - sum_p_log_p / weight, 0)
    unseen = labels == Label.UNSEEN
    return Measurement(np.where(unseen, VOID, labels).astype(np.uint8), entropy, unseen)


def measure_depth(street: Street, rng: np.random.Generator) -> Measurement:
    """Depth in whole millimetres, and its standard deviation. The sky is a hole."""
    solid = np.isfinite(street.depth)
    depth = np.where(solid, street.depth, HOLE)
    roughness = np.array([_ROUGHNESS.get(label, 1.0) for label in Label])[street.label]
    sigma = roughness * depth * (0.015 + 0.0015 * depth)
    measured = _from_neighbour(depth + sigma * rng.standard_normal(depth.shape), rng)

    # The moments of a mixture of Gaussians, given that the neighbour was not the sky.
    weight = np.maximum(_blurred(solid.astype(float)), 1e-12)
    variance = _blurred(sigma**2 + depth**2) / weight - (_blurred(depth) / weight) ** 2
    unseen = (street.label == Label.UNSEEN) & (measured != HOLE)
    return Measurement(measured.round(3).astype(np.float32), np.sqrt(variance), unseen)


_MEASURE: dict[Task, Callable[[Street, np.random.Generator], Measurement]] = {
    "segmentation": measure_labels,
    "depth": measure_depth,
}


def _scene(spec: Spec, split: str, index: int) -> Sample:
    assert spec.size
    rng = np.random.default_rng(seed_of("scene", split, index))
    street = draw_street(rng, spec.size, with_unseen=split == "ood")
    colour = _blurred(street.colour) + rng.normal(0, _SENSOR_NOISE, street.colour.shape)
    image = (255 * colour.clip(0, 1)).round().astype(np.uint8)
    target, noise, unseen = _MEASURE[spec.task](street, rng)
    return Sample(
        image,
        target,
        noise.astype(np.float32),
        unseen if split == "ood" else None,
        true_labels=street.label,
        true_depth=street.depth,
    )


def _blurred(values: NDArray[Any]) -> NDArray[Any]:
    return cv2.sepFilter2D(values, -1, _BLUR, _BLUR, borderType=cv2.BORDER_REPLICATE)


def _from_neighbour(values: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Give each pixel the value of a neighbour, drawn with the weights of the blur."""
    draws = rng.random((2, *values.shape))
    rows, columns = np.indices(values.shape) - (draws < _BLUR[0]) + (draws > 1 - _BLUR[2])
    return values[rows.clip(0, values.shape[0] - 1), columns.clip(0, values.shape[1] - 1)]
