"""Names for the content of a split, whatever files it came from."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.dataset import Sample

_DIGITS = 16


class Fingerprint(NamedTuple):
    targets: str
    """Of the decoded targets alone. Scores are comparable where this is equal."""
    content: str
    """Of the ids and the decoded images too. A run or a result is repeatable where this is."""
    images: frozenset[str]
    """One for each decoded image, by which to know it in another split."""


def fingerprint_of(frame_id: str, sample: Sample) -> Fingerprint:
    image, target = digest_of(sample.image), "+".join(sorted(map(digest_of, sample.targets)))
    return Fingerprint(target, f"{frame_id}/{image}/{target}", frozenset([image[:_DIGITS]]))


def combine_fingerprints(frames: Iterable[Fingerprint]) -> Fingerprint:
    """The fingerprint of a set of frames, in any order."""
    targets, contents, images = zip(*frames, strict=True)
    return Fingerprint(_of_all(targets), _of_all(contents), frozenset().union(*images))


def _of_all(parts: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(parts)).encode()).hexdigest()[:_DIGITS]


def digest_of(array: NDArray[Any]) -> str:
    header = f"{array.dtype.str}{array.shape}".encode()
    return hashlib.sha256(header + np.ascontiguousarray(array).tobytes()).hexdigest()
