"""The regression problem: y = sin(4x) + x/2 on −1 … 1, with noise that differs in each third."""

from enum import IntEnum

import torch
from torch import Tensor

from pixeldoubt.common.seeding import seed_of


class Third(IntEnum):
    """The thirds of −1 … 1, from left to right."""

    QUIET = 0
    MIDDLE = 1
    NOISY = 2


_NOISE = 0.005, 0.1, 0.6
"""The true σ in each third."""


def true_mean(x: Tensor) -> Tensor:
    """Return the function to be learnt, without noise."""
    return torch.sin(4 * x) + 0.5 * x


def true_sigma(x: Tensor) -> Tensor:
    """Return the standard deviation of the noise at each x."""
    thirds = torch.bucketize(x, torch.tensor([-1 / 3, 1 / 3]))
    return torch.tensor(_NOISE)[thirds]


def noisy_targets(x: Tensor, key: int | str) -> Tensor:
    """Return the function with Gaussian noise added. The key decides the draw."""
    noise = torch.randn(x.shape, generator=generator_for("noise", key))
    return true_mean(x) + true_sigma(x) * noise


def grid(points_per_third: int) -> Tensor:
    """Return evenly spaced values of x: the centres of equal cells that cover −1 … 1."""
    points = len(Third) * points_per_third
    return (torch.arange(points) + 0.5) * (2 / points) - 1


def training_data(seed: int, steps: int, batch_size: int) -> tuple[Tensor, Tensor]:
    """Return x and y, each (steps, batch_size). Every step has fresh points."""
    x = 2 * torch.rand(steps, batch_size, generator=generator_for("inputs", seed)) - 1
    return x, noisy_targets(x, seed)


def generator_for(*key: int | str) -> torch.Generator:
    """Return a random generator whose draws depend on the key alone."""
    return torch.Generator().manual_seed(seed_of("collapse", *key))
