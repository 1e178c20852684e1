"""A stranger's .npz: what its arrays claim to be is checked before any is loaded."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.errors import UserError, require

_DAMAGE = ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error, LZMAError


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ArrayFile:
    """`limit` is the most bytes that its arrays may declare together."""

    def __init__(self, path: Path, limit: float) -> None:
        self.path = path
        with self._opened() as archive:
            members = [x for x in archive.infolist() if x.filename.endswith(".npy")]
            self.headers = {x.filename[:-4]: _header(archive, x.filename) for x in members}
        self.checksums = sorted((member.filename, member.CRC) for member in members)
        for name, (_, dtype) in self.headers.items():
            require(
                not dtype.hasobject,
                f"{path} holds '{name}' as a pickled array, which could run code and is never "
                "opened. Save plain arrays of numbers or text.",
            )
        size = sum(abs(math.prod(x.shape)) * x.dtype.itemsize for x in self.headers.values())
        require(
            size <= limit,
            f"{path} declares {size / 2**30:,.1f} GiB of arrays, and the limit is "
            f"{limit / 2**30:g} GiB. Check their shapes, or save fewer samples.",
        )

    def load(self, name: str) -> NDArray[Any]:
        with self._opened() as archive, archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except _DAMAGE as error:
            raise UserError(
                f"{self.path} is damaged, or is not a .npz ({error}). Write it with numpy.savez."
            ) from error


def _header(archive: zipfile.ZipFile, name: str) -> Header:
    with archive.open(name) as member:
        is_first = np.lib.format.read_magic(member) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(member)
    return Header(shape, dtype)


def stored_text(path: Path, name: str) -> str | None:
    """The mark that says what wrote a .npz, or None for a file that is not one of ours."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return str(arrays[name])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None
