"""Keyed randomness.

No random stream outlives the thing that it is for. Each is seeded from a key such as
(seed, epoch, sample), so worker count, rank count and interruptions change no draw.
"""

import hashlib
import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

_GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_GLOBAL_GENERATORS = (random, np.random)
"""These modules act as a `random.Random` and as a `np.random.RandomState`."""
_NUMPY_SEED_LIMIT = 2**32


def seed_of(*key: int | str) -> int:
    """Return a 63-bit seed that is the same for the same key in every process."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def hash_of(*key: int | str) -> str:
    """Return a hash of the key, as 32 hexadecimal digits."""
    return hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()


@contextmanager
def seeded(device: torch.device, *key: int | str, held: Sequence[Any] = ()) -> Iterator[None]:
    """Seed torch's, Python's and NumPy's generators from `key`, and restore them after the block.

    Args:
        held: Further generators to seed, from `generators_of`.
    """
    seed = seed_of(*key)
    with ExitStack() as stack:
        for default in torch_generators(device):
            stack.callback(default.set_state, default.get_state())
            default.manual_seed(seed)
        for index, generator in enumerate((*_GLOBAL_GENERATORS, *held)):
            stack.callback(_set_state, generator, _get_state(generator))
            _set_seed(generator, seed_of(seed, index) % _NUMPY_SEED_LIMIT)
        yield


def torch_generators(device: torch.device) -> list[torch.Generator]:
    """Return the generators that torch draws from by default, on the host and on this device."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        current_index = torch.cuda.current_device()  # This call also creates the generators.
        index = current_index if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    elif device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    return generators


def generators_of(module: nn.Module) -> list[Any]:
    """Return the random generators that a module and its parts hold as attributes, each once."""
    by_identity = {}
    for part in module.modules():
        for attribute in vars(part).values():
            if type(attribute) in _GENERATOR_TYPES:
                by_identity[id(attribute)] = attribute
    return list(by_identity.values())


def states_of(held: Sequence[Any]) -> bytes:
    """Return bytes that change when Python's, NumPy's or one of these generators is drawn from."""
    return pickle.dumps([_get_state(generator) for generator in (*_GLOBAL_GENERATORS, *held)])


def _get_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy()  # Equal tensors do not pickle to equal bytes.
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.from_numpy(state))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _set_seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):  # It has no `seed` method.
        freshly_seeded = type(generator.bit_generator)(seed)
        generator.bit_generator.state = freshly_seeded.state
    else:
        generator.seed(seed)
