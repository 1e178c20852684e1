"""A lock that lets one job at a time write to a folder."""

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
"""The name of the lock file, which says which process holds the folder."""
_HOLDER_BYTES = 200

_held_folders: set[Path] = set()


@contextmanager
def locked(folder: Path, flag: str = "--out") -> Iterator[None]:
    """Hold a folder during the block, or raise a `UserError` if another process holds it.

    A folder that is created for the lock, and stays empty, is removed again.

    The kernel keeps the lock, so it ends with the process even if the lock file stays behind. It
    is a `lockf` lock, because a data loader's workers would inherit a `flock` lock, and keep it
    after their parent was killed.

    Args:
        flag: The flag that chose the folder, for the error message.
    """
    real_folder = folder.resolve()
    if real_folder in _held_folders:
        # Closing a second handle of the lock file would release this process's first lock too.
        yield
        return

    is_new = not folder.exists()
    path = folder / LOCK
    with _acquire(path, flag) as file:
        _held_folders.add(real_folder)
        try:
            with writing(path):
                file.truncate(0)
                file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            yield
        finally:
            _held_folders.remove(real_folder)
            with suppress(OSError):
                path.unlink()
                if is_new:
                    folder.rmdir()  # Fails, as it should, if the job wrote anything.


@contextmanager
def locked_by(world: World, folder: Path, flag: str = "--out") -> Iterator[None]:
    """Hold a folder for a job of several ranks. Every rank waits until rank 0 has the lock."""
    with locked(folder, flag) if world.is_main else nullcontext():
        world.barrier()
        yield


def _acquire(path: Path, flag: str) -> FileIO:
    """Return the lock file, open and locked. A file system without locks gets only a warning."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = FileIO(path, "a+")
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            with file:
                holder = os.pread(file.fileno(), _HOLDER_BYTES, 0).decode(errors="replace")
            raise _busy_error(path.parent, holder, flag) from None
        except OSError as error:
            say(f"{path.parent} cannot be locked ({error.strerror}). Let no other job write there.")

        # If the last holder deleted the file after we opened it, our lock guards nothing.
        is_deleted = os.fstat(file.fileno()).st_nlink == 0
        if not is_deleted:
            return file
        file.close()


def _busy_error(folder: Path, holder: str, flag: str) -> UserError:
    cause = f"Another job is writing to {folder}"
    if holder:
        cause += f" ({holder})"
    return UserError(f"{cause}. Wait for it, stop it, or choose another {flag}.")
