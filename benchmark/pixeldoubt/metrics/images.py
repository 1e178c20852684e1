"""Which images should a person look at? Whole images, ranked by one number for each map."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.aggregation import aggregated
from pixeldoubt.metrics.pixels import ImageMeasure, Truth, names_under, suffix_of
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import Statistics, ratios

_PREFIX = "image_"
"""How the names of these statistics begin."""
_HAS_REGION = "has_region"
"""A statistic that is 1 for an image with a pixel in its region. Only those images are ranked."""


class ImageScores(ImageMeasure):
    """The `mean`, `window` and `above` of each (H, W) map: the columns of the table of images.

    Their sum over images means nothing, so `values` is empty, and `ranking_metrics` scores them.

    Args:
        thresholds: The threshold of each map's `above`.
    """

    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self._thresholds = thresholds

    @override
    def statistics(self, prediction: Prediction, truth: Truth) -> Statistics:
        columns = aggregated(prediction, self._thresholds, truth.region)
        statistics = {_PREFIX + name: np.float64(value) for name, value in columns.items()}
        return {**statistics, _HAS_REGION: np.int64(bool(columns))}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        return {}


def columns_in(images: Statistics) -> dict[str, Floats]:
    """Return the columns in the images' `stacked` statistics. An image without a region has NaN."""
    columns = names_under(_PREFIX, images)
    return {name: np.where(images[_HAS_REGION], column, np.nan) for name, column in columns.items()}


def ranking_metrics(images: Statistics, errors: Floats, counts: Floats) -> dict[str, Floats]:
    """Return how well each column ranks the images, exactly, for many resamples at once.

    - `image_aurc_*`: the mean, over k, of the mean error of the k most certain images.
    - `image_ood_auroc_*`: the chance that an image with an out-of-distribution pixel is more
      uncertain than an image with none.

    Args:
        images: The images' `stacked` statistics.
        errors: (images,): each image's error, or NaN where it has none.
        counts: (resamples, images): how often each image is taken.
    """
    counts = counts * images[_HAS_REGION]
    has_error = np.isfinite(errors)
    negative_pixels, positive_pixels = images.get("ood_pixels", np.zeros((len(errors), 2))).T
    is_positive = positive_pixels > 0
    is_negative = (positive_pixels == 0) & (negative_pixels > 0)

    metrics = {}
    for column, keys in names_under(_PREFIX, images).items():
        ranking, _, aggregation = column.rpartition("_")
        suffix = f"_{aggregation}{suffix_of(ranking)}"
        if has_error.any():
            image_counts = _sums_by_key(keys, counts * has_error)
            error_sums = _sums_by_key(keys, counts * np.nan_to_num(errors))
            metrics[f"image_aurc{suffix}"] = _aurc(image_counts, error_sums)
        if is_negative.any() and is_positive.any():
            negatives = _sums_by_key(keys, counts * is_negative)
            positives = _sums_by_key(keys, counts * is_positive)
            metrics[f"image_ood_auroc{suffix}"] = _auroc(negatives, positives)
    return metrics


def _sums_by_key(keys: Floats, weights: NDArray[Any]) -> Floats:
    """Return (resamples, images) weights summed over the images of each distinct key, rising."""
    order = keys.argsort()
    _, starts = np.unique(keys[order], return_index=True)
    return np.add.reduceat(weights[:, order], starts, axis=1)


def _aurc(counts: Floats, errors: Floats) -> Floats:
    """Return each resample's mean, over k, of the mean error of its k most certain images.

    Args:
        counts: (resamples, keys): the images that tie at each key, from the most certain.
        errors: (resamples, keys): the sum of their errors. Each counts with the mean of its tie.
    """
    count_after = counts.cumsum(1).round().astype(int)
    count_before = count_after - counts.round().astype(int)
    error_before = errors.cumsum(1) - errors
    # Inside a tie, the mean error of the first k images is the tie's own mean plus offset/k.
    offset = error_before - errors / counts.clip(1) * count_before
    harmonic_numbers = np.append(0, (1 / np.arange(1, count_after.max() + 1)).cumsum())
    harmonic_sums = harmonic_numbers[count_after] - harmonic_numbers[count_before]
    return ratios((errors + offset * harmonic_sums).sum(1), count_after[:, -1])


def _auroc(negatives: Floats, positives: Floats) -> Floats:
    """Return each resample's AUROC, from (resamples, keys) counts. A tie counts half."""
    negatives_below = negatives.cumsum(1) - negatives / 2
    return ratios((positives * negatives_below).sum(1), negatives.sum(1) * positives.sum(1))
