"""Ways to sample a network's weights."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor, nn

from pixeldoubt.errors import require
from pixeldoubt.models import Network
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.seeding import seeded


class WeightSampler(Protocol):
    @property
    def samples(self) -> int: ...

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """The head's output under each weight sample. The same seed gives the same samples."""


class SinglePass:
    """The weights as they are, with any dropout off."""

    samples = 1

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        with _evaluating(self.module):
            output = self.module(images.clone())
        yield output


class MCDropout:
    """Passes with dropout on and everything else, BatchNorm above all, in evaluation mode.

    A pixeldoubt `Network` runs the parts before its dropout once; any other module runs whole.
    The module's modes and torch's random state are back as they were whenever a sample is yielded.
    """

    def __init__(self, module: nn.Module, samples: int = 50) -> None:
        self.module, self.samples = module, samples
        self._dropout = dropout_layers(module)
        require(samples >= 1, f"The number of samples must be at least 1, not {samples}.")
        require(
            bool(self._dropout),
            f"{type(module).__name__} has no dropout layer with a rate above 0, so every pass "
            "would be the same. Train it with nn.Dropout layers, or use SinglePass.",
        )

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        with _evaluating(self.module):
            one_pass = self._prepare(images)
        for index in range(self.samples):
            with _evaluating(self.module, self._dropout), seeded(images.device, seed, index):
                output = one_pass()
            yield output

    def _prepare(self, images: Tensor) -> Callable[[], Tensor]:
        if isinstance(self.module, Network):
            return self.module.prepare(images)
        return lambda: self.module(images.clone())  # its first layer may work in place


@contextmanager
def _evaluating(module: nn.Module, active: Iterable[nn.Module] = ()) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    wanted = set(active)
    changed = [(layer, mode) for layer, mode in modes if mode != (layer in wanted)]
    try:
        for layer, mode in changed:
            layer.training = not mode
        with torch.no_grad():
            yield
    finally:
        for layer, mode in changed:
            layer.training = mode
