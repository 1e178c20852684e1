"""Keeping the statistics of many images in temporary files, so that memory stays flat."""

import os
import weakref
from array import array
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from pixeldoubt.common.spooling import Spool


class SpoolSeries:
    """Hands out one spool until it is full, and then a new one.

    The series keeps no spool alive, so a file is gone when the last statistics in it are.

    Args:
        bytes_in_memory: A spool moves to a file once it is larger than this.
        bytes_per_spool: A spool is full once it is larger than this.
    """

    def __init__(self, bytes_in_memory: int = 2**24, bytes_per_spool: int = 2**28) -> None:
        self._bytes_in_memory = bytes_in_memory
        self._bytes_per_spool = bytes_per_spool
        # By process, so that a forked process does not write into its parent's file.
        self._newest = weakref.WeakValueDictionary[int, Spool[Any]]()

    def current(self) -> Spool[Any]:
        """Return the spool to write to."""
        spool = self._newest.get(os.getpid())
        if spool is None or spool.size_in_bytes > self._bytes_per_spool:
            spool = Spool(bytes_in_memory=self._bytes_in_memory)
            self._newest[os.getpid()] = spool
        return spool


_SHARED_SPOOLS = SpoolSeries()


class Packed(Mapping[str, Any]):
    """A read-only mapping whose values wait in a temporary file, once there are many.

    Memory would otherwise grow by a third of a megabyte for each image. And dozens of small arrays,
    left between the large ones that made them, would keep the allocator from reusing that memory.
    """

    __slots__ = "_positions", "_spool", "_spool_indices"

    def __init__(self, values: Mapping[str, Any], spools: SpoolSeries = _SHARED_SPOOLS) -> None:
        self._spool = spools.current()
        self._spool_indices = array("q", self._spool.extend(values.values()))
        self._positions = _positions_of(tuple(values))

    def __getitem__(self, name: str) -> Any:
        return self._spool[self._spool_indices[self._positions[name]]]

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values themselves, since another rank cannot read this one's file."""
        return Packed, (dict(self),)


@lru_cache
def _positions_of(names: tuple[str, ...]) -> dict[str, int]:
    """Return each name's position. All images that have the same names share one dict."""
    return {name: position for position, name in enumerate(names)}
