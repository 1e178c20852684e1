"""The package's own folders, atomic writes, and the JSON and CSV files that it stores."""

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

SHIPPED = _PACKAGE / "shipped" if CHECKOUT is None else CHECKOUT
"""The folder that holds `configs/` and `datasets/`."""

_UNFINISHED_PREFIX = ".pixeldoubt-"
"""The start of the name of a file that is being written, and of the name of its lock."""
_HOST_HASH = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
_GRACE_SECONDS = 60
"""Another host's files are left alone for this long. Some mounts do not share their locks."""
_FORMULA_STARTS = ("=", "+", "-", "@")
"""A spreadsheet runs a cell that begins with one of these."""

_tidied_folders: set[Path] = set()


def version() -> str:
    """Return the version of the code that is running.

    A checkout states its own, because it need not be installed, and what is installed may differ.
    """
    if CHECKOUT is None:
        return metadata.version("pixeldoubt")
    pyproject = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))
    return pyproject["project"]["version"]


def cache_folder() -> Path:
    """Return the folder for files that can be made again. It is always safe to delete."""
    return Path(os.environ.get("PIXELDOUBT_CACHE") or "~/.cache/pixeldoubt").expanduser()


def check_writable(folder: Path, flag: str = "--out") -> None:
    """Refuse an output folder that cannot be written to, without creating it."""
    path = folder.absolute()
    nearest = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that can be written to. Choose another {flag}.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add `path` to an `OSError` in the block. The error for a full disk names no file itself."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def atomic_write(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    A process's first write to a folder also removes what killed processes have left there.

    Args:
        durable: Wait until the file is on the disk, so that it outlasts a crash of the machine.
    """
    folder = path.parent
    folder.mkdir(parents=True, exist_ok=True)
    if folder.absolute() not in _tidied_folders:
        _tidied_folders.add(folder.absolute())
        remove_leftovers(folder)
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
    lock = path.with_name(f"{_UNFINISHED_PREFIX}{_HOST_HASH}-{uuid.uuid4().hex}.lock")
    temporary = lock.with_suffix(f".part{path.suffix}")
    try:
        with lock.open("xb") as file:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield temporary
    finally:
        temporary.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Delete the half-written files of killed processes. The files of a live writer stay."""
    for lock in folder.glob(f"{_UNFINISHED_PREFIX}*.lock"):
        with suppress(OSError), lock.open("rb+") as file:
            is_local = lock.name.startswith(_UNFINISHED_PREFIX + _HOST_HASH)
            if is_local or time.time() - lock.stat().st_mtime > _GRACE_SECONDS:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Raises if the writer is alive.
                for temporary in folder.glob(f"{lock.stem}.part*"):
                    temporary.unlink()
                lock.unlink()


def write_text(path: Path, text: str, durable: bool = False) -> None:
    """Write a UTF-8 file with `atomic_write`."""
    with atomic_write(path, durable) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write a JSON file atomically and durably. NaN and infinity are refused."""
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n", durable=True)


@contextmanager
def reading_json(path: Path, supported: int, fix: str) -> Iterator[dict[str, Any]]:
    """Yield the content of a JSON file that pixeldoubt wrote.

    If the block fails on the content, as on a missing key, a `UserError` blames the file.

    Args:
        supported: The number that the file must state under `format`.
        fix: The sentence that tells the user what to do about a broken file.
    """
    try:
        content = json.loads(path.read_bytes())
        check_format(path, content["format"], supported)
        yield content
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged, or is not one of ours ({error!r}). {fix}") from error


def check_format(path: Path, found: object, supported: int) -> None:
    """Refuse a stored file whose format number is not the one that this version reads."""
    if found != supported:
        raise UserError(
            f"{path} has format {found}, and this pixeldoubt reads format {supported}. "
            "If a newer version wrote it, upgrade pixeldoubt."
        )


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table as CSV.

    NaN becomes an empty cell. Text that a spreadsheet would run gets a leading apostrophe.
    """
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow([_csv_cell(value) for value in row])
    return table.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, float) and math.isnan(value):
        return None
    return value
