"""A table of the leaderboard, with all that is shown around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pixeldoubt.reporting.charts import Chart
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.table_model import Column, Table

METHOD_COLUMN = Column("Method", key="method", is_number=False)


@dataclass(frozen=True, kw_only=True)
class LeaderboardTable(Table):
    """A board, a data set's published figures, or the list of unranked records."""

    dataset: str = ""
    board: Board | None = None
    """The board whose methods are the rows. Published figures and unranked records have none."""
    caveats: Sequence[str] = ()
    """What nobody should read the figures without. Unlike the remarks, these are never folded."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The address of each paper whose figures are in the table, by the text of its link."""
    remarks: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    charts_caption: str = ""
