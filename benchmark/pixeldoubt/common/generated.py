"""Files that are generated from records, and never written over a user's own work.

A generated file carries a checksum of its content, and is replaced only while that checksum
holds. A file that was edited, or pasted into a longer document, belongs to the user. CSV has no
comments, so the checksum of a CSV file is in a hidden file beside it.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.files import atomic_write
from pixeldoubt.common.released_forms import has_released_form
from pixeldoubt.errors import UnfinishedError, require

_CHECKSUM_DIGITS = 16
BLANK_CHECKSUM = "pixeldoubt checksum " + "0" * _CHECKSUM_DIGITS
"""The text that holds a checksum's place until `fill_checksum` is called."""
_CHECKSUM = re.compile(rb"pixeldoubt checksum [0-9a-f]{%d}" % _CHECKSUM_DIGITS)
_HEAD_BYTES = 2000
"""How far into a file its mark is looked for."""


class Generated(NamedTuple):
    """The text of a file that is generated from records."""

    text: str
    mark: str
    """A regular expression that matches near the start of this kind of file, and no other kind."""


def checksum_of(content: bytes) -> str:
    """Return a short hash that ignores line endings, since git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:_CHECKSUM_DIGITS]


def fill_checksum(content: bytes) -> bytes:
    """Return the content with its checksum in place of the last `BLANK_CHECKSUM`."""
    before, _, after = content.rpartition(BLANK_CHECKSUM.encode())
    return before + f"pixeldoubt checksum {checksum_of(content)}".encode() + after


def has_checksum(content: bytes) -> bool:
    """Return whether the content states a checksum, right or wrong."""
    return bool(_CHECKSUM.search(content))


def is_unedited(path: Path) -> bool:
    """Return whether a file is as pixeldoubt wrote it, with nothing added."""
    content = path.read_bytes()
    checksum_file = _checksum_file(path)
    if checksum_file.exists():
        return checksum_file.read_bytes().strip() == checksum_of(content).encode()
    if not has_checksum(content):
        return has_released_form(content)
    stated_checksum = _CHECKSUM.findall(content)[-1]
    before, _, after = content.rpartition(stated_checksum)
    return fill_checksum(before + BLANK_CHECKSUM.encode() + after) == content


def require_ours(path: Path, is_ours: bool) -> None:
    """Refuse to replace or delete a file that is the user's."""
    require(
        is_ours,
        f"{path} exists, and is not one that pixeldoubt wrote, or was edited since. Move it, or "
        "choose another --out.",
    )


def check_replaceable(folder: Path, marks: Mapping[str, str]) -> None:
    """Refuse unless each of the named files is absent, or has its mark and is unedited.

    Args:
        marks: The `Generated.mark` of each file, by the file's name in the folder.
    """
    for name, mark in marks.items():
        path = folder / name
        if path.exists():
            has_mark = re.search(mark.encode(), path.read_bytes()[:_HEAD_BYTES]) is not None
            require_ours(path, has_mark and is_unedited(path))


def check_generated(folder: Path, files: Mapping[str, Generated]) -> None:
    """Refuse if writing these files would lose something of the user's."""
    for name, file in files.items():
        if not _is_current(folder / name, file):
            check_replaceable(folder, {name: file.mark})


def write_generated(folder: Path, files: Mapping[str, Generated]) -> None:
    """Write the files with their checksums. If one of them is the user's, write none."""
    check_generated(folder, files)
    for name, file in files.items():
        path = folder / name
        content = _stored_content(file)
        # The old checksum file goes first. If the process were killed after writing the content,
        # the old checksum would stay beside it, and make the new file look edited by the user.
        _checksum_file(path).unlink(missing_ok=True)
        write_bytes(path, content)
        if not has_checksum(content):
            write_bytes(_checksum_file(path), f"{checksum_of(content)}\n".encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Write a whole file or nothing."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def check_current(folder: Path, files: Mapping[str, Generated]) -> None:
    """Fail if a file is out of date. Only Markdown files and their pictures must exist."""
    stale = []
    for name, file in files.items():
        path = folder / name
        is_expected = path.exists() or path.suffix in (".md", ".svg")
        if is_expected and not _is_current(path, file):
            stale.append(str(path))
    if stale:
        raise UnfinishedError(
            f"Out of date: {', '.join(stale)}. Give the same command without --check."
        )


def _is_current(path: Path, file: Generated) -> bool:
    """Return whether the path already holds this text, with or without its checksum."""
    return path.is_file() and path.read_bytes() in (file.text.encode(), _stored_content(file))


def _stored_content(file: Generated) -> bytes:
    """Return the text, and its checksum in a last comment if the format has comments.

    The first character tells the format, because `table --format` may differ from the suffix.
    """
    if file.text.startswith("%"):  # LaTeX
        comment = f"% {BLANK_CHECKSUM}\n"
    elif file.text.startswith(("<", "#")):  # HTML, SVG or Markdown
        comment = f"\n<!-- {BLANK_CHECKSUM} -->\n"
    else:
        return file.text.encode()
    return fill_checksum((file.text + comment).encode())


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.checksum")
