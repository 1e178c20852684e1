"""Keyed randomness.

No random stream outlives the thing that it is for. Each is seeded from a key such as
(seed, epoch, sample), so worker count, rank count and interruptions change no draw.
"""

import hashlib
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn


class _Kind(NamedTuple):
    state: Callable[[Any], Any]
    restore: Callable[[Any, Any], object]
    seed: Callable[[Any, int], object] = lambda x, seed: x.seed(seed)


_KINDS: dict[type, _Kind] = {
    random.Random: _Kind(lambda x: x.getstate(), lambda x, state: x.setstate(state)),
    np.random.RandomState: _Kind(lambda x: x.get_state(), lambda x, state: x.set_state(state)),
    np.random.Generator: _Kind(
        lambda x: x.bit_generator.state,
        lambda x, state: setattr(x.bit_generator, "state", state),
        lambda x, seed: setattr(x.bit_generator, "state", type(x.bit_generator)(seed).state),
    ),
    torch.Generator: _Kind(
        lambda x: x.get_state().numpy(),
        lambda x, state: x.set_state(torch.from_numpy(state)),
        lambda x, seed: x.manual_seed(seed),
    ),
}
_GLOBAL: dict[Any, type] = {random: random.Random, np.random: np.random.RandomState}
"""The modules whose functions are those of one hidden generator."""


def seed_of(*key: int | str) -> int:
    """A 63-bit seed that is the same for the same key in every process."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def hash_of(*key: int | str) -> str:
    """32 hexadecimal digits that stand for the key."""
    return hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()


def generators_of(module: nn.Module) -> list[Any]:
    """The random generators that a module and its parts hold as attributes."""
    held = (value for part in module.modules() for value in vars(part).values())
    return list({id(x): x for x in held if type(x) in _KINDS}.values())


def states_of(held: Sequence[Any]) -> bytes:
    """Of these generators, and of Python's and NumPy's own. It changes when one is drawn from."""
    return pickle.dumps([_kind(x).state(x) for x in (*_GLOBAL, *held)])


def torch_generators(device: torch.device) -> list[torch.Generator]:
    """Those that torch draws from by default: on the host, and on this device."""
    if device.type == "cuda":
        index = torch.cuda.current_device()  # which also makes the generators
        own = torch.cuda.default_generators[index if device.index is None else device.index]
        return [torch.default_generator, own]
    if device.type == "mps":
        return [torch.default_generator, torch.mps._get_default_mps_generator()]
    return [torch.default_generator]


@contextmanager
def seeded(device: torch.device, *key: int | str, held: Sequence[Any] = ()) -> Iterator[None]:
    """Seed torch's, Python's and NumPy's generators from `key` in the block, and restore them.

    Args:
        held: Further ones, from `generators_of`.
    """
    seed = seed_of(*key)
    with ExitStack() as stack:
        for own in torch_generators(device):
            stack.callback(own.set_state, own.get_state())
            own.manual_seed(seed)
        for index, generator in enumerate((*_GLOBAL, *held)):
            kind = _kind(generator)
            stack.callback(kind.restore, generator, kind.state(generator))
            kind.seed(generator, seed_of(seed, index) % 2**32)
        yield


def _kind(generator: Any) -> _Kind:
    return _KINDS[_GLOBAL.get(generator, type(generator))]
