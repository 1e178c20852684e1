"""The scale of `novelty`: a score as −log₁₀ of the share of validation pixels that exceed it."""

import math

import numpy as np
import torch
from torch import Tensor

_LEVELS = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, *np.arange(1, 4.25, 0.25)])
_FEWEST_ABOVE = 10


def fit_quantiles(scores: Tensor) -> Tensor:
    """(2, knots): rising scores, and the level of each, from those of some validation pixels."""
    levels = _LEVELS[(len(scores) * 10**-_LEVELS >= _FEWEST_ABOVE) | (_LEVELS == 0)]
    found = np.quantile(scores.double().numpy(), 1 - 10**-levels).astype(np.float32)
    found, first = np.unique(found, return_index=True)
    levels = levels[first]
    # The last stretch goes on for ever, at the mean slope of the tail.
    tail = min(int(levels.searchsorted(1)), max(len(levels) - 2, 0))
    step = (found[-1] - found[tail]) or max(abs(found[-1]), 1)
    rise = (levels[-1] - levels[tail]) or 1
    return torch.tensor(
        np.array([[*found, found[-1] + step], [*levels, levels[-1] + rise]])
    ).float()


def minus_log_tail_probability(scores: Tensor, knots: Tensor) -> Tensor:
    """Linear between the knots and beyond them, so that no two scores change their order."""
    places, levels = knots
    total, last = torch.zeros_like(scores), len(places) - 2
    for index in range(last + 1):
        share = (scores - places[index]) / (places[index + 1] - places[index])
        share = share.clamp(0.0 if index else -math.inf, 1.0 if index < last else math.inf)
        total = total + share * (levels[index + 1] - levels[index])
    return total
