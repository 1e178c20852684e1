"""Hashes of a split's decoded content, which do not depend on the format of its files."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.dataset import Sample

_HEX_DIGITS = 16


class Fingerprint(NamedTuple):
    """The hashes of one frame, or of a set of frames."""

    targets: str
    """A hash of the targets alone. Scores are comparable where this is equal."""
    content: str
    """A hash of the ids, images and targets. A run or a result repeats where this is equal."""
    images: frozenset[str]
    """A hash for each image, by which to recognise the image in another split."""


def fingerprint_of(frame_id: str, sample: Sample) -> Fingerprint:
    """Return the fingerprint of one frame. The order of its raters does not matter."""
    image_digest = digest_of(sample.image)
    target_digests = "+".join(sorted(digest_of(target) for target in sample.targets))
    return Fingerprint(
        targets=target_digests,
        content=f"{frame_id}/{image_digest}/{target_digests}",
        images=frozenset([image_digest[:_HEX_DIGITS]]),
    )


def image_hash_of(image: NDArray[Any]) -> str:
    """Return the hash that a photo has among the `images` of a fingerprint."""
    return digest_of(image)[:_HEX_DIGITS]


def combine_fingerprints(fingerprints: Iterable[Fingerprint]) -> Fingerprint:
    """Return the fingerprint of a set of frames. Their order does not matter."""
    targets, contents, images = zip(*fingerprints, strict=True)
    return Fingerprint(
        targets=_unordered_hash(targets),
        content=_unordered_hash(contents),
        images=frozenset().union(*images),
    )


def digest_of(array: NDArray[Any]) -> str:
    """Return the SHA-256 of an array's type, shape and values, in hexadecimal."""
    header = f"{array.dtype.str}{array.shape}".encode()
    return hashlib.sha256(header + np.ascontiguousarray(array).tobytes()).hexdigest()


def _unordered_hash(parts: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(parts)).encode()).hexdigest()[:_HEX_DIGITS]
