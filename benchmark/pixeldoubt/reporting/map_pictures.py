"""Pictures of the maps that several methods give of the same images, for a figure or a page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data import Photo
from pixeldoubt.metrics.components import ANOMALY
from pixeldoubt.reporting.colours import Colouring, Scale, colouring_for
from pixeldoubt.reporting.stored_evaluations import ShownMap, StoredEvaluation

_UNSCORED_GREY = 128
_UNSCORED_OPACITY = 0.75


class MapPictures(NamedTuple):
    """One map of one evaluation, in colour."""

    pictures: list[Photo]
    """A picture for each image."""
    scale: Scale


def shared_colouring(evaluations: Sequence[StoredEvaluation], ids: Sequence[str]) -> Colouring:
    """Return colour scales that suit these images in all these evaluations."""
    examples = []
    for evaluation in dict.fromkeys(evaluations):
        examples += [evaluation.examples[image_id] for image_id in ids]
    return colouring_for(evaluations[0].spec, examples)


def truths_of(evaluation: StoredEvaluation, ids: Sequence[str]) -> list[NDArray[Any]]:
    """Return the (H, W) ground truth of each image. It is NaN where nothing is scored."""
    colouring = colouring_for(evaluation.spec, [])
    return [colouring.layers(evaluation.examples[image_id])["truth"] for image_id in ids]


def unknown_objects(evaluation: StoredEvaluation, image_id: str) -> NDArray[np.bool_] | None:
    """Return the (H, W) mask of an image's anomalies or held-out classes, if the split has such."""
    example = evaluation.examples[image_id]
    mask = example.unknown
    if evaluation.spec.is_anomaly and example.target is not None:
        mask = example.target == ANOMALY
    return None if mask is None else mask.numpy()


def pictures_of_map(shown: ShownMap, ids: Sequence[str], colouring: Colouring) -> MapPictures:
    """Return a map's picture of each image.

    On an anomaly set the ignored pixels are greyed, because they are often the brightest.
    """
    scale = colouring.scale(shown.layer)
    pictures = []
    for image_id in ids:
        example = shown.evaluation.examples[image_id]
        layers = colouring.layers(example, with_total=True)
        picture = scale.to_rgb(layers[shown.layer])
        if shown.evaluation.spec.is_anomaly:
            greyed = _UNSCORED_OPACITY * _UNSCORED_GREY + (1 - _UNSCORED_OPACITY) * picture
            is_ignored = np.isnan(layers["truth"])[..., None]
            picture = np.where(is_ignored, greyed.astype(np.uint8), picture)
        pictures.append(picture)
    return MapPictures(pictures, scale)
