"""Reading lists of ids as people keep them: one on each line, or in a column of a spreadsheet."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Container, Iterable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.data.files.finding import IMAGES
from pixeldoubt.errors import UserError, first_few, require

_ID_HEADING = re.compile(r"id|name|path|(image|file)[ _-]?(id|name|path)?", re.IGNORECASE)
_DELIMITERS = ",;\t"

_Table = list[list[str]]
"""Rows of cells."""


class _Column(NamedTuple):
    """A column that may be the list of ids."""

    heading: str
    """Empty unless it is a heading for ids, such as `id` or `image`."""
    known_count: int
    """How many of its entries are ids of the data set."""
    entries: list[str]

    @property
    def evidence(self) -> tuple[bool, int]:
        """The key for sorting. A heading such as `id` counts for more than any known ids."""
        return bool(self.heading), self.known_count


def read_ids(path: Path, ids: Container[str] = (), suffix: str = "") -> list[str]:
    """Return the entries of a file that has an id on each line, or a column of ids.

    The column is the one with a heading such as `id`, or else the one that holds the data set's
    ids. A file in which two columns could be meant is refused.

    Args:
        ids: The ids of the data set.
        suffix: What the name of an image's file adds to its id. An entry may be such a name.
    """

    def is_known(entry: str) -> bool:
        return resolve_entry(entry, ids, suffix) in ids

    def ids_in(column: _Column) -> set[str]:
        return {resolve_entry(entry, ids, suffix) for entry in column.entries}

    # The right delimiter is the one that gives the likeliest column of ids.
    columns_by_delimiter = [_id_columns(table, is_known) for table in _possible_tables(path)]
    columns = max(columns_by_delimiter, key=lambda candidates: candidates[0].evidence)

    likeliest = columns[0]
    for rival in columns[1:]:
        is_mostly_known = rival.known_count > len(rival.entries) / 2
        if is_mostly_known and ids_in(rival) != ids_in(likeliest):
            raise _ambiguity_error(path, likeliest, rival)
    return likeliest.entries


def _possible_tables(path: Path) -> list[_Table]:
    """Return a file as one column of whole lines, and as a table under each usual delimiter."""
    require(path.is_file(), f"There is no file of ids {path}. Check the path.")
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        whole_lines = [[line] for line in lines]
        tables = [whole_lines]
        for delimiter in _DELIMITERS:
            tables.append(list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"Cannot read {path} ({error}). Save it as text, in UTF-8.") from error
    return tables


def _id_columns(table: _Table, is_known: Callable[[str], bool]) -> list[_Column]:
    """Return the columns that may hold the ids, likeliest first. There is at least one."""
    rows = [[cell.strip() for cell in row] for row in table]
    header_index = _find_header(rows, is_known)
    if header_index is not None:
        rows = rows[header_index:]  # Any rows above the header are a title.

    columns = []
    for cells in zip_longest(*rows, fillvalue=""):
        heading = ""
        if header_index is not None:
            heading = cells[0]
            if not _ID_HEADING.fullmatch(heading):
                continue
            cells = cells[1:]
        entries = [cell for cell in cells if cell]
        known_count = sum(is_known(entry) for entry in entries)
        columns.append(_Column(heading, known_count, entries))
    if not columns:
        return [_Column(heading="", known_count=0, entries=[])]
    return sorted(columns, key=lambda column: column.evidence, reverse=True)


def _find_header(rows: _Table, is_known: Callable[[str], bool]) -> int | None:
    """Return the index of the first row with a heading such as `id`, unless ids come before it."""
    for index, row in enumerate(rows):
        if any(is_known(cell) for cell in row):
            return None
        if any(_ID_HEADING.fullmatch(cell) for cell in row):
            return index
    return None


def _ambiguity_error(path: Path, first: _Column, second: _Column) -> UserError:
    """Return the error for two columns that hold different ids of the data set."""
    if first.heading:
        return UserError(
            f"Two columns of {path} could be its ids: `{first.heading}` has "
            f"{first_few(first.entries)}; and `{second.heading}` has {first_few(second.entries)}. "
            "Delete the wrong column, or change its heading to `note`."
        )
    return UserError(
        f"Two columns of {path} could be its ids: {first_few(first.entries)}; and "
        f"{first_few(second.entries)}. Give the heading `id` to the right one, or keep it alone."
    )


def resolve_entry(entry: str, ids: Container[str], suffix: str = "") -> str:
    """Return the id that an entry of a list stands for, or the entry itself if there is none.

    An entry may be the name of an image's file, such as `./train/0_rgb.png` for the id `train/0`.

    Args:
        suffix: What the name of an image's file adds to its id, such as `_rgb`.
    """
    name = unicodedata.normalize("NFC", entry)
    path = name.replace("\\", "/").removeprefix("./")
    path = path.removeprefix("'")  # Our CSV files put one before text that looks like a formula.
    stem, dot, extension = path.rpartition(".")
    if dot + extension.lower() not in IMAGES:
        stem = path
    for candidate in name, path, stem, stem.removesuffix(suffix):
        if candidate in ids:
            return candidate
    return entry


def resolve_entries(
    listed: Iterable[str], ids: Collection[str], what: str, where: str, suffix: str = ""
) -> set[str]:
    """Return the ids that a list's entries stand for. An empty list or an unknown id is refused.

    Args:
        what: What an error message calls the list, such as its path.
        where: What an error message calls the owner of `ids`, such as "the training split".
        suffix: What the name of an image's file adds to its id.
    """
    resolved = [resolve_entry(entry, ids, suffix) for entry in listed]
    require(bool(resolved), f"{what} lists no id. Add some, or remove it.")
    unknown = [entry for entry in resolved if entry not in ids]
    if not unknown:
        return set(resolved)

    message = f"{what} lists {first_few(unknown)}, which {where} does not have."
    if ids:
        message += f" Its ids are like '{min(ids)}'."
    may_have_heading = resolved[0] not in ids and len(unknown) < len(resolved)
    if may_have_heading:
        message += f" If '{resolved[0]}' is a heading, change it to `id`."
    raise UserError(message)
