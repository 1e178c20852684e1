"""Where the statistics of many images wait."""

import os
import pickle
import threading
import weakref
from array import array
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from tempfile import SpooledTemporaryFile
from typing import Any

_IN_MEMORY, _IN_A_FILE = 2**24, 2**28
"""In bytes. A file is gone when the last statistics in it are."""


class _Store:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock, self.size = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def append(self, block: bytes) -> int:
        with self._lock:
            start = self._file.seek(self.size)
            self.size += self._file.write(block)
        return start

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start)


_NEWEST = weakref.WeakValueDictionary[int, _Store]()
"""By process, so that a forked one does not write into its parent's."""


class Packed(Mapping[str, Any]):
    """Named values that wait in a temporary file, once there are many.

    Memory would grow by a third of a megabyte for each image. And dozens of small arrays, left
    between the large ones that made them, would keep the allocator from using that room again.
    """

    __slots__ = "_indices", "_offsets", "_store"

    def __init__(self, values: Mapping[str, Any]) -> None:
        store, parts = _NEWEST.get(os.getpid()), list(map(pickle.dumps, values.values()))
        if store is None or store.size > _IN_A_FILE:
            store = _NEWEST[os.getpid()] = _Store()
        start = store.append(b"".join(parts))
        self._offsets = array("q", accumulate(map(len, parts), initial=start))
        self._store, self._indices = store, _indices_of(tuple(values))

    def __getitem__(self, name: str) -> Any:
        index = self._indices[name]
        return pickle.loads(self._store.read(*self._offsets[index : index + 2]))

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
