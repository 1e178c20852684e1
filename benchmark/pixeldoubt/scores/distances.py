"""How far a place's features are from those of the training set."""

from abc import abstractmethod

import torch
from torch import Tensor

from pixeldoubt.errors import require
from pixeldoubt.models.network import BACKBONE
from pixeldoubt.scores.base import Activations, Score
from pixeldoubt.scores.patches import MOST_PATCHES, Patches

_ROWS = 1024
"""Of a table of distances, at a time."""


class Distance(Score):
    """It learns from a sample of patches, and all that it learns is tensors, which a run stores."""

    def __init__(self, layer: str | None = BACKBONE) -> None:
        self.layer = layer
        self.state: dict[str, Tensor] = {}

    @abstractmethod
    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        """Its `state`. The patches are in random order."""

    @abstractmethod
    def of(self, features: Tensor) -> Tensor:
        """(N, D) to (N,)."""

    def __call__(self, found: Activations) -> Tensor:
        return self.of(found.features.flatten(1).T).view(found.features.shape[1:])

    @property
    def needs_fit(self) -> bool:
        return not self.state


class Mahalanobis(Distance):
    """Lee et al. (2018): the least over the classes of (φ − μ_c)ᵀ Σ⁻¹ (φ − μ_c).

    Args:
        shrink: So many times the mean variance is added to the diagonal of Σ.
    """

    name = "mahalanobis"

    def __init__(self, shrink: float = 0.1, layer: str | None = BACKBONE) -> None:
        super().__init__(layer)
        require(shrink > 0, f"The shrink of {self.name} must be positive, not {shrink}.")
        self.shrink = shrink

    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        state, means = whitening(patches, self.shrink)
        return state | {"points": _whitened(state, means)}

    def of(self, features: Tensor) -> Tensor:
        return knn_squared_distances(_whitened(self.state, features), self.state["points"], 1)[:, 0]


class NearestNeighbours(Mahalanobis):
    """Sun et al. (2022): the mean distance to the `k` nearest in a bank of training patches.

    Each distance is a Mahalanobis distance, so that a direction in which the classes never vary
    counts for much. A large `shrink` makes it Euclid's.
    """

    name = "knn"

    def __init__(
        self, k: int = 3, bank: int = 4096, shrink: float = 0.1, layer: str | None = BACKBONE
    ) -> None:
        super().__init__(shrink, layer)
        require(
            type(k) is type(bank) is int and 1 <= k <= bank <= MOST_PATCHES,
            f"{self.name} needs whole numbers with 1 ≤ k ≤ bank ≤ {MOST_PATCHES}.",
        )
        self.k, self.bank = k, bank

    def fit_state(self, patches: Patches) -> dict[str, Tensor]:
        state, _ = whitening(patches, self.shrink)
        return state | {"points": _whitened(state, patches.features[: self.bank].float())}

    def of(self, features: Tensor) -> Tensor:
        points = self.state["points"]
        squares = knn_squared_distances(
            _whitened(self.state, features), points, min(self.k, len(points))
        )
        return squares.sqrt().mean(1)


def whitening(patches: Patches, shrink: float) -> tuple[dict[str, Tensor], Tensor]:
    """The `centre` and the matrix `whiten` under which a class has unit covariance; its means."""
    size = patches.features.shape[1]
    scatter, means = torch.zeros(size, size, dtype=torch.float64), []
    for label in patches.labels.unique():
        rows = patches.features[patches.labels == label].float()
        means.append(rows.mean(0))
        rows -= means[-1]
        scatter += rows.T @ rows
    covariance = scatter / len(patches.labels)
    covariance.diagonal().add_(shrink * covariance.diagonal().mean() + 1e-12)
    root = torch.linalg.cholesky(covariance)
    whiten = torch.linalg.solve_triangular(root, torch.eye(size).to(root), upper=False).T
    return {"centre": torch.stack(means).mean(0), "whiten": whiten.float()}, torch.stack(means)


def knn_squared_distances(rows: Tensor, points: Tensor, count: int) -> Tensor:
    """(N, count): each row's squared distances to the points that are nearest to it."""
    lengths = points.square().sum(1)
    nearest = [
        torch.addmm(lengths, some, points.T, alpha=-2).topk(count, largest=False).values
        for some in rows.split(_ROWS)
    ]
    return (torch.cat(nearest) + rows.square().sum(1, keepdim=True)).clamp(min=0)


def _whitened(state: dict[str, Tensor], features: Tensor) -> Tensor:
    return (features - state["centre"]) @ state["whiten"]
