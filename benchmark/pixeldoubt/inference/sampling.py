"""Ways to sample a network's weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Protocol

import torch
from torch import Tensor, nn

from pixeldoubt.common.console import say
from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.seeding import generators_of, seed_of, seeded, states_of
from pixeldoubt.errors import require
from pixeldoubt.inference.masks import sampling_mode
from pixeldoubt.inference.replay import Replay
from pixeldoubt.inference.tape import DRAWS, Recorder
from pixeldoubt.models import Network
from pixeldoubt.models.dropout import dropout_layers

_MEMORY_ON_A_GPU = 2000
"""In MB. A CPU gains nothing from a batch, which only outgrows its cache."""
_ROUNDING, _COARSE_ROUNDING = 1e-4, 1e-2
"""How far a replayed pass may be from a whole one: in float32 on a CPU, and otherwise."""


class WeightSampler(Protocol):
    @property
    def samples(self) -> int: ...

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """The head's output under each weight sample. The same seed gives the same samples."""


class Sampler(ABC):
    """The base of a plug-in. It is made from the network, T, and then its own settings."""

    def __init__(self, network: nn.Module, samples: int) -> None:
        self.network, self.samples = network, samples

    @abstractmethod
    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Yield the network's output `samples` times, and leave its weights as they were."""


