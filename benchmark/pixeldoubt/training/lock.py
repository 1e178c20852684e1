"""One job at a time in a run's folder."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pixeldoubt.console import say
from pixeldoubt.errors import UserError
from pixeldoubt.files import writing


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is the kernel's and not the file, so it ends with the process, however that ends.

    It is lockf's kind, because a loader's workers would inherit flock's and outlive a kill with it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a+b", buffering=0) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            holder = Path(file.name).read_text(encoding="utf-8")
            raise UserError(
                f"Another job is training {folder}{holder and f' ({holder})'}. "
                "Wait for it, stop it, or choose another --out."
            ) from None
        except OSError as error:
            say(f"{folder} cannot be locked ({error.strerror}). Let no other job train there.")
        with writing(Path(file.name)):
            file.truncate(0)
            file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        yield
