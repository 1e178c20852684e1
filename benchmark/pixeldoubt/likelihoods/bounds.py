"""A clamp that a parameter can come back from."""

from typing import Any

import torch
from torch import Tensor


class _Bounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, low: float, high: float) -> Tensor:
        ctx.save_for_backward(values <= low, values >= high)
        return values.clamp(low, high)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        at_low, at_high = ctx.saved_tensors
        outward = (at_low & (gradient > 0)) | (at_high & (gradient < 0))
        return gradient.masked_fill(outward, 0), None, None


def bounded(values: Tensor, low: float, high: float) -> Tensor:
    """Clamp, but pass any gradient under which descent would move a value back inside.

    A plain clamp has no gradient outside its range, so a head that strays there stays there.
    """
    if not values.requires_grad:
        return values.clamp(low, high)
    return _Bounded.apply(values, low, high)
