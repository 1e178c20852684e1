"""A clamp that lets gradient descent bring a value back into its range."""

from typing import Any

import torch
from torch import Tensor


def bounded(values: Tensor, low: float, high: float) -> Tensor:
    """Clamp the values, but pass any gradient under which descent moves a value back inside.

    A plain clamp has no gradient outside its range, so a head that strays there stays there.
    """
    if not values.requires_grad:
        return values.clamp(low, high)
    return _Bounded.apply(values, low, high)


class _Bounded(torch.autograd.Function):
    """A clamp whose backward pass blocks only the gradients that point further out of range."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, low: float, high: float) -> Tensor:
        ctx.save_for_backward(values <= low, values >= high)
        return values.clamp(low, high)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        at_low, at_high = ctx.saved_tensors
        # Descent moves a value against its gradient.
        moves_outward = (at_low & (gradient > 0)) | (at_high & (gradient < 0))
        return gradient.masked_fill(moves_outward, 0), None, None
