"""Rank correlations between two per-pixel values, over the valid pixels of all images."""

import math

from typing_extensions import override

from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.metrics.pixels import Measure, Pixels, names_under, suffix_of
from pixeldoubt.metrics.sketches import Floats, Joint
from pixeldoubt.metrics.sums import Statistics, ratio

_JOINT = "joint/"
_SCORE_CORRELATION = "aleatoric_correlation"


class RankCorrelation(Measure):
    """Spearman's correlation of two (H, W) maps: Pearson's correlation of their ranks.

    Tied pixels share their mean rank. If the pixels lack either value, there is no metric.

    Args:
        name: The name of the metric.
        first: The name of one value of the `Pixels`.
        second: The name of the other.
    """

    def __init__(self, name: str, first: str, second: str) -> None:
        self.name = name
        self.first = first
        self.second = second

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if not pixels.wants(self.name) or self.first not in pixels or self.second not in pixels:
            return {}
        return {_JOINT + self.name: Joint.of(pixels.order(self.first), pixels.order(self.second))}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        if _JOINT + self.name not in total:
            return {}
        return {self.name: _spearman(total[_JOINT + self.name])}


class ScoreCorrelations(Measure):
    """Spearman's correlation of each (H, W) score with the aleatoric map.

    The metric is `aleatoric_correlation_<score>`. Near 1, the score says nothing new.
    """

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        sketches: dict[str, Joint] = {}
        for ranking in pixels.rankings:
            if ranking.startswith(SCORE_PREFIX):
                name = _SCORE_CORRELATION + suffix_of(ranking)
                sketches |= RankCorrelation(name, "aleatoric", ranking).statistics(pixels)
        return sketches

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        by_suffix = names_under(_JOINT + _SCORE_CORRELATION, total)
        return {
            _SCORE_CORRELATION + suffix: _spearman(counts) for suffix, counts in by_suffix.items()
        }


def _spearman(counts: Floats) -> float:
    """Return Spearman's correlation from a joint histogram, whose bins rise along both axes."""
    row_counts = counts.sum(1)
    column_counts = counts.sum(0)
    row_ranks = _centred_ranks(row_counts)
    column_ranks = _centred_ranks(column_counts)
    covariance = row_ranks @ counts @ column_ranks
    row_variance = row_counts @ row_ranks**2
    column_variance = column_counts @ column_ranks**2
    return ratio(covariance, math.sqrt(row_variance * column_variance))


def _centred_ranks(counts: Floats) -> Floats:
    """Return the mean rank of each bin's pixels, less the mean rank of all pixels."""
    return counts.cumsum() - (counts + counts.sum()) / 2
