"""Samplers, which give a network's output under several draws of its weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from pixeldoubt.common.console import say
from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.seeding import generators_of, seed_of, seeded, states_of
from pixeldoubt.errors import require
from pixeldoubt.inference.masks import sampling_mode
from pixeldoubt.inference.replay import Replay
from pixeldoubt.inference.tape import DRAWS_BESIDES_MASKS, Recorder
from pixeldoubt.models import Network
from pixeldoubt.models.dropout import dropout_layers

_MEGABYTES_ON_A_GPU = 2000
"""The default memory for a batch of samples. On a CPU, a batch would only outgrow the cache."""
_BYTES_PER_MEGABYTE = 1e6
_FEWEST_TO_RECORD = 3
"""Fewer samples would not repay the recording of a tape."""
_FINE_TOLERANCE = 1e-4
"""The relative difference that rounding may make to a replayed pass in float32 on a CPU."""
_COARSE_TOLERANCE = 1e-2
"""The relative difference that it may make on a GPU, or in half precision."""

_say_once = cache(say)


class WeightSampler(Protocol):
    """What a `Predictor` needs of a sampler. It sees to its own seeding and evaluation mode."""

    @property
    def samples(self) -> int:
        """The number of outputs for each image."""

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Yield the network's output under each weight sample. A seed always gives the same."""


class Sampler(ABC):
    """The base class of a plug-in sampler, which `SeededSampler` makes into a `WeightSampler`.

    A subclass takes the network and the number of samples, and then any settings of its own.
    """

    def __init__(self, network: nn.Module, samples: int) -> None:
        self.network = network
        self.samples = samples

    @abstractmethod
    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Yield the network's output `samples` times, and leave its weights as they were."""


class SeededSampler:
    """A plug-in `Sampler` that is run seeded, in evaluation mode, and without gradients.

    Args:
        name: A key of `shipped`, or `module:Class`. Settings may follow it in brackets.
        shipped: The built-in samplers, by their names.
    """

    def __init__(
        self, name: str, network: nn.Module, samples: int, shipped: Mapping[str, type] | None = None
    ) -> None:
        plugin = Plugin.named(name)
        self._name = plugin.name
        self._network = network
        with seeded(torch.device("cpu"), "sampler"):
            sampler_class = plugin.find("sampler", Sampler, shipped)
            self.sampler = plugin.build(sampler_class, network, samples)
        self.samples: int = getattr(self.sampler, "samples", samples)

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Yield the plug-in's outputs. The modes and random states are restored at each yield."""
        wrong_count = f"{self._name} must yield as many outputs as its `samples`: {self.samples}."
        outputs = None
        # The last round checks that the plug-in has no output left.
        for index in range(self.samples + 1):
            with (
                sampling_mode(self._network),
                seeded(images.device, seed, index),
                users_code(self._name),
            ):
                if outputs is None:
                    outputs = iter(self.sampler(images.clone(), seed))
                output = next(outputs, None)
            if output is None:
                require(index == self.samples, wrong_count)
            else:
                require(index < self.samples, wrong_count)
                yield output


class SinglePass:
    """One pass with the weights as they are, and any dropout off."""

    samples = 1

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._generators = generators_of(module)

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        """Yield the module's one output."""
        with sampling_mode(self.module), seeded(images.device, seed, 0, held=self._generators):
            output = _output_of(self.module, images)
        yield output


class WithoutDropout(Sampler):
    """The sampler `single_pass`: one pass with dropout off, however many samples are asked for.

    It is the usual way to run a network that was trained with dropout, and so the baseline for
    Monte Carlo dropout on the same weights.
    """

    def __init__(self, network: nn.Module, samples: int) -> None:
        super().__init__(network, samples=1)

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Yield the network's one output."""
        yield self.network(images)


class _Passes(NamedTuple):
    """What all the dropout passes over one image have in common."""

    forward: Callable[[], Tensor]
    """Runs the module on the image, from its first part that has dropout."""
    device: torch.device
    seed: int


