"""Files that are generated from records, and never written over a user's own file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.files import write_text
from pixeldoubt.errors import UnfinishedError, require

_HEAD = 2000


class Generated(NamedTuple):
    """A file that follows from records."""

    text: str
    mark: str
    """A pattern near the start of every such file that a release has written, and of no other."""


def check_replaceable(folder: Path, marks: Mapping[str, str]) -> None:
    """Refuse if one of these files is the user's own."""
    for name, mark in marks.items():
        if (path := folder / name).exists():
            with path.open("rb") as file:
                require(
                    bool(re.search(mark.encode(), file.read(_HEAD))),
                    f"{path} exists, and is not one that pixeldoubt wrote. Move it, or choose "
                    "another --out.",
                )


def write_generated(folder: Path, files: Mapping[str, Generated]) -> None:
    check_replaceable(folder, {name: file.mark for name, file in files.items()})
    for name, file in files.items():
        write_text(folder / name, file.text)


def check_current(folder: Path, files: Mapping[str, Generated]) -> None:
    """Fail unless the Markdown and its pictures are as these, and so are any of the others."""
    stale = [
        str(path)
        for name, file in files.items()
        if (path := folder / name).exists() or path.suffix in (".md", ".svg")
        if not path.is_file() or path.read_bytes() != file.text.encode()
    ]
    if stale:
        raise UnfinishedError(
            f"Out of date: {', '.join(stale)}. Give the same command without --check."
        )
