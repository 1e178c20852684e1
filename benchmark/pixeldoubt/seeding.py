"""Keyed randomness.

No random stream outlives the thing that it is for. Each is seeded from a key such as
(seed, epoch, sample), so worker count, rank count and interruptions change no draw.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_of(*key: int | str) -> int:
    """A 63-bit seed that is the same for the same key in every process."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def name_of(*key: int | str) -> str:
    """32 hexadecimal digits that stand for the key."""
    return hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()


@contextmanager
def seeded(device: torch.device, *key: int | str) -> Iterator[None]:
    """Seed torch's generators from `key` inside the block, and restore them after it."""
    gpus = [device] if device.type == "cuda" else []
    seed = seed_of(*key)
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
