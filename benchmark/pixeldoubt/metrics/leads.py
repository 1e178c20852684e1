"""The paired bootstrap test between every two of many methods."""

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.metrics.bootstrap import INTERVAL_QUANTILES, MOST_UNDEFINED, interval
from pixeldoubt.metrics.sketches import Floats

Pairs = NDArray[np.bool_]
"""(methods, methods): whether something holds of method i and method j."""


def shown_to_lead(ahead: Floats, behind: Floats, tested: Pairs) -> Pairs:
    """Return whether the `interval` of `ahead[i] − behind[j]` lies above 0, for the tested pairs.

    It does if under 2.5% of the differences are at or below 0. Counting those is far faster than
    sorting them all, so an interval is computed only where the count leaves its end in doubt.

    Args:
        ahead: (methods, resamples): each method's replicates as the first of a pair.
        behind: (methods, resamples): its replicates as the second.
    """
    ahead = np.where(np.isfinite(ahead), ahead, np.nan)
    behind = np.where(np.isfinite(behind), behind, np.nan)
    defined = _counts_of_defined(ahead, behind)
    tested = tested & (defined > (1 - MOST_UNDEFINED) * ahead.shape[1])

    losses = np.zeros(tested.shape)
    for index in np.flatnonzero(tested.any(1)):
        first_rival = tested[index].argmax()  # If the best come first, this skips half the pairs.
        is_loss = ahead[index] <= behind[first_rival:]
        losses[index, first_rival:] = is_loss.view(np.uint8).sum(1, dtype=np.uint16)

    # The lower end lies between the sorted difference at this position, from 0, and the next one.
    position = np.floor(INTERVAL_QUANTILES[0] * (defined - 1))
    leads = tested & (losses <= position)
    for first, second in np.argwhere(tested & (losses == position + 1)):
        ends = interval(ahead[first] - behind[second])
        leads[first, second] = ends is not None and ends[0] > 0
    return leads


def _counts_of_defined(ahead: Floats, behind: Floats) -> Floats:
    """Return the (methods, methods) counts of the resamples in which neither of a pair is NaN."""
    has_gap = np.isnan(ahead).any(0) | np.isnan(behind).any(0)  # usually in no resample at all
    first_is_defined = np.isfinite(ahead[:, has_gap]).astype(np.float64)
    second_is_defined = np.isfinite(behind[:, has_gap]).astype(np.float64)
    return np.count_nonzero(~has_gap) + first_is_defined @ second_is_defined.T
