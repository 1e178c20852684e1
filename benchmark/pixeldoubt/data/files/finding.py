"""Finding files by id: the path below a folder, without the suffix."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from pixeldoubt.errors import UserError

IMAGES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
TARGETS = IMAGES | {".gif", ".npy", ".pgm"}

Files = dict[str, Path]


def find_files(folder: Path, suffixes: Collection[str] = IMAGES) -> Files:
    """The files below a folder in order of id, through links; none if there is no such folder."""
    found: Files = {}
    for name, path in sorted(walk(folder)) if folder.is_dir() else ():
        stem, dot, suffix = name.rpartition(".")
        if dot + suffix.lower() in suffixes:
            # macOS writes an accent as two characters, and other systems as one.
            add_file(found, unicodedata.normalize("NFC", stem), Path(path))
    return dict(sorted(found.items()))


def add_file(files: Files, file_id: str, path: Path) -> None:
    if (other := files.setdefault(file_id, path)) is not path and other != path:
        raise UserError(
            f"{other} and {path} would both have the id '{file_id}'. Rename or move one of them."
        )


def matching(files: Files, pattern: str, replacement: str = r"\g<0>") -> Files:
    """The files whose id holds a pattern, under their id with that part replaced."""
    search = re.compile(pattern)
    return {search.sub(replacement, key): path for key, path in files.items() if search.search(key)}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(
    folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, str]]:
    """Each file's name below a folder and its path, through links, and without the clutter."""
    if (real := folder.resolve()) in above:  # a link to a folder that we are inside
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name, entry.path
