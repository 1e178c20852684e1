"""Out-of-distribution scores of our own runs. Higher means more doubtful."""

from pixeldoubt.scores.base import Activations, Score
from pixeldoubt.scores.combined import Combined
from pixeldoubt.scores.distances import Mahalanobis, NearestNeighbours
from pixeldoubt.scores.logits import Energy, MaxLogit, MaxSoftmax

SCORES: dict[str, type[Score]] = {
    kind.name: kind
    for kind in (Combined, NearestNeighbours, Mahalanobis, MaxLogit, Energy, MaxSoftmax)
}

__all__ = ["SCORES", "Activations", "Score"]
