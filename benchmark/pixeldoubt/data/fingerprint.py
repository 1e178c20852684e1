"""A name for the content of a split, whatever files it came from."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def target_digest(target: NDArray[Any]) -> str:
    """A hash of one decoded target."""
    header = f"{target.dtype.str}{target.shape}".encode()
    return hashlib.sha256(header + np.ascontiguousarray(target).tobytes()).hexdigest()


def fingerprint(digests: Iterable[str]) -> str:
    """A hash of a set of targets. Their names and order do not enter it."""
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:16]
