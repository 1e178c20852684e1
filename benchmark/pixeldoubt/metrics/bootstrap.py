"""Bootstrap intervals, which say how much a metric owes to the choice of test images.

Neighbouring frames of a video or a room are not independent, so whole blocks of images are drawn.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import Protocol, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import GroupSums, Statistics

RESAMPLES = 1000
ENOUGH_BLOCKS = 10
"""With fewer blocks than this, a bootstrap interval is too narrow."""
_RESAMPLES_PER_CHUNK = 100
_BYTES_OF_TOTALS = 2**27
"""Resamples are summed in chunks of this size. Each chunk reads every image once."""
_FEW_BLOCKS = 7
"""With no more blocks than this, many resamples are alike, and each is computed only once."""
INTERVAL_QUANTILES = np.array([0.025, 0.975])
MOST_UNDEFINED = 0.2
"""A metric that this share of resamples lacks rests on one block, whose spread cannot be known."""


@dataclass(frozen=True)
class Estimate:
    """A metric's value and its 95% interval. None means undefined."""

    value: float | None
    low: float | None
    high: float | None


class Resamplable(Protocol):
    """Anything that computes metrics from summed statistics, such as a `Suite` or `Metrics`."""

    def values(self, total: Statistics) -> dict[str, float]:
        """Return the metrics, from statistics summed over images."""


@dataclass(frozen=True)
class Resampled:
    """The metrics of some images, and their bootstrap replicates."""

    by_block: Statistics
    """The sums, without the histograms, along a leading axis of blocks: split by split."""
    total: Statistics
    """The sum over all images."""
    values: dict[str, float]
    """The metrics of all images."""
    replicates: dict[str, Floats]
    """Each metric in each resample. The draws depend on the blocks' names alone, so the replicates
    of two methods on one split are paired."""
    block_of_image: Sequence[int]
    draws: Floats | None = None
    """(resamples, blocks): how often each block is drawn. None if there are too few to resample."""

    def adding(self, metrics_of: Callable[[Floats], dict[str, Floats]]) -> Self:
        """Return a copy with more metrics, of a kind that is no function of summed statistics.

        Args:
            metrics_of: Takes (resamples, images) counts of how often each image is taken, and
                returns each metric in each resample.
        """
        by_chunk = []
        if self.draws is not None:
            by_chunk = [metrics_of(chunk[:, self.block_of_image]) for chunk in _chunks(self.draws)]

        values = dict(self.values)
        replicates = dict(self.replicates)
        every_image_once = np.ones((1, len(self.block_of_image)))
        for name, (value,) in metrics_of(every_image_once).items():
            values[name] = float(value)
            if by_chunk:
                replicates[name] = np.concatenate([metrics[name] for metrics in by_chunk])
            else:
                replicates[name] = np.full(RESAMPLES, np.nan)
        return replace(self, values=values, replicates=replicates)

    def estimates(self) -> dict[str, Estimate]:
        """Return each metric with its interval."""
        return {name: self._estimate(name) for name in self.values}

    def _estimate(self, name: str) -> Estimate:
        value = self.values[name]
        if not math.isfinite(value):
            return Estimate(value=None, low=None, high=None)
        ends = bca_interval(self.replicates[name])
        if ends is None:
            return Estimate(value, low=None, high=None)
        return Estimate(value, *ends)


def estimate(
    metrics: Resamplable, images: Sequence[Statistics], blocks: Sequence[Hashable] | None = None
) -> dict[str, dict[str, float | None]]:
    """Return every metric as its `value`, and the `low` and `high` of a 95% bootstrap interval.

    One block alone gives no interval.

    Args:
        metrics: The suite, or the basic metrics, that made the statistics.
        images: Each image's statistics.
        blocks: Each image's block. By default, each image is a block of its own.
    """
    if blocks is None:
        blocks = range(len(images))
    estimates = resample(metrics, images, [blocks]).estimates()
    return {name: asdict(value) for name, value in estimates.items()}


def resample(
    metrics: Resamplable, images: Sequence[Statistics], splits: Sequence[Sequence[Hashable]]
) -> Resampled:
    """Return the metrics of the images, and their replicates in each resample.

    Args:
        images: Each image's statistics, split by split.
        splits: For each split, the block of each of its images. Each split is resampled by itself.
    """
    block_of_image = _numbered_blocks(splits)
    sums = GroupSums(images, block_of_image)
    total = sums.total()
    values = metrics.values(total)

    block_counts = [len(set(blocks)) for blocks in splits]
    if min(block_counts) < 2:
        undefined = dict.fromkeys(values, np.full(RESAMPLES, np.nan))
        return Resampled(sums.arrays, total, values, undefined, block_of_image)

    by_split = [draw_blocks(count, stream) for stream, count in enumerate(block_counts)]
    draws = by_split[0] if len(by_split) == 1 else np.concatenate(by_split, axis=1)
    if sum(block_counts) <= _FEW_BLOCKS:
        distinct_draws, row_of_draw = np.unique(draws, axis=0, return_inverse=True)
        table = _metrics_of_draws(metrics, sums, distinct_draws, list(values))[row_of_draw.ravel()]
    else:
        table = _metrics_of_draws(metrics, sums, draws, list(values))
    replicates = dict(zip(values, table.T, strict=True))
    return Resampled(sums.arrays, total, values, replicates, block_of_image, draws)


