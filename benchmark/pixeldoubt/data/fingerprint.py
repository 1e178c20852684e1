"""Names for the content of a split, whatever files it came from."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.sample import Sample


class Fingerprint(NamedTuple):
    targets: str
    """Of the decoded targets alone. Scores are comparable where this is equal."""
    content: str
    """Of the ids and the decoded images too. A run or a result is repeatable where this is."""


def fingerprint_of(frame_id: str, sample: Sample) -> Fingerprint:
    target = digest_of(sample.target)
    return Fingerprint(target, f"{frame_id}/{digest_of(sample.image)}/{target}")


def combined(frames: Iterable[Fingerprint]) -> Fingerprint:
    """The fingerprint of a set of frames, in any order."""
    targets, content = (
        hashlib.sha256("".join(sorted(parts)).encode()).hexdigest()[:16]
        for parts in zip(*frames, strict=True)
    )
    return Fingerprint(targets, content)


def digest_of(array: NDArray[Any]) -> str:
    header = f"{array.dtype.str}{array.shape}".encode()
    return hashlib.sha256(header + np.ascontiguousarray(array).tobytes()).hexdigest()
