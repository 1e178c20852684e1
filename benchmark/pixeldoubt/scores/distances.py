"""Scores that measure how far a pixel's features are from those of the training set."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.errors import require
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.scores.base import Activations, Score
from pixeldoubt.scores.patches import MOST_PATCHES, Patches

_ROWS_AT_A_TIME = 1024
"""Bounds the memory of a table of distances."""
_LEAST_VARIANCE = 1e-12
"""Keeps the covariance of constant features invertible."""


class Distance(Score):
    """A score that is fitted on training patches, and defined by tensors that a run can store."""

    def __init__(self, layer: str | None = BACKBONE) -> None:
        self.layer = layer
        self.state: dict[str, Tensor] = {}
        """What `fit_state` returns. It is empty until the caller sets it."""

    @abstractmethod
    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        """Return the tensors that define the score, fitted on shuffled training patches."""

    @abstractmethod
    def distances(self, features: Tensor) -> Tensor:
        """Return the (N,) distances of (N, D) feature vectors."""

    @override
    def __call__(self, activations: Activations) -> Tensor:
        features = activations.features
        return self.distances(features.flatten(1).T).view(features.shape[1:])

    @property
    @override
    def needs_fit(self) -> bool:
        return not self.state


class Mahalanobis(Distance):
    """The least over the classes of (φ − μ_c)ᵀ Σ⁻¹ (φ − μ_c), after Lee et al. (2018).

    Its state is the `centre` and the matrix `whiten` that make Σ the identity, and the whitened
    class means as `points`.

    Args:
        shrink: Regularises Σ, by adding `shrink` times the mean variance to its diagonal.
    """

    name = "mahalanobis"

    def __init__(self, shrink: float = 0.1, layer: str | None = BACKBONE) -> None:
        super().__init__(layer)
        require(shrink > 0, f"The shrink of {self.name} must be positive, not {shrink}.")
        self.shrink = shrink

    @override
    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        gaussians = _fit_class_gaussians(patches, self.shrink)
        return _whitened_state(gaussians, points=gaussians.means)

    @override
    def distances(self, features: Tensor) -> Tensor:
        return self._squared_distances(features, k=1)[:, 0]

    def _squared_distances(self, features: Tensor, k: int) -> Tensor:
        """Return the (N, k) squared Mahalanobis distances to the nearest of the state's points."""
        whitened = (features - self.state["centre"]) @ self.state["whiten"]
        return knn_squared_distances(whitened, self.state["points"], k)


class NearestNeighbours(Mahalanobis):
    """The mean distance to the `k` nearest in a bank of training patches (Sun et al. 2022).

    Each distance is a Mahalanobis distance, so that a direction in which the classes never vary
    counts for much. A large `shrink` makes it Euclidean.

    Args:
        bank: The number of training patches that are kept, whitened, as the state's `points`.
    """

    name = "knn"

    def __init__(
        self, k: int = 3, bank: int = 4096, shrink: float = 0.1, layer: str | None = BACKBONE
    ) -> None:
        super().__init__(shrink, layer)
        require(
            type(k) is int and type(bank) is int and 1 <= k <= bank <= MOST_PATCHES,
            f"{self.name} needs whole numbers with 1 ≤ k ≤ bank ≤ {MOST_PATCHES}.",
        )
        self.k = k
        self.bank = bank

    @override
    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        gaussians = _fit_class_gaussians(patches, self.shrink)
        return _whitened_state(gaussians, points=patches.features[: self.bank].float())

    @override
    def distances(self, features: Tensor) -> Tensor:
        k = min(self.k, len(self.state["points"]))
        return self._squared_distances(features, k).sqrt().mean(1)


def knn_squared_distances(rows: Tensor, points: Tensor, k: int) -> Tensor:
    """Return the (N, k) squared distances from each of (N, D) rows to its k nearest points."""
    # |row − point|² = |point|² − 2 row·point + |row|², and the last term changes no ranking.
    point_squares = points.square().sum(1)
    nearest = [
        torch.addmm(point_squares, chunk, points.T, alpha=-2).topk(k, largest=False).values
        for chunk in rows.split(_ROWS_AT_A_TIME)
    ]
    row_squares = rows.square().sum(1, keepdim=True)
    return (torch.cat(nearest) + row_squares).clamp(min=0)


class _ClassGaussians(NamedTuple):
    """A Gaussian over the features of each class. All have the same covariance."""

    means: Tensor
    """(classes, D)"""
    covariance: Tensor
    """(D, D), in float64."""


def _fit_class_gaussians(patches: Patches, shrink: float) -> _ClassGaussians:
    """Return the Gaussians, with `shrink` times the mean variance added to every variance."""
    dimensions = patches.features.shape[1]
    scatter = torch.zeros(dimensions, dimensions, dtype=torch.float64)
    means = []
    for label in patches.labels.unique():
        features = patches.features[patches.labels == label].float()
        mean = features.mean(0)
        means.append(mean)
        centred = features.sub_(mean)
        scatter += centred.T @ centred
    covariance = scatter / len(patches.labels)
    variances = covariance.diagonal()
    variances.add_(shrink * variances.mean() + _LEAST_VARIANCE)
    return _ClassGaussians(torch.stack(means), covariance)


def _whitened_state(gaussians: _ClassGaussians, points: Tensor) -> dict[str, Tensor]:
    """Return the map under which the covariance is the identity, and (N, D) points under it."""
    cholesky = torch.linalg.cholesky(gaussians.covariance)
    identity = torch.eye(len(cholesky)).to(cholesky)
    whiten = torch.linalg.solve_triangular(cholesky, identity, upper=False).T.float()
    centre = gaussians.means.mean(0)
    return {"centre": centre, "whiten": whiten, "points": (points - centre) @ whiten}
