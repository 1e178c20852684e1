"""Lists of ids, as people keep them: one on each line, or in the first column of a CSV."""

import csv
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from pixeldoubt.data.finding import IMAGES
from pixeldoubt.errors import UserError, require, some


def read_ids(path: Path) -> list[str]:
    require(path.is_file(), f"There is no file of ids {path}. Check the path.")
    try:
        lines = [x for x in map(str.strip, path.read_text("utf-8-sig").splitlines()) if x]
        if path.suffix.lower() != ".csv" and not "".join(lines[:1]).startswith("id,"):
            return lines
        ids = [row[0].strip() for row in csv.reader(lines)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"Cannot read {path} ({error}). Save it as text, in UTF-8.") from error
    return ids[1:] if ids[:1] == ["id"] else ids


def among(listed: Iterable[str], ids: Collection[str], what: str, where: str) -> set[str]:
    """The ids that a list means. It may name each image's file, and must name nothing else."""

    def meant(entry: str) -> str:
        name = unicodedata.normalize("NFC", entry)
        plain = name.replace("\\", "/").removeprefix("./").removeprefix("'")  # as `csv_text` adds
        stem, dot, suffix = plain.rpartition(".")
        forms = name, plain, stem if dot + suffix.lower() in IMAGES else plain
        return next((form for form in forms if form in ids), entry)

    found = list(map(meant, listed))
    require(bool(found), f"{what} lists no id. Add some, or remove it.")
    if strangers := [entry for entry in found if entry not in ids]:
        example = f" Its ids are like '{min(ids)}'." if ids else ""
        raise UserError(f"{what} lists {some(strangers)}, which {where} does not have.{example}")
    return set(found)
