"""Intervals that say how much a score owes to the choice of test images."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import GroupSums, Statistics

RESAMPLES, ENOUGH_BLOCKS = 1000, 10
_AT_ONCE, _FEW_BLOCKS = 100, 7
"""Of fewer blocks, many resamples are alike."""
_ENDS = np.array([0.025, 0.975])
_MOST_UNDEFINED = 0.2
"""A metric that more resamples lack rests on one block, whose spread cannot be known."""


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. None is undefined."""

    value: float | None
    low: float | None
    high: float | None


class Resamplable(Protocol):
    def values(self, total: Statistics) -> dict[str, float]: ...


@dataclass(frozen=True)
class Resampled:
    by_block: Statistics
    """All but the histograms, with a leading axis of blocks: split by split, as they are drawn."""
    total: Statistics
    values: dict[str, float]
    replicates: dict[str, Floats]
    """Each metric in each resample. The draws depend on the blocks' names alone, so the replicates
    of two methods on one split are paired."""
    groups: Sequence[int]
    """Each image's block."""
    draws: Floats | None = None
    """(resamples, blocks): how often each is drawn, if there are enough to resample."""

    def adding(self, metrics: Callable[[Floats], dict[str, Floats]]) -> Self:
        """With metrics that are no function of sums, but of how often each image is taken."""
        values, replicates = dict(self.values), dict(self.replicates)
        draws = [] if self.draws is None else _in_parts(self.draws)
        parts = [metrics(some[:, self.groups]) for some in draws]
        for name, (value,) in metrics(np.ones((1, len(self.groups)))).items():
            values[name] = float(value)
            replicates[name] = np.concatenate(
                [x[name] for x in parts] or [np.full(RESAMPLES, np.nan)]
            )
        return replace(self, values=values, replicates=replicates)

    def estimates(self) -> dict[str, Estimate]:
        found = {}
        for name, value in self.values.items():
            is_defined = math.isfinite(value)
            low, high = (is_defined and skewed_interval(self.replicates[name])) or (None, None)
            found[name] = Estimate(value=value if is_defined else None, low=low, high=high)
        return found


def estimate(
    metrics: Resamplable, images: Sequence[Statistics], blocks: Sequence[Hashable] | None = None
) -> dict[str, dict[str, float | None]]:
    """Every metric, as its `value` and the `low` and `high` of a bootstrap interval.

    One block alone gives no interval.

    Args:
        images: Each image's statistics.
        blocks: Each image's block; by default its own. Blocks are resampled whole.
    """
    found = resample(metrics, images, [range(len(images)) if blocks is None else blocks])
    return {name: asdict(each) for name, each in found.estimates().items()}


def resample(
    metrics: Resamplable, images: Sequence[Statistics], splits: Sequence[Sequence[Hashable]]
) -> Resampled:
    """`splits` has the images' blocks, in a list for each split. Each is resampled apart."""
    groups: list[int] = []
    sizes: list[int] = []
    for blocks in splits:
        index = {block: sum(sizes) + i for i, block in enumerate(sorted(set(blocks), key=str))}
        groups += [index[block] for block in blocks]
        sizes.append(len(index))
    sums = GroupSums(images, groups)
    values = metrics.values(total := sums.total())
    if min(sizes) < 2:
        undefined = dict.fromkeys(values, np.full(RESAMPLES, np.nan))
        return Resampled(sums.arrays, total, values, undefined, groups)

    parts = [draw_blocks(count, stream) for stream, count in enumerate(sizes)]
    draws = np.concatenate(parts, axis=1) if parts[1:] else parts[0]
    distinct, which = draws, np.arange(len(draws))
    if sum(sizes) <= _FEW_BLOCKS:
        distinct, which = np.unique(draws, axis=0, return_inverse=True)
    rows = []
    for some in _in_parts(distinct):
        totals = sums.totals(some)
        for row in range(len(some)):
            found = metrics.values({name: each[row] for name, each in totals.items()})
            rows.append(np.array([found[name] for name in values]))
        del totals  # before the next are made
    replicates = dict(zip(values, np.array(rows)[which.ravel()].T, strict=True))
    return Resampled(sums.arrays, total, values, replicates, groups, draws)


def _in_parts(draws: Floats) -> list[Floats]:
    return np.split(draws, range(_AT_ONCE, len(draws), _AT_ONCE))


def interval(replicates: Floats, levels: Floats = _ENDS) -> tuple[float, float] | None:
    defined = replicates[np.isfinite(replicates)]
    if len(defined) <= (1 - _MOST_UNDEFINED) * len(replicates):
        return None
    low, high = np.quantile(defined, levels).tolist()
    return low, high


def widened(replicates: Floats, blocks: int) -> Floats:
    """Replicates of a few blocks, spread as far as Student's t would put them.

    Or two blocks that happen to agree would make a lead of any difference.
    """
    if not 1 < blocks < ENOUGH_BLOCKS or np.isnan(replicates).all():
        return replicates
    factor = stdtrit(blocks - 1, _ENDS[1]) / ndtri(_ENDS[1]) * math.sqrt(blocks / (blocks - 1))
    centre = np.nanmean(replicates)
    return centre + factor * (replicates - centre)


def skewed_interval(replicates: Floats) -> tuple[float, float] | None:
    """For one metric, which may rest on a few blocks: the BCa interval of Efron (1987).

    Both of its constants are a sixth of the replicates' skewness, as they are for a mean. A bias
    that was counted from the replicates would throw a calibration error near 0 out of its interval.
    """
    defined = replicates[np.isfinite(replicates)]
    if not defined.size or defined.min() == defined.max():
        return interval(replicates)
    skewness = (((defined - defined.mean()) / defined.std()) ** 3).mean()
    constant = skewness.clip(-1, 1) / 6  # the limits of a mean, when one block decides it
    shifted = constant + ndtri(_ENDS)
    return interval(replicates, ndtr(constant + shifted / (1 - constant * shifted)))


@cache
def errors_of_mean(seeds: int, key: str) -> Floats:
    """For each resample, an error of the mean over some seeds whose standard deviation is 1.

    They are Student's. Resampling three seeds would understate them by half.
    """
    quantiles = stdtrit(seeds - 1, (np.arange(RESAMPLES) + 0.5) / RESAMPLES) / seeds**0.5
    return quantiles[random_integers(seed_of(key), RESAMPLES).argsort()]


def random_integers(seed: int, *shape: int) -> NDArray[np.uint64]:
    """The same in every release of numpy, which promises that of raw bits alone."""
    return np.random.PCG64(seed).random_raw(shape)


@lru_cache(maxsize=4)
def draw_blocks(blocks: int, stream: int = 0) -> Floats:
    """(resamples, blocks): how often each block is drawn. Stored replicates rest on these."""
    bits, draws = np.random.PCG64(stream), np.empty((RESAMPLES, blocks))
    for row in draws:
        row[:] = np.bincount((bits.random_raw(blocks) % blocks).astype(np.intp), minlength=blocks)
    return draws
