"""The files that ship with the package, and writing that cannot leave half a file."""

import csv
import fcntl
import io
import json
import math
import os
import socket
import time
import tomllib
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from pixeldoubt.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]

CHECKOUT = None if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]
"""The repository that this code runs from, or None when it was installed from a wheel."""

SHIPPED = CHECKOUT or _PACKAGE / "shipped"
"""The folder that holds `configs/` and `datasets/`."""

_UNFINISHED = ".pixeldoubt-"
"""How the name of a file begins while it is being written, and the name of its lock."""
_THIS_HOST = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
_GRACE_SECONDS = 60
"""Another host's files are left alone for this long. Some mounts do not share their locks."""
_tidied_folders: set[Path] = set()


def cache_folder() -> Path:
    """For what can be made again, and so is always safe to delete."""
    return Path(os.environ.get("PIXELDOUBT_CACHE") or "~/.cache/pixeldoubt").expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in an error that would not, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def atomic_write(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    A process's first write to a folder also removes what killed processes have left there.

    Args:
        durable: Wait until it is on the disk first, so that it outlasts a crash of the machine.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent.absolute() not in _tidied_folders:
        _tidied_folders.add(path.parent.absolute())
        remove_leftovers(path.parent)
    with writing(path), _temporary_beside(path) as temporary:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)


@contextmanager
def _temporary_beside(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path, and hold a lock that shows that its writer is alive.

    The lock is on a file of its own, because on SMB a lock also keeps out the writer.
    """
    lock = path.with_name(f"{_UNFINISHED}{_THIS_HOST}-{uuid.uuid4().hex}.lock")
    temporary = lock.with_suffix(f".part{path.suffix}")
    try:
        with lock.open("xb") as file:
            with suppress(OSError):  # a file system without locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield temporary
    finally:
        temporary.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed processes were `atomic_write` in a folder. A live writer's files stay."""
    for lock in folder.glob(f"{_UNFINISHED}*.lock"):
        with suppress(OSError), lock.open("rb+") as file:
            is_local = lock.name.startswith(_UNFINISHED + _THIS_HOST)
            if is_local or time.time() - lock.stat().st_mtime > _GRACE_SECONDS:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the writer is alive
                for temporary in folder.glob(f"{lock.stem}.part*"):
                    temporary.unlink()
                lock.unlink()


def write_text(path: Path, text: str, durable: bool = False) -> None:
    with atomic_write(path, durable) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n", durable=True)


@contextmanager
def reading_json(path: Path, supported: int, fix: str) -> Iterator[dict[str, Any]]:
    """A file of ours. If the block finds something amiss in it, that is blamed on the file."""
    try:
        content = json.loads(path.read_bytes())
        check_format(path, content["format"], supported)
        yield content
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged, or is not one of ours ({error!r}). {fix}") from error


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """An undefined number is an empty cell. Text that a spreadsheet would run gets a leading '."""

    def cell(value: object) -> object:
        if isinstance(value, str):
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return None if isinstance(value, float) and math.isnan(value) else value

    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(cell, row) for row in (header, *rows))
    return table.getvalue()


def check_writable(folder: Path, flag: str = "--out") -> None:
    """Refuse an output folder before the work is done, without creating it."""
    path = folder.absolute()
    nearest = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that can be written to. Choose another {flag}.")


def check_format(path: Path, found: object, supported: int) -> None:
    if found != supported:
        raise UserError(
            f"{path} has format {found}, and this pixeldoubt reads format {supported}. "
            "If a newer version wrote it, upgrade pixeldoubt."
        )


def version() -> str:
    """A checkout need not be installed, and what is installed may be another version."""
    if CHECKOUT:
        return tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    return metadata.version("pixeldoubt")
