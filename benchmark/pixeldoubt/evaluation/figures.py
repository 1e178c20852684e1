"""From the sums of each image to the metrics of a split, with their bootstrap replicates."""

from typing import Any, NamedTuple

import numpy as np

from pixeldoubt.metrics import Statistics, Suite, stacked
from pixeldoubt.metrics.bootstrap import Resampled, resample
from pixeldoubt.metrics.images import columns_in, ranking_metrics
from pixeldoubt.metrics.sketches import Floats


class SplitSums(NamedTuple):
    """The sums of a split's images, and the block of each image."""

    images: list[Statistics]
    blocks: list[str]


def compute_figures(
    suite: Suite[Any], splits: list[SplitSums], has_errors: bool
) -> tuple[Resampled, dict[str, Floats]]:
    """Return the metrics, and the columns of a table with a row for each image.

    Args:
        splits: The scored split, and then any in-distribution split. Each is resampled by itself.
        has_errors: Whether the predictions can be compared with the targets.
    """
    images = [image for split in splits for image in split.images]
    figures = resample(suite, images, [split.blocks for split in splits])
    if not suite.wants("image_*"):
        return figures, {}

    sums = small_sums(images)
    errors = np.full(len(images), np.nan)
    if has_errors and suite.wants("image_aurc*"):
        errors = suite.metrics.image_errors(sums)
    # A ranking of the images is no function of their total, so it is resampled by their counts.
    figures = figures.adding(lambda counts: suite.chosen(ranking_metrics(sums, errors, counts)))
    return figures, {suite.metrics.image_error_name: errors, **columns_in(sums)}


def small_sums(images: list[Statistics]) -> Statistics:
    """Return the images' sums with a leading axis of images, without histograms and strata."""
    names = dict.fromkeys(name for image in images for name in image if "/" not in name)
    return stacked(images, names)
