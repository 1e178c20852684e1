"""The built-in scenes: generated streets whose targets have noise of a known size.

Noise has two sources. At a boundary the picture is blurred, and a pixel takes its target from a
random neighbour with the same weights. And each measurement is worse the farther it is: labels
are mistaken for a similar class, and depth has a Gaussian error. Both have closed forms.
"""

from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.targets import HOLE, VOID
from pixeldoubt.data.adapters.street_objects import STREET_LENGTH, Floats, Label, Mask
from pixeldoubt.data.adapters.streets import Street, draw_street
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.spec import Spec

_BLUR = np.array([0.15, 0.7, 0.15])
"""The weights of the previous, same and next pixel, along each axis."""
_SENSOR_NOISE = 0.015
"""The standard deviation of the noise in a picture whose colours run from 0 to 1."""
_EPSILON = 1e-12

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
"""The chance of a mistaken label at the end of the street. It grows as the square of distance."""

_RELATIVE_ERROR = 0.015
"""The standard deviation of a depth measurement near the camera, as a share of the depth."""
_RELATIVE_ERROR_PER_METRE = 0.0015
_ROUGHNESS = {Label.TREE: 2.0, Label.CAR: 1.5}
"""Leaves and glass multiply the error of a depth measurement."""


class Measurement(NamedTuple):
    """A noisy target for a street. Each array is (H, W)."""

    target: NDArray[Any]
    noise: Floats
    """The entropy of each label in nats, or the standard deviation of each depth in metres."""
    out_of_distribution: Mask
    """The pixels of objects that belong to no class."""


def open_split(spec: Spec, name: str) -> Split:
    """Return a split of the scenes. Each frame is generated when it is read."""
    count = spec.splits[name]
    assert count is not None
    frames = [
        Frame(f"{name}-{index:04d}", block=str(index), read=partial(_generate, spec, name, index))
        for index in range(count)
    ]
    return Split(spec, name, frames)


def _generate(spec: Spec, split: str, index: int) -> Sample:
    """Return a scene. Its split and its index decide it, and both tasks get the same picture."""
    assert spec.size is not None
    rng = np.random.default_rng(seed_of("scene", split, index))
    is_out_of_distribution = split == "ood"
    street = draw_street(rng, spec.size, is_out_of_distribution)
    colour = _blurred(street.colour) + rng.normal(0, _SENSOR_NOISE, street.colour.shape)

    measure = measure_depth if spec.task == "depth" else measure_labels
    measurement = measure(street, rng)
    return Sample(
        image=(255 * colour.clip(0, 1)).round().astype(np.uint8),
        target=measurement.target,
        noise=measurement.noise.astype(np.float32),
        unseen=measurement.out_of_distribution if is_out_of_distribution else None,
        true_labels=street.label,
        true_depth=street.depth,
    )


def measure_labels(street: Street, rng: np.random.Generator) -> Measurement:
    """Return noisy labels, and the entropy of each. Out-of-distribution objects are void."""
    mistaken_label = np.array([_MISTAKEN_FOR.get(label, label) for label in Label])[street.label]
    relative_distance = np.minimum(street.depth, STREET_LENGTH) / STREET_LENGTH
    mistake_rate = _FAR_MISTAKE_RATE * relative_distance**2

    is_mistaken = rng.random(mistake_rate.shape) < mistake_rate
    labels = _from_random_neighbour(np.where(is_mistaken, mistaken_label, street.label), rng)
    out_of_distribution = labels == Label.OUT_OF_DISTRIBUTION
    return Measurement(
        target=np.where(out_of_distribution, VOID, labels).astype(np.uint8),
        noise=_label_entropy(street.label, mistaken_label, mistake_rate.astype(np.float32)),
        out_of_distribution=out_of_distribution,
    )


def _label_entropy(
    true_label: NDArray[Any], mistaken_label: NDArray[Any], mistake_rate: NDArray[np.float32]
) -> NDArray[Any]:
    """Return the entropy of each measured label in nats, given that the label is not void.

    If the classes have the probabilities p, whose total is P, this is log P − Σ p log p / P.
    """
    total = np.full(true_label.shape, _EPSILON, np.float32)
    sum_p_log_p = np.zeros(true_label.shape, np.float32)
    for label in range(Label.OUT_OF_DISTRIBUTION):
        if_correct = (1 - mistake_rate) * (true_label == label)
        if_mistaken = mistake_rate * (mistaken_label == label)
        probability = _blurred(if_correct + if_mistaken)
        total += probability
        sum_p_log_p += probability * np.log(probability + _EPSILON)
    return np.maximum(np.log(total) - sum_p_log_p / total, 0)


def measure_depth(street: Street, rng: np.random.Generator) -> Measurement:
    """Return noisy depths in metres, to the millimetre, and the σ of each. The sky is a hole."""
    is_solid = np.isfinite(street.depth)
    depth = np.where(is_solid, street.depth, HOLE)
    roughness = np.array([_ROUGHNESS.get(label, 1.0) for label in Label])[street.label]
    sigma = roughness * depth * (_RELATIVE_ERROR + _RELATIVE_ERROR_PER_METRE * depth)
    measured = _from_random_neighbour(depth + sigma * rng.standard_normal(depth.shape), rng)

    # The moments of the neighbours' mixture of Gaussians, given that the neighbour is not the sky.
    solid_weight = np.maximum(_blurred(is_solid.astype(float)), _EPSILON)
    mean = _blurred(depth) / solid_weight
    mean_square = _blurred(sigma**2 + depth**2) / solid_weight
    return Measurement(
        target=measured.round(3).astype(np.float32),
        noise=np.sqrt(mean_square - mean**2),
        out_of_distribution=(street.label == Label.OUT_OF_DISTRIBUTION) & (measured != HOLE),
    )


def _blurred(values: NDArray[Any]) -> NDArray[Any]:
    """Return the mean of each pixel's 3×3 neighbours, with the weights of `_BLUR`."""
    return cv2.sepFilter2D(values, -1, _BLUR, _BLUR, borderType=cv2.BORDER_REPLICATE)


def _from_random_neighbour(values: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Give each pixel the value of one of its 3×3 neighbours, drawn with the weights of `_BLUR`."""
    height, width = values.shape
    previous_weight, _, next_weight = _BLUR
    draws = rng.random((2, height, width))  # for the row, and for the column
    steps_back = (draws < previous_weight).astype(np.int8)
    steps_forward = (draws > 1 - next_weight).astype(np.int8)
    rows, columns = np.indices((height, width)) + (steps_forward - steps_back)
    return values[rows.clip(0, height - 1), columns.clip(0, width - 1)]
