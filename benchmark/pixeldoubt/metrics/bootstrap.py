"""Intervals that say how much a score owes to the choice of test images."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, TypedDict

import numpy as np

from pixeldoubt.metrics.base import Metrics, Statistics, stacked, summed

RESAMPLES = 1000


class Estimate(TypedDict):
    """A value and its 95% interval. None is undefined."""

    value: float | None
    low: float | None
    high: float | None


def estimate(
    metrics: Metrics[Any], images: Sequence[Statistics], blocks: Sequence[Hashable] | None = None
) -> dict[str, Estimate]:
    """Every metric, with a percentile bootstrap interval. One block alone gives no interval.

    Args:
        images: Each image's statistics.
        blocks: Each image's block; by default its own. Blocks are resampled whole.
    """
    members = defaultdict(list)
    for block, image in zip(range(len(images)) if blocks is None else blocks, images, strict=True):
        members[block].append(image)
    by_block = stacked([summed(block) for block in members.values()])

    rng, count = np.random.default_rng(0), len(members)
    replicates = []
    for _ in range(RESAMPLES if count > 1 else 0):
        chosen = rng.integers(count, size=count)
        replicates.append(metrics.values({k: sums[chosen].sum(0) for k, sums in by_block.items()}))

    estimates = {}
    for name, value in metrics.values(summed(images)).items():
        defined = [r[name] for r in replicates if math.isfinite(r[name])]
        low, high = np.quantile(defined, [0.025, 0.975]).tolist() if defined else (None, None)
        estimates[name] = Estimate(
            value=value if math.isfinite(value) else None, low=low, high=high
        )
    return estimates
