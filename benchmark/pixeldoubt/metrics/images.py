"""Which images should a person look at? Whole images, ranked by one number for each map."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.aggregation import aggregations
from pixeldoubt.metrics.pixels import ImageMeasure, Truth, names_under, suffix_of
from pixeldoubt.metrics.reductions import Later, later
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import Statistics, ratios

IMAGE = "image_"
"""How the names of these statistics, and of their metrics, begin."""
_IS_RANKED = "has_region"


class ImageScores(ImageMeasure):
    """The columns of the table of images. They are no sums, so `ranking_metrics` scores them."""

    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self._thresholds = thresholds

    def statistics(self, prediction: Prediction, truth: Truth) -> Later:
        def named(found: dict[str, float]) -> Statistics:
            columns = {IMAGE + name: np.float64(x) for name, x in found.items()}
            return {**columns, _IS_RANKED: np.int64(bool(found))}

        return later(named, aggregations(prediction, self._thresholds, truth.region))

    def values(self, total: Statistics) -> dict[str, float]:
        return {}


def columns_in(images: Statistics) -> dict[str, Floats]:
    """From the images' stacked statistics. One without a region is NaN."""
    found = names_under(IMAGE, images).items()
    return {name: np.where(images[_IS_RANKED], column, np.nan) for name, column in found}


def ranking_metrics(images: Statistics, errors: Floats, counts: Floats) -> dict[str, Floats]:
    """`image_aurc_*` and `image_ood_auroc_*`, exactly, for many weightings at once.

    Args:
        errors: Of each image; NaN where it has none.
        counts: (weightings, images): how often each image is taken.
    """
    found = {}
    has_error, counts = np.isfinite(errors), counts * images[_IS_RANKED]
    seen, unseen = images.get("ood_pixels", np.zeros((len(errors), 2))).T
    kinds = (unseen == 0) & (seen > 0), unseen > 0
    for column, values in names_under(IMAGE, images).items():
        name, _, aggregation = column.rpartition("_")
        suffix = f"_{aggregation}{suffix_of(name)}"
        if has_error.any():
            sums = _by_rank(values, counts * has_error, counts * np.nan_to_num(errors))
            found[f"{IMAGE}aurc{suffix}"] = _aurc(*sums)
        if all(kind.any() for kind in kinds):
            sums = _by_rank(values, *(counts * kind for kind in kinds))
            found[f"{IMAGE}ood_auroc{suffix}"] = _auroc(*sums)
    return found


def _by_rank(values: Floats, *weights: NDArray[Any]) -> list[Floats]:
    """Summed over the images of each distinct value, from the least."""
    order = values.argsort()
    starts = np.unique(values[order], return_index=True)[1]
    return [np.add.reduceat(each[:, order], starts, axis=1) for each in weights]


def _aurc(count: Floats, error: Floats) -> Floats:
    """The mean, over k, of the mean error of the k most certain images."""
    after = count.cumsum(1).round().astype(int)
    before = after - count.round().astype(int)
    harmonic = np.r_[0, (1 / np.arange(1, after.max() + 1)).cumsum()]
    offset = error.cumsum(1) - error - error / count.clip(1) * before
    return ratios((error + offset * (harmonic[after] - harmonic[before])).sum(1), after[:, -1])


def _auroc(negatives: Floats, positives: Floats) -> Floats:
    beaten = negatives.cumsum(1) - negatives / 2
    return ratios((positives * beaten).sum(1), negatives.sum(1) * positives.sum(1))
