"""The model of a table that the leaderboard, the findings and tables for papers share.

A table holds plain text. Each format escapes it: see `table_formats.py`, and the HTML templates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase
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
    interval: tuple[str, str] | None = None
    """The ends of a 95% interval, for a table in a paper. Every format shows them."""
    note: str = ""
    """The text of a footnote. Cells with the same text share one mark."""
    is_repeat: bool = False
    """Whether the text repeats that of the cell above. Only CSV then shows it."""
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
    """Headings above the last columns, from left to right. The first columns are in no group."""
    published_rows: Sequence[Sequence[TableCell]] = ()
    """Rows of figures from papers, which stand below a rule."""

    @property
    def first_grouped(self) -> int:
        """The index of the first column that is in a group."""
        return len(self.columns) - sum(group.width for group in self.groups)

    @property
    def note_marks(self) -> dict[str, str]:
        """The letter that marks each footnote, by its text, in reading order."""
        rows = [*self.rows, *self.published_rows]
        notes = dict.fromkeys(cell.note for row in rows for cell in row if cell.note)
        return {note: _letters(index) for index, note in enumerate(notes)}


def _letters(index: int) -> str:
    """Return a, b … z, aa, bb and so on."""
    laps, position = divmod(index, len(ascii_lowercase))
    return ascii_lowercase[position] * (laps + 1)


def text_columns(*titles: str) -> list[Column]:
    """Return a column of text for each title."""
    return [Column(title, is_number=False) for title in titles]


def plain_row(*texts: str) -> list[TableCell]:
    """Return a row of cells that hold nothing but these texts."""
    return [TableCell(text) for text in texts]
