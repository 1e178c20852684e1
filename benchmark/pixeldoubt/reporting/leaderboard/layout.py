"""The leaderboard as tables of text, which each format then marks up in its own way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from pixeldoubt.metrics.glossary import HIGHER, LOWER
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.leaderboard.published import Published, published_for
from pixeldoubt.reporting.leaderboard.standings import (
    Board,
    Interval,
    Leaderboard,
    Method,
    Standing,
)
from pixeldoubt.reporting.tables import number, shared_remarks

METHOD = (
    "A row is a method: the mean over its seeds, ± their standard deviation, and below them the "
    "95% interval of that mean over the images. Its place is by that mean alone. Its rank spans "
    "the places that the 95% intervals of paired differences, over both images and seeds, leave "
    "open; a method's own spread never earns it a tie with a better one. The best mean is bold, "
    "and one that ties with it is in italics. With one seed, a lead says nothing of how another "
    "training would go; with two, nearly everything ties."
)
_FACTS = "Seeds", "Pretrained", "Parameters", "Passes", "Seconds per image"
_ARROWS = {HIGHER: " ↑", LOWER: " ↓"}

Emphasis = Literal["bold", "italic"]


@dataclass(frozen=True)
class Cell:
    text: str
    below: str = ""
    emphasis: Emphasis | None = None
    order: float | None = None
    """What the column sorts by, least first, if not by its text."""
    standing: Sequence["Cell"] = ()
    """The row's place, rank and gap, if the table were ranked by this column."""


@dataclass(frozen=True)
class Column:
    title: str
    is_number: bool = True
    is_minor: bool = False
    """Shown only on request."""
    metric: str = ""


@dataclass(frozen=True)
class Table:
    dataset: str
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    remarks: Sequence[str] = ()
    link: str = ""
    board: Board | None = None
    charts: Sequence[Chart] = ()


def tables_of(leaderboard: Leaderboard) -> Iterator[Table]:
    for dataset, boards in groupby(leaderboard.boards, lambda board: board.contest.dataset):
        yield from map(_ranked, boards)
        yield from (_published(dataset, table) for table in published_for(dataset))
    if leaderboard.unranked:
        titles = "Record", "Method", "Scored on", "Why"
        rows = [list(map(Cell, record)) for record in leaderboard.unranked]
        caption = "These cannot be compared with the others."
        yield Table("", "Not ranked", caption, [Column(x, is_number=False) for x in titles], rows)


def _ranked(board: Board) -> Table:
    metrics = list(dict.fromkeys([*board.headline, *board.metrics]))
    columns = [Column("Place"), Column("Method", is_number=False)]
    columns += [Column("Rank", is_number=False), Column("Gap to the best")]
    for name in metrics:
        title = name + _ARROWS.get(board.meaning_of(name).better, "")
        columns.append(Column(title, is_minor=name not in board.headline, metric=name))
    columns += [*map(Column, _FACTS), Column("Warnings", is_number=False)]

    rows = []
    for method in board.methods:
        place, rank, gap = _standing(board.standings.get(board.ranked_by, {}).get(method))
        scores = [_score(board, method, name) for name in metrics]
        rows.append([place, Cell(method.label), rank, gap, *scores, *_facts(method)])
    contest = board.contest
    caption = f"Data fingerprint {contest.fingerprint}."
    caption += f" Places, ranks and gaps are by {board.ranked_by}." if board.ranked_by else ""
    times = {
        x.label: [f"Timed on {' and '.join(x.hardware)}."] for x in board.methods if x.hardware
    }
    remarks = {x.label: x.notes + times.get(x.label, []) for x in board.methods}
    charts = _quality_and_cost(board)
    return Table(
        contest.dataset,
        _title(board),
        caption,
        columns,
        rows,
        shared_remarks(remarks),
        board=board,
        charts=charts,
    )


def _title(board: Board) -> str:
    return f"{board.contest.title}, protocol {board.contest.protocol}"


def _standing(standing: Standing | None) -> tuple[Cell, ...]:
    if standing is None:
        return (Cell("–", order=math.inf),) * 3
    ranks = "–".join(map(str, dict.fromkeys([standing.best, standing.worst])))
    gap = f"{'+' if standing.gap >= 0 else ''}{number(standing.gap, 3)}"
    text, ends = f"tie ({gap})" if standing.is_tie else gap, _ends(standing.interval, 3)
    texts = (
        (str(standing.place), ""),
        (ranks, ""),
        ("–", "") if standing.is_leader else (text, ends),
    )
    return tuple(Cell(top, below, order=standing.place) for top, below in texts)


def _score(board: Board, method: Method, metric: str) -> Cell:
    standing = board.standings.get(metric, {}).get(method)
    ranked = _standing(standing) if metric in board.standings else ()
    if (score := method.scores.get(metric)) is None:
        return Cell("–", order=math.inf, standing=ranked)
    spread = "" if score.spread is None else f" ± {number(score.spread, 2)}"
    return Cell(
        number(score.mean) + spread,
        _ends(score.interval, 4),
        _emphasis(standing) if standing and len(board.methods) > 1 else None,
        order=-score.mean if board.meaning_of(metric).better == HIGHER else score.mean,
        standing=ranked,
    )


def _emphasis(standing: Standing) -> Emphasis | None:
    if not standing.gap:
        return "bold"
    return "italic" if standing.is_tie else None


def _facts(method: Method) -> list[Cell]:
    first, seconds = method.entries[0], method.seconds
    count, seeds, lost = first.parameters, len(method.entries), len(method.diverged)
    return [
        Cell(f"{seeds} of {seeds + lost}" if lost else str(seeds), order=seeds),
        Cell({True: "yes", False: "no", None: "not stated"}[first.pretrained]),
        Cell(f"{count / 1e6:.3g} M" if count else "–", order=count or math.inf),
        Cell(str(first.traits["T"]), order=first.traits["T"]),
        Cell(number(seconds, 3), order=seconds or math.inf),
        Cell(", ".join(method.warnings) or "none"),
    ]


def _quality_and_cost(board: Board) -> list[Chart]:
    charts = []
    for metric in dict.fromkeys([board.ranked_by, *board.headline[:1]]):
        series = [
            Series(method.label, [Point(method.seconds, score.mean, *(score.interval or ()))])
            for method in sorted(board.methods, key=lambda x: x.label)  # for the same colours
            if method.seconds and (score := method.scores.get(metric))
        ]
        charts.append(Chart(_title(board), "seconds per image", metric, series, log_x=True))
    return [chart for chart in charts if not chart.is_empty]


def _published(dataset: str, table: Published) -> Table:
    return Table(
        dataset,
        f"{dataset}: published figures",
        f"From {table.source}, and not measured here. {table.differences}",
        [Column("Method", is_number=False), *map(Column, table.metrics)],
        [[Cell(name), *map(Cell, figures)] for name, figures in table.methods.items()],
        link=table.link,
    )


def _ends(ends: Interval, digits: int) -> str:
    return "" if ends is None else f"[{number(ends[0], digits)}, {number(ends[1], digits)}]"
