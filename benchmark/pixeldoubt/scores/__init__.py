"""Out-of-distribution scores of a network's features and logits. Higher is more uncertain."""

from pixeldoubt.scores.base import Activations, Score
from pixeldoubt.scores.combined import Combined
from pixeldoubt.scores.distances import Mahalanobis, NearestNeighbours
from pixeldoubt.scores.logits import Energy, MaxLogit, MaxSoftmax
from pixeldoubt.scores.objects import ObjectNovelty

SCORES: dict[str, type[Score]] = {
    score.name: score
    for score in (
        Combined,
        ObjectNovelty,
        NearestNeighbours,
        Mahalanobis,
        MaxLogit,
        Energy,
        MaxSoftmax,
    )
}
"""The built-in scores, by their names."""

__all__ = ["SCORES", "Activations", "Score"]
