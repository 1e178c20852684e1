"""SWAG (Maddox et al. 2019): a Gaussian over the weights, from the last iterates of training."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.errors import require
from pixeldoubt.inference.weight_distribution import WeightDistribution
from pixeldoubt.models import Network


class _Moments(NamedTuple):
    """The statistics of one parameter over K iterates."""

    mean: Tensor
    deviations: Tensor
    """(K, ...): each iterate less the mean, over √(K − 1). They are a root of the covariance."""
    std: Tensor


class Swag(WeightDistribution):
    """A Gaussian with the iterates' mean, and the covariance `scale` · (Σ + diag Σ).

    Σ is the covariance of the iterates. BatchNorm keeps its statistics while the iterates are
    taken, so no draw needs new ones.
    """

    def __init__(self, network: Network, samples: int, scale: float = 0.5) -> None:
        super().__init__(network, samples)
        require(
            0 <= scale < math.inf,
            f"The scale of swag cannot be {scale}. Give a finite number that is at least 0.",
        )
        self._scale = scale

    def fit(self, iterates: Sequence[Mapping[str, Tensor]]) -> None:
        """Fit the Gaussian to the iterates, each of which has the trained weights by name."""
        require(
            len(iterates) > 1,
            "This run kept no iterates for swag. Train it with --train.swag 0.25.",
        )
        self._iterate_count = len(iterates)
        self._moments: dict[nn.Parameter, _Moments] = {}
        for name, parameter in self.network.named_parameters():
            if name not in iterates[0]:  # it was frozen
                continue
            values = torch.stack([iterate[name] for iterate in iterates]).to(parameter)
            mean = values.mean(0)
            deviations = values.sub_(mean) / math.sqrt(len(iterates) - 1)
            self._moments[parameter] = _Moments(mean, deviations, std=deviations.norm(dim=0))

    @override
    def mean(self, parameter: nn.Parameter) -> Tensor:
        return self._moments[parameter].mean

    @override
    def offsets(self) -> dict[nn.Parameter, Tensor]:
        # All parameters mix the iterates in the same way, which is what correlates them.
        mixing = torch.randn(self._iterate_count, device=self.network.mean.device)
        offsets = {}
        for parameter, moments in self._moments.items():
            low_rank = torch.tensordot(mixing, moments.deviations, dims=1)
            diagonal = moments.std * torch.randn_like(moments.std)
            offsets[parameter] = math.sqrt(self._scale) * (low_rank + diagonal)
        return offsets
