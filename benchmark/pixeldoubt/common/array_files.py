"""Reading an untrusted .npz file. The arrays' headers are checked before any array is loaded."""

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

_READ_ERRORS = (
    ValueError,
    EOFError,
    RuntimeError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
    LZMAError,
)
"""What NumPy and zipfile raise for a broken file."""


class Header(NamedTuple):
    """The shape and the type that a stored array declares."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size_in_bytes(self) -> int:
        """The memory that the array would take. A negative length cannot make it negative."""
        return abs(math.prod(self.shape)) * self.dtype.itemsize


class ArrayFile:
    """A .npz file that holds no pickled array, and whose arrays are loaded one at a time.

    Args:
        limit: The most bytes that the arrays may declare together.

    Attributes:
        headers: The header of each array, by the array's name.
        checksums: The file name and the CRC of each array, which identify the content.
    """

    def __init__(self, path: Path, limit: float) -> None:
        self.path = path
        with self._open() as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            self.headers = {
                member.filename.removesuffix(".npy"): _read_header(archive, member.filename)
                for member in members
            }
        self.checksums = sorted((member.filename, member.CRC) for member in members)
        self._check_headers(limit)

    def load(self, name: str) -> NDArray[Any]:
        """Return the array of this name."""
        with self._open() as archive, archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def _check_headers(self, limit: float) -> None:
        for name, header in self.headers.items():
            require(
                not header.dtype.hasobject,
                f"{self.path} holds '{name}' as a pickled array, which could run code and is never "
                "opened. Save plain arrays of numbers or text.",
            )
        size = sum(header.size_in_bytes for header in self.headers.values())
        require(
            size <= limit,
            f"{self.path} declares {size / 2**30:,.1f} GiB of arrays, and the limit is "
            f"{limit / 2**30:g} GiB. Check their shapes, or save fewer samples.",
        )

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        """Yield the archive. A failure to read it in the block becomes a `UserError`."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except _READ_ERRORS as error:
            raise UserError(
                f"{self.path} is damaged, or is not a .npz ({error}). Write it with numpy.savez."
            ) from error


def _read_header(archive: zipfile.ZipFile, name: str) -> Header:
    with archive.open(name) as member:
        format_version = np.lib.format.read_magic(member)
        if format_version == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(member)
    return Header(shape, dtype)


def stored_text(path: Path, name: str) -> str | None:
    """Return the text that a .npz file holds under `name`, or None if it cannot be read.

    Our own files hold such a text to say what wrote them.
    """
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return str(arrays[name])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None
