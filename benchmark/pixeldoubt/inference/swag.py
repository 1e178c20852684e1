"""SWAG (Maddox et al. 2019): a Gaussian over the weights, from the last iterates of training."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pixeldoubt.errors import require
from pixeldoubt.inference.sampling import WeightDistribution
from pixeldoubt.models import Network


class Swag(WeightDistribution):
    """The covariance is `scale` times the sum of the iterates' own and of its diagonal.

    BatchNorm keeps its statistics while the iterates are taken, so no draw needs new ones.
    """

    def __init__(self, network: Network, samples: int, scale: float = 0.5) -> None:
        super().__init__(network, samples)
        require(0 <= scale < math.inf, f"The scale of swag cannot be {scale}.")
        self._scale = scale

    def take(self, iterates: Sequence[Mapping[str, Tensor]]) -> None:
        """Each has the network's trained weights, by name."""
        require(
            len(iterates) > 1,
            "This run kept no iterates for swag. Train it with --train.swag 0.25.",
        )
        self._count, self._means, self._deviations = len(iterates), {}, {}
        for name, parameter in self.network.named_parameters():
            if name in iterates[0]:
                stack = torch.stack([iterate[name] for iterate in iterates]).to(parameter)
                self._means[parameter] = stack.mean(0)
                self._deviations[parameter] = stack.sub_(stack.mean(0)) / math.sqrt(len(stack) - 1)
        self._spreads = {x: each.norm(dim=0) for x, each in self._deviations.items()}

    def mean(self, parameter: nn.Parameter) -> Tensor:
        return self._means[parameter]

    def offsets(self) -> dict[nn.Parameter, Tensor]:
        shared = torch.randn(self._count, device=self.network.mean.device)
        return {
            parameter: math.sqrt(self._scale)
            * (torch.tensordot(shared, self._deviations[parameter], 1) + x * torch.randn_like(x))
            for parameter, x in self._spreads.items()
        }