class WeightDistribution(Sampler):
    """Draws some of the weights anew for each sample. The parts that precede them run once."""

    network: Network

    @abstractmethod
    def offsets(self) -> dict[nn.Parameter, Tensor]:
        """One draw, less its mean."""

    def mean(self, parameter: nn.Parameter) -> Tensor:
        return parameter

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Draws come in opposite pairs, so that a few already have the right mean."""
        offsets = self.offsets()
        rest = self.network.prepare(images, lambda part: offsets.keys() & set(part.parameters()))
        for index in range(self.samples):
            if index:
                offsets = (
                    {x: -offset for x, offset in offsets.items()} if index % 2 else self.offsets()
                )
            with ExitStack() as stack:
                for parameter, offset in offsets.items():
                    stack.callback(setattr, parameter, "data", parameter.data)
                    parameter.data = self.mean(parameter) + offset
                output = rest()
            yield output


class SeededSampler:
    """A `Sampler` by its name, which is run seeded, in evaluation mode, and without gradients."""

    def __init__(
        self, name: str, network: nn.Module, samples: int, shipped: Mapping[str, type] | None = None
    ) -> None:
        plugin = Plugin.named(name)
        self._name, self._network = plugin.name, network
        with seeded(torch.device("cpu"), "sampler"):
            self.sampler = plugin.build(plugin.find("sampler", Sampler, shipped), network, samples)
        self.samples: int = getattr(self.sampler, "samples", samples)

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        outputs = None
        for index in range(self.samples + 1):
            with (
                sampling_mode(self._network),
                seeded(images.device, seed, index),
                users_code(self._name),
            ):
                outputs = outputs or iter(self.sampler(images.clone(), seed))
                output = next(outputs, None)
            require(
                (output is None) == (index == self.samples),
                f"{self._name} must yield as many outputs as its `samples`: {self.samples}.",
            )
            if output is not None:
                yield output


class SinglePass:
    """The weights as they are, with any dropout off."""

    samples = 1

    def __init__(self, module: nn.Module) -> None:
        self.module, self._held = module, generators_of(module)

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        with sampling_mode(self.module), seeded(images.device, seed, 0, held=self._held):
            output = _output(self.module, images)
        yield output


class MCDropout:
    """Passes with dropout on and everything else, BatchNorm above all, in evaluation mode.

    The first sample of an image is a whole pass. The others repeat only the operations that depend
    on the dropout, and so do not call the module's own code or hooks. That is checked against a
    whole pass on the first image. A module that cannot be split runs whole, with a message.
    The module's modes and every random state are back as they were whenever a sample is yielded.

    Args:
        memory: The MB that a batch of samples may take; by default 2,000 on a GPU, and on a CPU
            0, for one at a time. It changes no random draw.
    """

    def __init__(self, module: nn.Module, samples: int = 50, memory: float | None = None) -> None:
        self.module, self.samples, self.memory = module, samples, memory
        self.obstacle: str | None = None
        """Why the module runs whole, once that has been found."""
        self._dropout, self._held = dropout_layers(module), generators_of(module)
        self._is_checked, self._can_batch = False, True
        require(samples >= 1, f"The number of samples must be at least 1, not {samples}.")
        check_memory(memory)
        require(
            bool(self._dropout),
            f"{type(module).__name__} has no dropout layer with a rate above 0, so every pass "
            "would be the same. Train it with nn.Dropout layers, or use SinglePass.",
        )

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        with sampling_mode(self.module), seeded(images.device, seed, "shared", held=self._held):
            one_pass = self._prepare(images)

        def whole(index: int) -> Tensor:
            with (
                sampling_mode(self.module, self._dropout),
                seeded(images.device, seed, index, held=self._held),
            ):
                return one_pass()

        done = 0
        if self.samples > 2 and not self.obstacle:  # two would not repay the recording
            for output in self._split(one_pass, whole, images.device, seed):
                yield output
                del output  # before the next is made
                done += 1
        yield from map(whole, range(done, self.samples))

    def _prepare(self, images: Tensor) -> Callable[[], Tensor]:
        if isinstance(self.module, Network):
            return self.module.prepare(images)
        return lambda: _output(self.module, images)

    def _split(
        self,
        one_pass: Callable[[], Tensor],
        whole: Callable[[int], Tensor],
        device: torch.device,
        seed: int,
    ) -> Iterator[Tensor]:
        """The samples from the first on, for as long as they can be had from a tape."""
        recorder = Recorder(device)
        with (
            sampling_mode(self.module, self._dropout, recorder.draw),
            seeded(device, seed, 0, held=self._held),
        ):
            before = states_of(self._held)
            with recorder:
                first = one_pass()
            if states_of(self._held) != before:
                recorder.obstacle = DRAWS
        tape = recorder.tape(first)
        yield first
        del first
        if not tape:
            return self._give_up(recorder.obstacle)
        memory = _MEMORY_ON_A_GPU * (device.type != "cpu") if self.memory is None else self.memory
        replay, done = Replay(tape, memory * 1e6), 1
        while done < self.samples:
            indices = range(done, self.samples)[: replay.batch if self._can_batch else 1]
            generators = [torch.Generator(device).manual_seed(seed_of(seed, i)) for i in indices]
            try:
                outputs = replay(generators)
            except RuntimeError:  # vmap lacks some operations, and a GPU may be out of memory
                if len(indices) == 1:
                    raise
                self._can_batch = False
                continue
            if done == 1 and not self._is_checked:
                expected = whole(1)
                if not _agree(outputs[0], expected):
                    return self._give_up("it keeps state, or computes something outside torch")
                self._is_checked = not _agree(whole(2), expected)  # or it has shown nothing yet
            done += len(indices)
            yield from outputs
            del outputs
        return None

    def _give_up(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        _say_once(f"The network runs whole for each sample, which is slower, because {obstacle}.")


_say_once = cache(say)


def check_memory(memory: float | None) -> None:
    require(memory is None or 0 <= memory < math.inf, f"--memory cannot be {memory} MB.")


def _output(module: nn.Module, images: Tensor) -> Tensor:
    output = module(images.clone())  # its first layer may work in place
    require(
        isinstance(output, Tensor),
        f"{type(module).__name__} returns a {type(output).__name__}. Wrap it in a module that "
        "returns the head's output alone, as one tensor.",
    )
    return output


def _agree(found: Tensor, expected: Tensor) -> bool:
    """In every channel, but for rounding."""
    is_fine = found.is_cpu and found.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
    gap, size = (
        torch.atleast_2d(to_widest_float(x).nan_to_num(0, 0, 0))
        .transpose(0, 1)
        .flatten(1)
        .norm(dim=1)
        for x in (found - expected, expected)
    )
    rounding = _ROUNDING if is_fine else _COARSE_ROUNDING
    return bool((gap <= rounding * (size + size.mean() / 10)).all())
