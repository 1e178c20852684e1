"""One job at a time in a folder."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import FileIO
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.common.files import writing
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError

LOCK = ".lock"
_held: set[Path] = set()


@contextmanager
def locked(folder: Path, flag: str = "--out") -> Iterator[None]:
    """Hold a folder. If it is made for this, and nothing is written to it, it is removed again.

    The lock is the kernel's and not the file, so it ends with the process, however that ends. It
    is lockf's kind, because a loader's workers would inherit flock's and outlive a kill with it.
    """
    if (real := folder.resolve()) in _held:  # to close a second handle would release the first
        yield
        return
    is_new, path = not folder.exists(), folder / LOCK
    with _acquired(path, flag) as file:
        _held.add(real)
        try:
            with writing(path):
                file.truncate(0)
                file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            yield
        finally:
            _held.remove(real)
            with suppress(OSError):
                path.unlink()
                if is_new:
                    folder.rmdir()


@contextmanager
def locked_by(world: World, folder: Path, flag: str = "--out") -> Iterator[None]:
    """The same for a job of several ranks, none of which goes on until the first has the folder."""
    with locked(folder, flag) if world.is_main else nullcontext():
        world.barrier()
        yield


def _acquired(path: Path, flag: str) -> FileIO:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = FileIO(path, "a+")
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            with file:
                holder = os.pread(file.fileno(), 200, 0).decode(errors="replace")
            raise UserError(
                f"Another job is writing to {path.parent}{holder and f' ({holder})'}. "
                f"Wait for it, stop it, or choose another {flag}."
            ) from None
        except OSError as error:
            say(f"{path.parent} cannot be locked ({error.strerror}). Let no other job write there.")
        if os.fstat(file.fileno()).st_nlink:  # or its last holder has deleted it meanwhile
            return file
        file.close()
