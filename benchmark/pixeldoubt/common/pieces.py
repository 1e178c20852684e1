"""Several passes over a large tensor are faster a piece at a time, while it is in the cache."""

import math
from collections.abc import Iterator

from torch import Tensor

_ON_A_CPU, _ON_A_GPU = 2**18, 2**25  # which gains more from few kernels than from its cache


def piece_size(tensor: Tensor) -> int:
    """In values."""
    return _ON_A_CPU if tensor.is_cpu else _ON_A_GPU


def pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Views of tensors of one shape, (B, C, ...), a few channels at a time."""
    count = max(math.ceil(tensors[0].numel() / piece_size(tensors[0])), 1)
    return zip(*(tensor.chunk(count, dim=1) for tensor in tensors), strict=True)