def _numbered_blocks(splits: Sequence[Sequence[Hashable]]) -> list[int]:
    """Return the number of each image's block: split by split, and then by the block's name."""
    block_of_image = []
    first_number = 0
    for blocks in splits:
        names = sorted(set(blocks), key=str)
        numbers = {name: number for number, name in enumerate(names, start=first_number)}
        block_of_image += [numbers[block] for block in blocks]
        first_number += len(names)
    return block_of_image


def _metrics_of_draws(
    metrics: Resamplable, sums: GroupSums, draws: Floats, names: Sequence[str]
) -> Floats:
    """Return the (resamples, names) metrics of (resamples, blocks) draws."""
    rows = []
    passes = math.ceil(len(draws) * sums.bytes_per_total / _BYTES_OF_TOTALS)
    for chunk in np.array_split(draws, np.clip(passes, 1, len(draws))):
        totals = sums.weighted_totals(chunk)
        for index in range(len(chunk)):
            values = metrics.values({name: stack[index] for name, stack in totals.items()})
            rows.append(np.array([values[name] for name in names]))
        del totals  # before those of the next chunk are made
    return np.array(rows)


def _chunks(draws: Floats) -> list[Floats]:
    return np.split(draws, range(_RESAMPLES_PER_CHUNK, len(draws), _RESAMPLES_PER_CHUNK))


@lru_cache(maxsize=4)
def draw_blocks(blocks: int, stream: int = 0) -> Floats:
    """Return how often each resample draws each block, as (resamples, blocks).

    Stored replicates rest on these draws. They come from raw bits, which are all that NumPy
    promises to keep the same in every release.

    Args:
        stream: The index of the split, so that two splits are drawn independently.
    """
    bits = np.random.PCG64(stream)
    draws = np.empty((RESAMPLES, blocks))
    for row in draws:
        drawn = (bits.random_raw(blocks) % blocks).astype(np.intp)
        row[:] = np.bincount(drawn, minlength=blocks)
    return draws


def interval(
    replicates: Floats, quantiles: Floats = INTERVAL_QUANTILES
) -> tuple[float, float] | None:
    """Return the percentile interval of some replicates, or None if too many are undefined."""
    defined = replicates[np.isfinite(replicates)]
    if len(defined) <= (1 - MOST_UNDEFINED) * len(replicates):
        return None
    low, high = np.quantile(defined, quantiles).tolist()
    return low, high


def bca_interval(replicates: Floats) -> tuple[float, float] | None:
    """Return the BCa interval of Efron (1987), for one metric, which may rest on a few blocks.

    Its bias and its acceleration are both a sixth of the replicates' skewness, as they are for a
    mean. A bias that was counted from the replicates would throw a calibration error near 0 out of
    its own interval.
    """
    defined = replicates[np.isfinite(replicates)]
    if defined.size == 0 or defined.min() == defined.max():
        return interval(replicates)
    skewness = (((defined - defined.mean()) / defined.std()) ** 3).mean()
    bias = skewness.clip(-1, 1) / 6  # ±1 is the skewness of a mean that one block decides
    acceleration = bias
    shifted = bias + ndtri(INTERVAL_QUANTILES)
    return interval(replicates, ndtr(bias + shifted / (1 - acceleration * shifted)))


def widened(replicates: Floats, blocks: int) -> Floats:
    """Return the replicates of a few blocks, spread as far as Student's t would put them.

    Otherwise, two blocks that happen to agree would make any difference look significant.
    """
    if not 1 < blocks < ENOUGH_BLOCKS or np.isnan(replicates).all():
        return replicates
    upper = INTERVAL_QUANTILES[1]
    student_over_normal = stdtrit(blocks - 1, upper) / ndtri(upper)
    factor = student_over_normal * math.sqrt(blocks / (blocks - 1))
    centre = np.nanmean(replicates)
    return centre + factor * (replicates - centre)


@cache
def errors_of_seed_mean(seeds: int, key: str) -> Floats:
    """Return, for each resample, an error of the mean over seeds whose standard deviation is 1.

    The errors are quantiles of Student's t. Resampling three seeds would understate them by half.

    Args:
        seeds: The number of seeds.
        key: Decides the order of the errors. Those of two keys are independent.
    """
    levels = (np.arange(RESAMPLES) + 0.5) / RESAMPLES
    errors = stdtrit(seeds - 1, levels) / seeds**0.5
    # Raw bits are the same in every release of NumPy, and a shuffle need not be.
    shuffled = np.random.PCG64(seed_of(key)).random_raw(RESAMPLES).argsort()
    return errors[shuffled]
