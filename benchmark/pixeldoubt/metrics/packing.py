"""Where the statistics of many images wait."""

import os
import weakref
from array import array
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from pixeldoubt.common.spooling import Spool

_IN_MEMORY, _IN_A_FILE = 2**24, 2**28
"""In bytes. A file is gone when the last statistics in it are."""

_NEWEST = weakref.WeakValueDictionary[int, Spool[Any]]()
"""By process, so that a forked one does not write into its parent's."""


class Packed(Mapping[str, Any]):
    """Named values that wait in a temporary file, once there are many.

    Memory would grow by a third of a megabyte for each image. And dozens of small arrays, left
    between the large ones that made them, would keep the allocator from using that room again.
    """

    __slots__ = "_indices", "_places", "_store"

    def __init__(self, values: Mapping[str, Any]) -> None:
        store = _NEWEST.get(os.getpid())
        if store is None or store.size_in_bytes > _IN_A_FILE:
            store = Spool(bytes_in_memory=_IN_MEMORY)
            _NEWEST[os.getpid()] = store
        self._store: Spool[Any] = store
        self._places = array("q", store.extend(values.values()))
        self._indices = _indices_of(tuple(values))

    def __getitem__(self, name: str) -> Any:
        return self._store[self._places[self._indices[name]]]

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (dict(self),)


@lru_cache
def _indices_of(names: tuple[str, ...]) -> dict[str, int]:
    """One copy for all the images that have these."""
    return {name: index for index, name in enumerate(names)}
