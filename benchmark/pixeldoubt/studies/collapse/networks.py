"""Many small networks that run side by side, in one batched matrix product for each layer."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pixeldoubt.studies.collapse.problem import generator_for

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "tanh": torch.tanh_}
_WIDTH = 128


class _Linear(NamedTuple):
    """One linear layer of every network."""

    weight: Tensor
    """(networks, outputs, inputs)"""
    bias: Tensor
    """(networks, outputs, 1)"""

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (networks, inputs, N) to (networks, outputs, N)."""
        return torch.baddbmm(self.bias, self.weight, inputs)

    def units(self, which: slice) -> "_Linear":
        """Return a view of some of the layer's output units."""
        return _Linear(self.weight[:, which], self.bias[:, which])

    def trainable(self) -> "_Linear":
        """Return the layer as contiguous tensors that require gradients."""
        weight = self.weight.contiguous().requires_grad_()
        bias = self.bias.contiguous().requires_grad_()
        return _Linear(weight, bias)


class Networks:
    """Perceptrons with two hidden layers. The first axis of every tensor counts the networks.

    Under one seed, the hidden layers and the mean's unit start the same whatever the number of
    channels, so that losses can be compared from the same start.

    Args:
        seeds: The seed of each network.
        channels: How many outputs the likelihood needs.
        detached_channels: How many of them, the last, send no gradient to the hidden layers.
    """

    def __init__(
        self, seeds: Sequence[int], activation: str, channels: int, detached_channels: int
    ) -> None:
        self._activation = ACTIVATIONS[activation]
        self._detached_channels = detached_channels
        self._first = _initial_layer(seeds, key=0, inputs=1, outputs=_WIDTH).trainable()
        self._second = _initial_layer(seeds, key=1, inputs=_WIDTH, outputs=_WIDTH).trainable()
        units = [
            _initial_layer(seeds, key=2 + channel, inputs=_WIDTH, outputs=1)
            for channel in range(channels)
        ]
        weight = torch.cat([unit.weight for unit in units], dim=1)
        bias = torch.cat([unit.bias for unit in units], dim=1)
        self._head = _Linear(weight, bias).trainable()

    def parameters(self) -> list[Tensor]:
        """Return the weight and the bias of each layer, from the input to the output."""
        return [*self._first, *self._second, *self._head]

    def __call__(self, x: Tensor) -> Tensor:
        """Map (networks, N) to (networks, channels, 1, N): to a likelihood, a batch of images."""
        hidden = self._activation(self._first(x[:, None]))
        hidden = self._activation(self._second(hidden))
        if self._detached_channels:
            attached = self._head.units(slice(None, -self._detached_channels))
            detached = self._head.units(slice(-self._detached_channels, None))
            output = torch.cat([attached(hidden), detached(hidden.detach())], dim=1)
        else:
            output = self._head(hidden)
        return output[:, :, None]


def _initial_layer(seeds: Sequence[int], key: int, inputs: int, outputs: int) -> _Linear:
    """Return a layer for each seed, drawn uniformly from ±1/√inputs as `nn.Linear` draws it."""
    draws = [torch.rand(outputs, inputs + 1, generator=generator_for(seed, key)) for seed in seeds]
    values = (2 * torch.stack(draws) - 1) / math.sqrt(inputs)
    return _Linear(weight=values[..., :-1], bias=values[..., -1:])
