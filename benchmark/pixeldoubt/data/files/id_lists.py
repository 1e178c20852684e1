"""Lists of ids, as people keep them: one on each line, or in a column of a spreadsheet."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Container, Iterable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.data.files.finding import IMAGES
from pixeldoubt.errors import UserError, first_few, require

_HEADING = re.compile(r"id|name|path|(image|file)[ _-]?(id|name|path)?", re.IGNORECASE)
_DELIMITERS = ",;\t"


class _Column(NamedTuple):
    """A column that may be the list of ids."""

    heading: str
    """Empty unless it is a heading for ids, such as `id` or `image`."""
    known_count: int
    """How many of its entries are ids of the data set."""
    entries: list[str]

    @property
    def evidence(self) -> tuple[bool, int]:
        """A heading such as `id` counts for more than any number of known ids."""
        return bool(self.heading), self.known_count


def read_ids(path: Path, ids: Container[str] = (), suffix: str = "") -> list[str]:
    """Return the entries of a file that has an id on each line, or a column of ids.

    The column is the one with a heading such as `id`, or else the one that holds the data set's
    `ids`. An entry may be the name of an image's file, which adds `suffix` to its id.
    """

    def is_known(entry: str) -> bool:
        return meant(entry, ids, suffix) in ids

    require(path.is_file(), f"There is no file of ids {path}. Check the path.")
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        tables = [[[line] for line in lines]]
        for delimiter in _DELIMITERS:
            tables.append(list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"Cannot read {path} ({error}). Save it as text, in UTF-8.") from error

    readings = [_id_columns(table, is_known) for table in tables]
    best, *others = max(readings, key=lambda columns: columns[0].evidence)
    best_ids = {meant(entry, ids, suffix) for entry in best.entries}
    for other in others:
        other_ids = {meant(entry, ids, suffix) for entry in other.entries}
        if 2 * other.known_count > len(other.entries) and other_ids != best_ids:
            raise _ambiguity(path, best, other)
    return best.entries


def _ambiguity(path: Path, one: _Column, other: _Column) -> UserError:
    """Return the error for two columns that hold different ids of the data set."""
    if one.heading:
        return UserError(
            f"Two columns of {path} could be its ids: `{one.heading}` has {first_few(one.entries)}; "
            f"and `{other.heading}` has {first_few(other.entries)}. Delete the wrong column, or change "
            "its heading to `note`."
        )
    return UserError(
        f"Two columns of {path} could be its ids: {first_few(one.entries)}; and "
        f"{first_few(other.entries)}. Give the heading `id` to the right one, or keep it alone."
    )


def _id_columns(table: list[list[str]], is_known: Callable[[str], bool]) -> list[_Column]:
    """Return the columns that may hold the ids, likeliest first. There is at least one."""
    rows = [[cell.strip() for cell in row] for row in table]
    headings: list[int] = []
    for number, row in enumerate(rows):
        if any(map(is_known, row)):
            break
        headings = [index for index, cell in enumerate(row) if _HEADING.fullmatch(cell)]
        if headings:
            rows = rows[number:]  # any rows above it are a title
            break

    columns = []
    for index, cells in enumerate(zip_longest(*rows, fillvalue="")):
        if headings and index not in headings:
            continue
        entries = [cell for cell in (cells[1:] if headings else cells) if cell]
        heading = cells[0] if headings else ""
        columns.append(_Column(heading, sum(map(is_known, entries)), entries))
    columns.sort(key=lambda column: column.evidence, reverse=True)
    return columns or [_Column("", 0, [])]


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
        message = f"{what} lists {first_few(strangers)}, which {where} does not have.{example}"
        if strangers[0] == found[0] and len(strangers) < len(found):
            message += f" If '{found[0]}' is a heading, change it to `id`."
        raise UserError(message)
    return set(found)
