"""Lists that are too large for memory, and so wait in a temporary file."""

import os
import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Generic, Self, TypeVar

from pixeldoubt.errors import UserError

T = TypeVar("T")


class SpoolError(UserError):
    """The folder for temporary files is full, or cannot be written to."""


class Spool(Generic[T]):
    """An append-only list in a temporary file. Threads may share it.

    The file has no name, so it is gone when the process ends, even by a kill. Its space is freed
    sooner at the end of a `with` block, or when the spool is no longer referred to.

    Args:
        folder: Where the file is kept. By default this is $TMPDIR.
        bytes_in_memory: The file is made only once the items are larger than this together.
    """

    def __init__(self, folder: Path | None = None, bytes_in_memory: int = 0) -> None:
        self.size_in_bytes = 0
        self._folder = folder
        self._offsets = array("q")
        self._lock = threading.Lock()
        with self._naming_the_folder():
            self._file = _temporary_file(folder, bytes_in_memory)
        # A spool that nobody closes is closed when it is garbage collected, or at exit.
        weakref.finalize(self, _discard, self._file)

    def append(self, item: T) -> int:
        """Store a copy of the item, and return its index."""
        with self._lock, self._naming_the_folder():
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            self.size_in_bytes = self._file.tell()
            self._offsets.append(offset)
            return len(self._offsets) - 1

    def extend(self, items: Iterable[T]) -> list[int]:
        """Store a copy of each item, and return their indices."""
        return [self.append(item) for item in items]

    def close(self) -> None:
        """Free the file's space. The items cannot be read after this."""
        _discard(self._file)

    def __getitem__(self, index: int) -> T:
        with self._lock:
            self._file.seek(self._offsets[index])
            return pickle.load(self._file)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[T]:
        for index in range(len(self)):
            yield self[index]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        """Turn an `OSError` in the block into a `SpoolError` that names the folder."""
        try:
            yield
        except OSError as error:
            if self._folder is None:
                folder = tempfile.tempdir or "$TMPDIR"
                fix = "Set TMPDIR to a folder with room."
            else:
                folder = str(self._folder)
                fix = "Make room there."
            message = f"Cannot write temporary data to {folder} ({error.strerror}). {fix}"
            raise SpoolError(message) from error


def _temporary_file(folder: Path | None, bytes_in_memory: int) -> IO[bytes]:
    directory = None if folder is None else str(folder)
    if bytes_in_memory:
        return tempfile.SpooledTemporaryFile(max_size=bytes_in_memory, dir=directory)
    return tempfile.TemporaryFile(dir=directory)


def _discard(file: IO[bytes]) -> None:
    """Close a file whose content is no longer wanted."""
    with suppress(OSError):  # Closing repeats a write that a full disk has refused.
        file.close()
