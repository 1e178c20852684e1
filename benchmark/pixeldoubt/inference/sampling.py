"""Ways to sample a network's weights."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Protocol

import torch
from torch import Tensor, nn

from pixeldoubt.console import say
from pixeldoubt.errors import require
from pixeldoubt.inference.masks import sampling
from pixeldoubt.inference.replay import Replay
from pixeldoubt.inference.tape import Recorder
from pixeldoubt.models import Network
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.seeding import seed_of, seeded

_MEMORY_ON_A_GPU = 2000
"""In MB. A CPU gains nothing from a batch, which only outgrows its cache."""
_TOLERANCE = 0.02
"""How far a replayed pass may be from a whole one, as a share of the distance between samples."""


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
        with sampling(self.module):
            output = self.module(images.clone())
        yield output


class MCDropout:
    """Passes with dropout on and everything else, BatchNorm above all, in evaluation mode.

    The first sample of an image is a whole pass. The others repeat only the operations that depend
    on the dropout, and so do not call the module's own code or hooks. That is checked against a
    whole pass on the first image. A module that cannot be split runs whole, with a message.
    The module's modes and torch's random state are back as they were whenever a sample is yielded.

    Args:
        memory: The MB that a batch of samples may take; by default 2,000 on a GPU, and on a CPU
            0, for one at a time. It changes no random draw.
    """

    def __init__(self, module: nn.Module, samples: int = 50, memory: float | None = None) -> None:
        self.module, self.samples, self.memory = module, samples, memory
        self.obstacle: str | None = None
        """Why the module runs whole, once that has been found."""
        self._dropout = dropout_layers(module)
        self._is_checked, self._can_batch = False, True
        require(samples >= 1, f"The number of samples must be at least 1, not {samples}.")
        require(memory is None or 0 <= memory < 1e9, f"--memory cannot be {memory} MB.")
        require(
            bool(self._dropout),
            f"{type(module).__name__} has no dropout layer with a rate above 0, so every pass "
            "would be the same. Train it with nn.Dropout layers, or use SinglePass.",
        )

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        with sampling(self.module):
            one_pass = self._prepare(images)

        def whole(index: int) -> Tensor:
            with sampling(self.module, self._dropout), seeded(images.device, seed, index):
                return one_pass()

        done = 0
        if self.samples > 2 and not self.obstacle:  # two would not repay the recording
            for output in self._split(one_pass, whole, images.device, seed):
                yield output
                done += 1
        yield from map(whole, range(done, self.samples))

    def _prepare(self, images: Tensor) -> Callable[[], Tensor]:
        if isinstance(self.module, Network):
            return self.module.prepare(images)
        return lambda: self.module(images.clone())  # its first layer may work in place

    def _split(
        self,
        one_pass: Callable[[], Tensor],
        whole: Callable[[int], Tensor],
        device: torch.device,
        seed: int,
    ) -> Iterator[Tensor]:
        """The samples from the first on, for as long as they can be had from a tape."""
        recorder = Recorder()
        with sampling(self.module, self._dropout, recorder.draw), seeded(device, seed, 0), recorder:
            first = one_pass()
        tape = recorder.tape(first)
        yield first.clone()
        if not tape:
            return self._give_up(recorder.obstacle)
        memory = _MEMORY_ON_A_GPU * (device.type != "cpu") if self.memory is None else self.memory
        replay, done = Replay(tape, memory * 1e6), 1
        while done < self.samples:
            indices = range(done, self.samples)[: replay.batch if self._can_batch else 1]
            generators = [torch.Generator(device).manual_seed(seed_of(seed, i)) for i in indices]
            try:
                with seeded(device, seed, "replay"):  # in case it draws more than masks
                    outputs = replay(generators)
            except RuntimeError:  # vmap lacks some operations, and a GPU may be out of memory
                if len(indices) == 1:
                    raise
                self._can_batch = False
                continue
            if not self._is_checked and not _agree(outputs[0], whole(done), first):
                return self._give_up("it has randomness or state besides its dropout layers' masks")
            self._is_checked, done = True, done + len(indices)
            yield from outputs
        return None

    def _give_up(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        _say_once(f"The network runs whole for each sample, which is slower, because {obstacle}.")


_say_once = cache(say)


def _agree(replayed: Tensor, whole: Tensor, other: Tensor) -> bool:
    gap, spread, size = (
        x.float().nan_to_num(0, 0, 0).norm() for x in (replayed - whole, other - whole, whole)
    )
    return bool(gap <= _TOLERANCE * spread + 1e-6 * size)
