"""A rank's place in its job, and the collective operations of all ranks."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pixeldoubt.errors import require

T = TypeVar("T")
Device = Literal["auto", "cpu", "cuda", "mps"]

_RESULTS_PER_EXCHANGE = 32
"""The most results that a rank sends at once. A whole exchange is in memory at the same time."""


def local_rank() -> int:
    """Return this process's index among the ranks on its machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


def choose_device(name: Device = "auto") -> torch.device:
    """Return the CPU, or this rank's GPU. `auto` takes a CUDA GPU if there is one."""
    if name == "mps":
        require(torch.backends.mps.is_available(), "torch finds no Apple GPU. Pass --device cpu.")
        require(os.environ.get("WORLD_SIZE", "1") == "1", "An Apple GPU takes one process only.")
        return torch.device("mps")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")

    gpu_index = local_rank()
    gpu_count = torch.cuda.device_count()
    require(
        gpu_index < gpu_count,
        f"This job needs {gpu_index + 1} GPU(s) on this machine, and torch finds {gpu_count}. "
        "Start fewer processes, or pass --device cpu.",
    )
    return torch.device("cuda", gpu_index)


@dataclass(frozen=True)
class World:
    """The ranks of a job, as one of them sees them. By default, the job is this process alone.

    Every method but `share` is collective: all ranks must call it, in the same order.
    """

    device: torch.device = field(default_factory=choose_device)
    rank: int = 0
    size: int = 1
    """The number of ranks."""
    is_first_on_node: bool = True
    """Whether this is the first rank on its machine."""

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which writes the job's files."""
        return self.rank == 0

    def barrier(self) -> None:
        """Wait until every rank has come this far."""
        if self.size > 1:
            dist.barrier()

    def sum(self, value: Tensor) -> Tensor:
        """Return the sum of every rank's tensor, as a new tensor on this rank's device."""
        total = value.detach().to(self.device, copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total

    def greatest(self, value: int) -> int:
        """Return the largest of the ranks' values. Of booleans, that is whether any is true."""
        if self.size == 1:
            return value
        maximum = torch.tensor(value, device=self.device)
        dist.all_reduce(maximum, dist.ReduceOp.MAX)
        return int(maximum)

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each tensor, in place, with its values on rank 0."""
        if self.size == 1:
            return
        for tensor in tensors:
            contiguous = tensor.detach().contiguous()
            dist.broadcast(contiguous, src=0)
            tensor.detach().copy_(contiguous)

    def share(self, items: list[T]) -> list[T]:
        """Return this rank's part of a list. No item is repeated to even out the parts."""
        return items[self.rank :: self.size]

    def gather(self, results: list[T]) -> list[T]:
        """Return the results for each rank's `share` of a list, back in that list's order."""
        if self.size == 1:
            return list(results)
        gathered: list[T] = []
        start = 0
        while True:
            exchanged = self._exchange(results[start : start + _RESULTS_PER_EXCHANGE])
            gathered += exchanged
            # Every rank sees the same count, so all ranks leave the loop together.
            is_last_exchange = len(exchanged) < _RESULTS_PER_EXCHANGE * self.size
            if is_last_exchange:
                return gathered
            start += _RESULTS_PER_EXCHANGE

    def _exchange(self, results: list[T]) -> list[T]:
        """Return the results of all ranks, taking one from each rank in turn."""
        by_rank: list[list[T]] = [[] for _ in range(self.size)]
        dist.all_gather_object(by_rank, results)
        count = sum(len(part) for part in by_rank)
        return [by_rank[index % self.size][index // self.size] for index in range(count)]
