"""Finding files by id. A file's id is its path below a folder, without the suffix."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from pixeldoubt.errors import UserError

IMAGES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
"""The suffixes of photos."""
TARGETS = IMAGES | {".gif", ".npy", ".pgm"}
"""The suffixes of masks and depth maps."""

Files = dict[str, Path]
"""Paths by id."""


def find_files(folder: Path, suffixes: Collection[str] = IMAGES) -> Files:
    """Return the files below a folder, in order of id. A folder that is missing has none."""
    if not folder.is_dir():
        return {}
    files: Files = {}
    for name, path in sorted(walk(folder)):
        stem, dot, extension = name.rpartition(".")
        if dot + extension.lower() in suffixes:
            # macOS writes an accented letter as two characters, and other systems as one.
            file_id = unicodedata.normalize("NFC", stem)
            add_file(files, file_id, Path(path))
    return dict(sorted(files.items()))


def add_file(files: Files, file_id: str, path: Path) -> None:
    """Add a file under an id, and refuse it if another file has that id."""
    if file_id not in files:
        files[file_id] = path
    elif files[file_id] != path:
        raise UserError(
            f"{files[file_id]} and {path} would both have the id '{file_id}'. Rename or move one "
            "of them."
        )


def matching(files: Files, pattern: str, replacement: str = r"\g<0>") -> Files:
    """Return the files whose id contains a regular expression.

    Args:
        replacement: What takes the place of the match in each id. By default the ids are kept.
    """
    expression = re.compile(pattern)
    return {
        expression.sub(replacement, file_id): path
        for file_id, path in files.items()
        if expression.search(file_id)
    }


def is_clutter(name: str) -> bool:
    """Return whether a file or a folder is hidden, or is what macOS adds to a zip archive."""
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the relative name, such as `train/0.png`, and the path of each file below a folder.

    Links are followed, and clutter is skipped. The order is arbitrary.
    """
    return _walk(folder, prefix="", ancestors=frozenset())


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, str]]:
    real_folder = folder.resolve()
    if real_folder in ancestors:  # A link has led back to a folder that we are inside.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            name = prefix + entry.name
            if entry.is_dir():
                yield from _walk(Path(entry.path), f"{name}/", ancestors | {real_folder})
            else:
                yield name, entry.path
