"""Floating-point precision: float32 that is not rounded, and float64 where a device has it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

WITHOUT_FLOAT64 = {"mps"}
"""The types of device that have no float64."""

_backends: Any = torch.backends
_FULL_PRECISION = (
    (_backends, "none"),
    (_backends.cudnn, "ieee"),
    (_backends.cudnn.conv, "ieee"),
    (_backends.cudnn.rnn, "ieee"),
    (_backends.cuda.matmul, "ieee"),
    (_backends.mkldnn.conv, "ieee"),
    (_backends.mkldnn.rnn, "ieee"),
    (_backends.mkldnn.matmul, "ieee"),
)
"""Each backend, with the `fp32_precision` under which it does not round.

A backend with no value of its own shows its parent's. The parents come first, so that the value
that is read, and later restored, is never an inherited one.
"""


def widest_float(device: torch.device) -> torch.dtype:
    """Return float64, or float32 for a device that has no float64."""
    return torch.float32 if device.type in WITHOUT_FLOAT64 else torch.float64


def to_widest_float(values: Tensor) -> Tensor:
    """Return the values in the widest floating-point type of their device."""
    return values.to(widest_float(values.device))


def to_device(values: Any, device: torch.device) -> Tensor:
    """Return a tensor or an array on a device. It becomes float32 if the device lacks float64."""
    tensor = torch.as_tensor(values)
    if tensor.dtype == torch.float64:
        tensor = tensor.to(widest_float(device))
    return tensor.to(device)


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep float32 operands from being rounded to TF32 or bfloat16. Autocast still applies.

    By default, cuDNN's convolutions keep 10 of float32's 23 bits on GPUs from Ampere on. The
    settings belong to the whole process, so a generator must not yield inside the block.
    """
    with ExitStack() as stack:
        # `allow_tf32` is the older flag, which torch's compiler and `cudnn.flags` still read.
        # Reading it raises while the newer settings disagree with it, so it is changed with them.
        # If they disagree already, it is left alone.
        with suppress(RuntimeError):
            if _backends.cudnn.allow_tf32:
                _set_until_exit(stack, _backends.cudnn, "allow_tf32", False)
        for backend, precision in _FULL_PRECISION:
            if backend.fp32_precision != precision:
                _set_until_exit(stack, backend, "fp32_precision", precision)
        yield


def _set_until_exit(stack: ExitStack, backend: object, name: str, value: object) -> None:
    """Set an attribute, and have the stack restore its present value."""
    stack.callback(setattr, backend, name, getattr(backend, name))
    setattr(backend, name, value)
