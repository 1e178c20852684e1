"""The scale of the novelty maps: −log₁₀ of the share of validation pixels that score higher.

That number is called the score's level. At level 2, one validation pixel in 100 scores higher.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LEVELS = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, *np.arange(1, 4.25, 0.25)])
_FEWEST_ABOVE = 10
"""A quantile is estimated only if at least so many scores lie above it."""
_TAIL_LEVEL = 1
"""The tail is the highest tenth of the scores."""


def fit_quantiles(scores: Tensor) -> Tensor:
    """Return a (2, K) table from the (N,) scores of validation pixels.

    Its first row holds strictly rising scores, and its second the level of each.
    """
    has_enough_above = len(scores) * 10**-_LEVELS >= _FEWEST_ABOVE
    levels = _LEVELS[has_enough_above | (_LEVELS == 0)]
    quantiles = np.quantile(scores.double().numpy(), 1 - 10**-levels).astype(np.float32)
    quantiles, first_indices = np.unique(quantiles, return_index=True)
    levels = levels[first_indices]

    last_score, last_level = _extrapolated_point(quantiles, levels)
    return torch.tensor(np.array([[*quantiles, last_score], [*levels, last_level]])).float()


def _extrapolated_point(
    quantiles: NDArray[np.float32], levels: NDArray[np.float64]
) -> tuple[float, float]:
    """Return a score and a level beyond the last, at the mean slope of the tail.

    The stretch up to this point goes on for ever, and so gives a level to any higher score.
    """
    if len(quantiles) == 1:  # all scores are equal, so any rising line will do
        return float(quantiles[0] + max(abs(quantiles[0]), 1)), float(levels[0] + 1)
    tail_start = min(int(levels.searchsorted(_TAIL_LEVEL)), len(levels) - 2)
    score_rise = quantiles[-1] - quantiles[tail_start]
    level_rise = levels[-1] - levels[tail_start]
    return float(quantiles[-1] + score_rise), float(levels[-1] + level_rise)


def minus_log_tail_probability(scores: Tensor, table: Tensor) -> Tensor:
    """Return the level of each score, from the table that `fit_quantiles` gave.

    Levels are linear between the quantiles and beyond them, so no two scores change their order.
    """
    quantiles, levels = table
    last_segment = len(quantiles) - 2
    total = torch.zeros_like(scores)
    for index in range(last_segment + 1):
        # Each segment adds its rise, times the share of it that lies below the score.
        share = (scores - quantiles[index]) / (quantiles[index + 1] - quantiles[index])
        least_share = -math.inf if index == 0 else 0.0
        greatest_share = math.inf if index == last_segment else 1.0
        rise = levels[index + 1] - levels[index]
        total = total + share.clamp(least_share, greatest_share) * rise
    return total
