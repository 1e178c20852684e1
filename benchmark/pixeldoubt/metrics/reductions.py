"""From an image's pixels to a few numbers, on their device and without waiting for it.

No shape here depends on a value, and nothing is read into Python. What must be decided or checked
is put off with `later`, until `on_host` fetches all of an image's sums.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.precision import widest_float
from pixeldoubt.errors import require

_BITS = 62
"""Of a sum in fixed point."""


class Later(NamedTuple):
    finish: Callable[..., Any]
    parts: tuple[Any, ...]


def later(finish: Callable[..., Any], *parts: Any) -> Later:
    """A function that the host will call, with NumPy arrays in place of these tensors."""
    return Later(finish, parts)


def check(holds: Tensor, message: str) -> Later:
    return later(lambda found: require(bool(found), message), holds)


def on_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.cpu().numpy()
    if isinstance(value, Later):
        return value.finish(*map(on_host, value.parts))
    if isinstance(value, Mapping):
        return {name: on_host(each) for name, each in value.items()}
    return list(map(on_host, value)) if isinstance(value, list) else value


@dataclass
class Addends:
    """Values whose sums do not drift: in float64, or without it, in whole multiples of a unit."""

    values: Tensor
    unit: Tensor | float = 1

    @classmethod
    def of(cls, values: Tensor, counted: Tensor | None = None) -> Self:
        """Those that are not counted become 0, whatever they were."""
        if not values.is_floating_point():
            return cls(values if counted is None else values * counted)
        values = values if counted is None else values.where(counted, 0)
        if widest_float(values.device) == torch.float64:
            return cls(values)
        room = 2.0 ** (values.numel().bit_length() - _BITS)
        unit = (values.abs().amax().log2().ceil().exp2() * room).clamp(min=2.0**-126)
        return cls((values / unit).round().long(), unit)

    @property
    def wide_type(self) -> torch.dtype:
        return torch.float64 if self.values.is_floating_point() else torch.int64

    def scaled(self, sums: Tensor) -> Later:
        """Any sums of the `values`, as the numbers that they stand for."""
        return later(lambda x, unit: x * np.asarray(unit).item(), sums, self.unit)

    def total(self) -> Later:
        return self.scaled(self.values.sum(dtype=self.wide_type))

    def by(self, bins: Tensor, count: int) -> Tensor:
        """The sum of the `values` in each bin. `bincount` would wait to learn its length."""
        wide = self.values.to(self.wide_type)
        return wide.new_zeros(count).scatter_add_(0, bins, wide)


def total_of(values: Tensor, counted: Tensor | None = None) -> Later:
    return Addends.of(values, counted).total()


def counts_of(bins: Tensor, count: int) -> Tensor:
    return Addends(bins.new_ones(()).expand(len(bins))).by(bins, count)


def bin_index(values: Tensor, bins: int) -> Tensor:
    """Which of `bins` equal bins (low, high] of [0, 1] each value is in, as int32.

    0 is in the first. A factor just under `bins` brings an edge down into the bin below it. In
    float64 it moves no other float32; without that type, it moves the next few too.
    """
    wide = values.to(widest_float(values.device), copy=True)
    return wide.mul_(bins * (1 - 4 * torch.finfo(wide.dtype).eps)).int().clamp_(0, bins - 1)


def is_within(values: Tensor, least: float, greatest: float = math.inf) -> Tensor:
    """Whether all are. NaN is not."""
    return (values.amin() >= least) & (values.amax() <= greatest)
