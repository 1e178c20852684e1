"""Lists of ids, as people keep them: one on each line, or in the first column of a CSV."""

import csv
import unicodedata
from collections.abc import Collection, Container, Iterable
from pathlib import Path

from pixeldoubt.data.finding import IMAGES
from pixeldoubt.errors import UserError, require, some

_HEADERS = "id", "image", "image_id", "file", "filename", "name"


def read_ids(path: Path) -> list[str]:
    require(path.is_file(), f"There is no file of ids {path}. Check the path.")
    try:
        lines = [x for x in map(str.strip, path.read_text("utf-8-sig").splitlines()) if x]
        if path.suffix.lower() != ".csv" and not "".join(lines[:1]).startswith("id,"):
            return lines
        ids = [row[0].strip() for row in csv.reader(lines)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"Cannot read {path} ({error}). Save it as text, in UTF-8.") from error
    return ids[1:] if ids and ids[0].lower() in _HEADERS else ids


def meant(entry: str, ids: Container[str], suffix: str = "") -> str:
    """The id that an entry stands for, or else itself. It may name an image's file."""
    name = unicodedata.normalize("NFC", entry)
    plain = name.replace("\\", "/").removeprefix("./").removeprefix("'")  # as `csv_text` adds
    stem, dot, extension = plain.rpartition(".")
    stem = stem if dot + extension.lower() in IMAGES else plain
    return next((x for x in (name, plain, stem, stem.removesuffix(suffix)) if x in ids), entry)


def among(
    listed: Iterable[str], ids: Collection[str], what: str, where: str, suffix: str = ""
) -> set[str]:
    """The ids that a list means. It must name nothing else."""
    found = [meant(entry, ids, suffix) for entry in listed]
    require(bool(found), f"{what} lists no id. Add some, or remove it.")
    if strangers := [entry for entry in found if entry not in ids]:
        example = f" Its ids are like '{min(ids)}'." if ids else ""
        raise UserError(f"{what} lists {some(strangers)}, which {where} does not have.{example}")
    return set(found)
