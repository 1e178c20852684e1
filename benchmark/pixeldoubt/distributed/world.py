"""A rank's place in its job, and what the ranks do together."""

import itertools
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
_AT_ONCE = 32
"""Results of each rank in one exchange, all of which are in memory meanwhile."""


def choose_device(name: Device = "auto") -> torch.device:
    """The CPU, or this rank's GPU. `auto` takes a CUDA GPU if there is one."""
    if name == "mps":
        require(torch.backends.mps.is_available(), "torch finds no Apple GPU. Pass --device cpu.")
        require(os.environ.get("WORLD_SIZE", "1") == "1", "An Apple GPU takes one process only.")
        return torch.device("mps")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    require(
        index < count,
        f"This job needs {index + 1} GPU(s) on this machine, and torch finds {count}. "
        "Start fewer processes, or pass --device cpu.",
    )
    return torch.device("cuda", index)


@dataclass(frozen=True)
class World:
    """Every method but `share` is collective: all ranks must call it, in the same order."""

    device: torch.device = field(default_factory=choose_device)
    rank: int = 0
    size: int = 1
    is_first_on_node: bool = True

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()

    def sum(self, value: Tensor) -> Tensor:
        total = value.detach().to(self.device, copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total

    def greatest(self, value: int) -> int:
        if self.size == 1:
            return value
        found = torch.tensor(value, device=self.device)
        dist.all_reduce(found, dist.ReduceOp.MAX)
        return int(found)

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dense = tensor.detach().contiguous()
                dist.broadcast(dense, src=0)
                tensor.detach().copy_(dense)

    def share(self, items: list[T]) -> list[T]:
        """This rank's part of a list, with nothing repeated to even out the parts."""
        return items[self.rank :: self.size]

    def gather(self, results: list[T]) -> list[T]:
        """The results for each rank's `share` of a list, back in that list's order."""
        if self.size == 1:
            return list(results)
        found: list[T] = []
        for start in itertools.count(0, _AT_ONCE):
            parts = [results] * self.size
            dist.all_gather_object(parts, results[start : start + _AT_ONCE])
            count = sum(map(len, parts))
            found += [parts[index % self.size][index // self.size] for index in range(count)]
            if count < _AT_ONCE * self.size:
                break
        return found
