"""The function to be learnt, and the networks that learn it side by side."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from pixeldoubt.common.seeding import seed_of

NOISE = 0.005, 0.1, 0.6
"""σ on the three thirds of −1 … 1."""
WIDTH = 128
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "tanh": torch.tanh_}


def clean(x: Tensor) -> Tensor:
    return torch.sin(4 * x) + 0.5 * x


def true_sigma(x: Tensor) -> Tensor:
    return torch.tensor(NOISE)[torch.bucketize(x, torch.tensor([-1 / 3, 1 / 3]))]


def grid(points: int) -> Tensor:
    """Even steps, as many in each third."""
    return (torch.arange(3 * points) + 0.5) * (2 / (3 * points)) - 1


def measured(x: Tensor, *key: int | str) -> Tensor:
    return clean(x) + true_sigma(x) * torch.randn(x.shape, generator=_generator("noise", *key))


def training_data(seed: int, steps: int, batch_size: int) -> tuple[Tensor, Tensor]:
    """x and y, each (steps, batch_size). No point comes twice."""
    x = 2 * torch.rand(steps, batch_size, generator=_generator("inputs", seed)) - 1
    return x, measured(x, seed)


class Networks:
    """Perceptrons with two hidden layers. The first axis of every tensor counts the networks.

    Under one seed, the hidden layers and the mean's unit start the same whatever the channels.
    """

    def __init__(self, seeds: Sequence[int], activation: str, channels: int, detached: int) -> None:
        self._activation, self._attached = ACTIVATIONS[activation], channels - detached
        sizes = [*pairwise([1, WIDTH, WIDTH]), *[(WIDTH, 1)] * channels]
        layers = [_initial(seeds, index, *size) for index, size in enumerate(sizes)]
        head = [torch.cat(parts, dim=1) for parts in zip(*layers[2:], strict=True)]
        self.weights = [x.contiguous().requires_grad_() for x in (*layers[0], *layers[1], *head)]

    def __call__(self, x: Tensor) -> Tensor:
        """(networks, N) to (networks, channels, 1, N): to a likelihood, each is an image."""
        w1, b1, w2, b2, w3, b3 = self.weights
        hidden = self._activation(torch.baddbmm(b1, w1, x[:, None]))
        hidden = self._activation(torch.baddbmm(b2, w2, hidden))
        output = torch.baddbmm(b3[:, : self._attached], w3[:, : self._attached], hidden)
        if self._attached < w3.shape[1]:
            rest = torch.baddbmm(b3[:, self._attached :], w3[:, self._attached :], hidden.detach())
            output = torch.cat([output, rest], dim=1)
        return output[:, :, None]


def _initial(seeds: Sequence[int], layer: int, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
    """Weights and biases as nn.Linear draws them: (networks, outputs, inputs) and (…, 1)."""
    draws = [torch.rand(outputs, inputs + 1, generator=_generator(s, layer)) for s in seeds]
    values = (2 * torch.stack(draws) - 1) / math.sqrt(inputs)
    return values[..., :-1], values[..., -1:]


def _generator(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(seed_of("collapse", *key))
