"""Cutting a large tensor into pieces that fit in the processor's cache.

Several passes over one piece after another are faster than several passes over the whole tensor.
"""

import math
from collections.abc import Iterator

from torch import Tensor

_VALUES_ON_A_CPU = 2**18
_VALUES_ON_A_GPU = 2**25
"""A GPU gains more from launching few kernels than from its cache."""


def piece_size(tensor: Tensor) -> int:
    """Return the number of values to work on at once, on this tensor's device."""
    return _VALUES_ON_A_CPU if tensor.is_cpu else _VALUES_ON_A_GPU


def pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield matching views of tensors of one shape, (B, C, ...), a few channels at a time."""
    first = tensors[0]
    piece_count = max(math.ceil(first.numel() / piece_size(first)), 1)
    chunks = [tensor.chunk(piece_count, dim=1) for tensor in tensors]
    return zip(*chunks, strict=True)
