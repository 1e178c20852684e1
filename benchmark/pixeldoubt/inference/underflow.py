"""Keeping the small probabilities of very sure logits, by which their pixels are ranked."""

import torch
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float, widest_float

RULED_OUT = -1e30
"""The logit that stands for −infinity, which cannot be interpolated."""
_GREATEST_SPREAD = 80
"""The least normal float32 is e⁻⁸⁷."""


def widened_if_sure(logits: Tensor) -> Tensor:
    """Return the logits in float64 if their softmax may underflow in float32, or else as they are.

    An entropy that underflows is 0 at every sure pixel, and all of those pixels would tie.
    """
    if logits.dtype == torch.float64 or widest_float(logits.device) != torch.float64:
        return logits
    # A class that is ruled out has a probability of 0 in any type.
    greatest = logits.amax()
    least = logits.amin()
    if least <= RULED_OUT:
        least = logits.where(logits > RULED_OUT, greatest).amin()
    return to_widest_float(logits) if greatest - least > _GREATEST_SPREAD else logits
