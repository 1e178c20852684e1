"""Making float32 mean float32, and using float64 where there is any."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

WITHOUT_FLOAT64 = {"mps"}
_backends: Any = torch.backends
_SWITCHES = (
    (_backends, "none"),
    (_backends.cudnn, "ieee"),
    (_backends.cudnn.conv, "ieee"),
    (_backends.cudnn.rnn, "ieee"),
    (_backends.cuda.matmul, "ieee"),
    (_backends.mkldnn.conv, "ieee"),
    (_backends.mkldnn.rnn, "ieee"),
    (_backends.mkldnn.matmul, "ieee"),
)
"""A switch shows its parent's value unless it has its own. The parents come first, so that what is
read, and later put back, is never an inherited value."""


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type in WITHOUT_FLOAT64 else torch.float64


def to_widest_float(values: Tensor) -> Tensor:
    return values.to(widest_float(values.device))


def to_device(values: Any, device: torch.device) -> Tensor:
    """A tensor or an array on a device, in the nearest type that it has."""
    tensor = torch.as_tensor(values)
    return tensor.to(widest_float(device) if tensor.dtype == torch.float64 else tensor.dtype).to(
        device
    )


@contextmanager
def full_float32() -> Iterator[None]:
    """Round no float32 operand to TF32 or bfloat16 in the block. Autocast still applies.

    By default, cuDNN's convolutions keep 10 of float32's 23 bits on GPUs from Ampere on. The
    settings are the whole process's, so a generator must not yield inside the block.
    """
    with ExitStack() as stack:
        # torch refuses to read its older flag while the newer ones disagree with it, yet its
        # compiler and `cudnn.flags` still read it. So it follows, unless it is unreadable already.
        with suppress(RuntimeError):
            if _backends.cudnn.allow_tf32:
                _change(stack, _backends.cudnn, "allow_tf32", False)
        for switch, value in _SWITCHES:
            if switch.fp32_precision != value:
                _change(stack, switch, "fp32_precision", value)
        yield


def _change(stack: ExitStack, switch: object, name: str, value: object) -> None:
    stack.callback(setattr, switch, name, getattr(switch, name))
    setattr(switch, name, value)
