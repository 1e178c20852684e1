"""The model of a table that the leaderboard, the findings and tables for papers share.

A table holds plain text. Each format escapes it: see `table_formats.py`, and the HTML templates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pixeldoubt.metrics.glossary import Meaning

NO_VALUE = "–"
"""The text of a cell that has no value."""

Emphasis = Literal["bold", "italic"]


@dataclass(frozen=True)
class TableCell:
    """One cell of a table. Its numbers are already rounded."""

    text: str
    emphasis: Emphasis | None = None
    spread: str = ""
    """A standard deviation, which follows the text after ± and is never emphasised."""
    below: str = ""
    """A second line in small type, such as an interval. LaTeX and CSV leave it out."""
    sort_key: float | None = None
    """What the leaderboard's page sorts numbers by, best first. A cell without one comes last."""
    standing: Sequence["TableCell"] = ()
    """The row's place, rank and gap, which that page shows when it is ranked by this column."""


@dataclass(frozen=True)
class Column:
    """The heading of a column. Only the leaderboard's page uses the last three fields."""

    title: str
    is_number: bool = True
    is_minor: bool = False
    """Whether the column is shown only on request. Markdown leaves such a column out."""
    key: str = ""
    """The column's name in a URL. For a metric, it is the name that records use."""
    meaning: Meaning | None = None
    answer: str = ""
    """The sentences that say who leads when the table is ranked by this column."""


class ColumnGroup(NamedTuple):
    """A heading above several neighbouring columns."""

    title: str
    width: int
    """The number of columns that it spans."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """Columns, and rows that have one cell for each column."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[TableCell]]
    title: str = ""
    caption: str = ""
    groups: Sequence[ColumnGroup] = ()
    """If there are any, they span all the columns but the first, from left to right."""


def text_columns(*titles: str) -> list[Column]:
    """Return a column of text for each title."""
    return [Column(title, is_number=False) for title in titles]


def plain_row(*texts: str) -> list[TableCell]:
    """Return a row of cells that hold nothing but these texts."""
    return [TableCell(text) for text in texts]