class MCDropout:
    """Monte Carlo dropout: passes with dropout on, and all else in evaluation mode, even BatchNorm.

    The first sample of an image is a whole pass, which is recorded on a tape. The others replay
    only the operations that depend on the dropout, and so do not call the module's own code or
    hooks. The replay is checked against a whole pass on the first image. A module that cannot be
    replayed runs whole for every sample, with a message.

    Args:
        memory: The MB that a batch of samples may take. The default is 2,000 on a GPU. On a CPU
            it is 0, for one sample at a time. It changes no random draw.
    """

    def __init__(self, module: nn.Module, samples: int = 50, memory: float | None = None) -> None:
        require(samples >= 1, f"The number of samples must be at least 1, not {samples}.")
        check_memory(memory)
        self.module = module
        self.samples = samples
        self.memory = memory
        self.obstacle: str | None = None
        """Why the module cannot be replayed, once that has been found."""
        self._dropout = dropout_layers(module)
        self._generators = generators_of(module)
        self._is_replay_verified = False
        self._can_batch = True
        require(
            bool(self._dropout),
            f"{type(module).__name__} has no dropout layer with a rate above 0, so every pass "
            "would be the same. Train it with nn.Dropout layers, or use SinglePass.",
        )

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        """Yield each sample's output. The modes and random states are restored at each yield."""
        passes = self._prepare(images, seed)
        done = 0
        if self.samples >= _FEWEST_TO_RECORD and self.obstacle is None:
            for output in self._record_and_replay(passes):
                yield output
                del output  # before the next is made
                done += 1
        for index in range(done, self.samples):
            yield self._whole_pass(passes, index)

    def _prepare(self, images: Tensor, seed: int) -> _Passes:
        """Run what precedes the first dropout, if the module's parts are known."""
        device = images.device
        if not isinstance(self.module, Network):
            return _Passes(lambda: _output_of(self.module, images), device, seed)
        with sampling_mode(self.module), seeded(device, seed, "shared", held=self._generators):
            return _Passes(self.module.prepare(images), device, seed)

    def _whole_pass(self, passes: _Passes, index: int) -> Tensor:
        """Return the sample with this index, computed by the module's own code."""
        with (
            sampling_mode(self.module, self._dropout),
            seeded(passes.device, passes.seed, index, held=self._generators),
        ):
            return passes.forward()

    def _record_and_replay(self, passes: _Passes) -> Iterator[Tensor]:
        """Yield the samples from the first on. Stop early if the module cannot be replayed."""
        recorder = Recorder(passes.device)
        first = self._recorded_pass(passes, recorder)
        tape = recorder.tape(first)
        yield first
        del first  # before the next is made
        if tape is None:
            self._stop_replaying(recorder.obstacle)
            return

        replay = Replay(tape, self._batch_bytes(passes.device))
        done = 1
        while done < self.samples:
            outputs = self._replay_batch(replay, passes, start=done)
            if done == 1 and not self._verify_replay(passes, outputs[0]):
                self._stop_replaying("it keeps state, or computes something outside torch")
                return
            done += len(outputs)
            yield from outputs
            del outputs  # before the next are made

    def _recorded_pass(self, passes: _Passes, recorder: Recorder) -> Tensor:
        """Return the first sample, computed under the recorder."""
        with (
            sampling_mode(self.module, self._dropout, recorder.draw),
            seeded(passes.device, passes.seed, 0, held=self._generators),
        ):
            # The recorder sees only torch's operations, and not what Python or NumPy draws.
            states_before = states_of(self._generators)
            with recorder:
                output = passes.forward()
            if states_of(self._generators) != states_before:
                recorder.obstacle = DRAWS_BESIDES_MASKS
        return output

    def _replay_batch(self, replay: Replay, passes: _Passes, start: int) -> Sequence[Tensor]:
        """Return as many samples as can be replayed at once, from the index `start` on."""

        def generator_for(index: int) -> torch.Generator:
            return torch.Generator(passes.device).manual_seed(seed_of(passes.seed, index))

        indices = range(start, min(start + replay.batch_size, self.samples))
        if self._can_batch and len(indices) > 1:
            try:
                return replay([generator_for(index) for index in indices])
            except RuntimeError:  # vmap lacks some operations, and a GPU may be out of memory
                self._can_batch = False
        return replay([generator_for(start)])

    def _verify_replay(self, passes: _Passes, replayed: Tensor) -> bool:
        """Whether the replay of sample 1 equals its whole pass, here or on an earlier image."""
        if self._is_replay_verified:
            return True
        expected = self._whole_pass(passes, 1)
        if not _agree(replayed, expected):
            return False
        # If all samples are alike, as on a blank image, the agreement has shown nothing yet.
        self._is_replay_verified = not _agree(self._whole_pass(passes, 2), expected)
        return True

    def _batch_bytes(self, device: torch.device) -> float:
        """Return the memory that a batch of samples may take on this device."""
        megabytes = self.memory
        if megabytes is None:
            megabytes = 0 if device.type == "cpu" else _MEGABYTES_ON_A_GPU
        return megabytes * _BYTES_PER_MEGABYTE

    def _stop_replaying(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        _say_once(f"The network runs whole for each sample, which is slower, because {obstacle}.")


def check_memory(memory: float | None) -> None:
    """Refuse a memory budget, in MB, that is negative or not finite."""
    require(
        memory is None or 0 <= memory < math.inf,
        f"--memory cannot be {memory} MB. Give a finite number that is at least 0.",
    )


def _output_of(module: nn.Module, images: Tensor) -> Tensor:
    """Return the output of a user's module, which must be one tensor."""
    output = module(images.clone())  # its first layer may work in place
    require(
        isinstance(output, Tensor),
        f"{type(module).__name__} returns a {type(output).__name__}. Wrap it in a module that "
        "returns the head's output alone, as one tensor.",
    )
    return output


def _agree(actual: Tensor, expected: Tensor) -> bool:
    """Whether two outputs differ by no more than rounding, in every channel."""
    is_full_precision = (
        actual.is_cpu
        and actual.itemsize >= torch.float32.itemsize
        and not torch.is_autocast_enabled("cpu")
    )
    tolerance = _FINE_TOLERANCE if is_full_precision else _COARSE_TOLERANCE
    errors = _channel_norms(actual - expected)
    norms = _channel_norms(expected)
    # A channel that is nearly 0 is allowed a little of the others' rounding.
    return bool((errors <= tolerance * (norms + norms.mean() / 10)).all())


def _channel_norms(values: Tensor) -> Tensor:
    """Return the (C,) norms of the finite values in a tensor of shape (B, C, ...)."""
    finite = to_widest_float(values).nan_to_num(nan=0, posinf=0, neginf=0)
    return torch.atleast_2d(finite).transpose(0, 1).flatten(1).norm(dim=1)
