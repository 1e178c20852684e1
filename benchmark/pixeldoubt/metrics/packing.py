"""Keeping the statistics of many images in temporary files, so that memory stays flat."""

import io
import os
import pickle
import weakref
import zlib
from array import array
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from typing_extensions import override

from pixeldoubt.common.byte_planes import deflated_planes
from pixeldoubt.common.spooling import Spool

_LEAST_BYTES_TO_DEFLATE = 256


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

    Memory would otherwise grow with each image. And dozens of small arrays, left between the large
    ones that made them, would keep the allocator from reusing that memory. The arrays are
    compressed without loss.
    """

    __slots__ = "_positions", "_spool", "_spool_indices"

    def __init__(self, values: Mapping[str, Any], spools: SpoolSeries = _SHARED_SPOOLS) -> None:
        self._spool = spools.current()
        self._spool_indices = array("q", self._spool.extend(map(_pack, values.values())))
        self._positions = _positions_of(tuple(values))

    def __getitem__(self, name: str) -> Any:
        packed = self._spool[self._spool_indices[self._positions[name]]]
        return _Unpacker(io.BytesIO(packed)).load()

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values themselves, since another rank cannot read this one's file."""
        return Packed, (dict(self),)


def _pack(value: Any) -> bytes:
    file = io.BytesIO()
    _Packer(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


class _Packer(pickle.Pickler):
    """Pickles a value, with each array of numbers in it as a plain (dtype, shape, bytes).

    A NumPy scalar has the shape None. NumPy's own pickle would add 150 bytes to every number.
    """

    @override
    def persistent_id(self, value: Any) -> tuple[str, tuple[int, ...] | None, bytes] | None:
        is_scalar = isinstance(value, np.generic)
        if not (is_scalar or type(value) is np.ndarray) or value.dtype.kind not in "biuf":
            return None
        if value.nbytes < _LEAST_BYTES_TO_DEFLATE:
            return value.dtype.str, None if is_scalar else value.shape, value.tobytes()
        return value.dtype.str, value.shape, deflated_planes(value)


class _Unpacker(pickle.Unpickler):
    """Reads what a `_Packer` wrote."""

    @override
    def persistent_load(self, packed: tuple[str, tuple[int, ...] | None, bytes]) -> Any:
        dtype, shape, content = packed
        values = np.empty(shape or (), dtype)
        byte_rows = values.reshape(-1, 1).view(np.uint8)
        if values.nbytes < _LEAST_BYTES_TO_DEFLATE:
            byte_rows[:] = np.frombuffer(content, np.uint8).reshape(byte_rows.shape)
        else:
            planes = np.frombuffer(zlib.decompress(content), np.uint8).reshape(values.itemsize, -1)
            for index, plane in enumerate(planes):
                byte_rows[:, index] = plane
        return values[()] if shape is None else values


@lru_cache
def _positions_of(names: tuple[str, ...]) -> dict[str, int]:
    """Return each name's position. All images that have the same names share one dict."""
    return {name: position for position, name in enumerate(names)}
