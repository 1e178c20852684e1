"""The leaderboard as tables of text, which each format then marks up in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from pixeldoubt.metrics.glossary import Meaning, meaning_of
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.leaderboard.answers import answer_of
from pixeldoubt.reporting.leaderboard.published import Published, published_for
from pixeldoubt.reporting.leaderboard.standings import (
    Board,
    Interval,
    Leaderboard,
    MethodRow,
    Standing,
)
from pixeldoubt.reporting.metric_names import title_of, with_arrow
from pixeldoubt.reporting.tables import decimals_for, number, shared_remarks

METHOD = (
    "A row is a method: the mean over its seeds, ± their standard deviation, and below them the "
    "95% interval of that mean over the images. Its place is by that mean alone. Its rank spans "
    "the places that the 95% intervals of paired differences, over both images and seeds, leave "
    "open; a method's own spread never earns it a tie with a better one. The best mean is bold, "
    "and one that ties with it is in italics. With one seed, a lead says nothing of how another "
    "training would go; with two, nearly everything ties."
)
_MAIN_METRICS, _PLOT_WIDTH = 6, 600

Emphasis = Literal["bold", "italic"]


@dataclass(frozen=True)
class Cell:
    text: str
    below: str = ""
    emphasis: Emphasis | None = None
    order: float | None = None
    """What a column of numbers sorts by, best first. One that has none comes last."""
    standing: Sequence["Cell"] = ()
    """The row's place, rank and gap, if the table were ranked by this column."""


@dataclass(frozen=True)
class Column:
    key: str
    """Its name in a URL: for a metric, that of the records."""
    title: str
    is_number: bool = True
    is_minor: bool = False
    """Shown only on request."""
    meaning: Meaning | None = None
    answer: str = ""
    """Who leads, if the table were ranked by this column."""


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
        columns = [Column(title.lower(), title, is_number=False) for title in titles]
        yield Table("", "Not ranked", "These cannot be compared with the others.", columns, rows)


def leading(tables: Sequence[Table]) -> list[Table]:
    """Those that the page opens with: for each data set, the one that has most methods."""
    by_dataset = groupby((x for x in tables if x.board), lambda table: table.dataset)
    return [
        max(each, key=lambda x: (bool(x.board and not x.board.contest.is_shifted), len(x.rows)))
        for _, each in by_dataset
    ]


def _ranked(board: Board) -> Table:
    main = board.headline(_MAIN_METRICS)
    metrics = list(dict.fromkeys([*main, *board.metrics]))
    columns = [Column("place", "Place"), Column("method", "Method", is_number=False)]
    columns += [Column("rank", "Rank"), Column("gap", "Gap to the best")]
    for name in metrics:
        meaning, answer = board.meaning_of(name), name in board.standings and answer_of(board, name)
        title = with_arrow(board.title_of(name), meaning)
        columns.append(Column(name, title, True, name not in main, meaning, answer or ""))
    columns.append(Column("seeds", "Seeds"))
    for title in "Parameters", "Passes", "Seconds per image":
        columns.append(Column(title.split()[0].lower(), title, is_minor=True))

    scores = [_scores(board, name) for name in metrics]
    rows = []
    for method, *cells in zip(board.methods, *scores, strict=True):
        place, rank, gap = _standing(board, board.ranked_by, method)
        label = Cell(method.label, method.entries[0].description)
        rows.append([place, label, rank, gap, *cells, *_facts(method)])
    remarks = {x.label: x.notes + _about(x) for x in board.methods}
    return Table(
        board.contest.dataset,
        board.title,
        answer_of(board, board.ranked_by),
        columns,
        rows,
        [*shared_remarks(remarks), f"Data fingerprint {board.contest.fingerprint}."],
        board=board,
        charts=_quality_and_cost(board, main),
    )


def _about(method: MethodRow) -> list[str]:
    stated = {True: "Pretrained.", False: "Not pretrained.", None: "Pretraining is not stated."}
    times = [f"Timed on {' and '.join(method.hardware)}."] * bool(method.hardware)
    warnings = [f"Warnings: {', '.join(method.warnings)}."] * bool(method.warnings)
    return [stated[method.entries[0].pretrained], *warnings, *times]


def _standing(board: Board, metric: str, method: MethodRow) -> tuple[Cell, ...]:
    if (standing := board.standings.get(metric, {}).get(method)) is None:
        return (Cell("–"),) * 3
    ranks = "–".join(map(str, dict.fromkeys([standing.best, standing.worst])))
    digits = _digits(board, metric)
    gap = f"{'tie, ' * standing.is_tie}{standing.gap:+.{digits}f}"
    texts = (
        (str(standing.place), ""),
        (ranks, ""),
        ("–", "") if standing.is_leader else (gap, _ends(standing.interval, digits)),
    )
    return tuple(Cell(top, below, order=standing.place) for top, below in texts)


def _scores(board: Board, metric: str) -> Iterator[Cell]:
    digits = _digits(board, metric)
    for method in board.methods:
        standing = board.standings.get(metric, {}).get(method)
        ranked = _standing(board, metric, method) if metric in board.standings else ()
        if (score := method.scores.get(metric)) is None:
            yield Cell("–", standing=ranked)
            continue
        spread = "" if score.spread is None else f" ± {score.spread:.{digits}f}"
        yield Cell(
            f"{score.mean:.{digits}f}{spread}",
            _ends(score.interval, digits),
            _emphasis(standing) if standing and len(board.methods) > 1 else None,
            order=board.meaning_of(metric).shortfall(score.mean),
            standing=ranked,
        )


def _digits(board: Board, metric: str) -> int:
    return decimals_for(x.scores[metric].mean for x in board.methods if metric in x.scores)


def _emphasis(standing: Standing) -> Emphasis | None:
    if not standing.gap:
        return "bold"
    return "italic" if standing.is_tie else None


def _facts(method: MethodRow) -> list[Cell]:
    first, seconds = method.entries[0], method.seconds
    count, seeds, lost = first.parameters, len(method.entries), len(method.diverged)
    return [
        Cell(f"{seeds} of {seeds + lost}" if lost else str(seeds), order=seeds),
        Cell(f"{count / 1e6:.3g} M" if count else "–", order=count),
        Cell(str(first.traits["T"]), order=first.traits["T"]),
        Cell(number(seconds, 3), order=seconds),
    ]


def _quality_and_cost(board: Board, main: Sequence[str]) -> list[Chart]:
    """A method has the same number in each: that of its row."""
    charts = []
    for metric in dict.fromkeys([board.ranked_by, *main[:1]]):
        series = [
            Series(
                method.label,
                [Point(method.seconds, score.mean, *(score.interval or ()))],
                "marks",
                row,
            )
            for row, method in enumerate(board.methods, start=1)
            if method.seconds and (score := method.scores.get(metric))
        ]
        label = with_arrow(board.title_of(metric), board.meaning_of(metric))
        chart = Chart(
            board.title, "seconds per image", label, series, log_x=True, width=_PLOT_WIDTH
        )
        charts += [chart] * (len(series) > 1)
    return charts


def _published(dataset: str, table: Published) -> Table:
    meanings = {name: meaning_of(name) or Meaning("") for name in table.metrics}
    columns = [Column(k, with_arrow(title_of(k), x), meaning=x) for k, x in meanings.items()]

    def cell(meaning: Meaning, text: str) -> Cell:
        return Cell(text, order=meaning.shortfall(float(text)) if text[-1].isdigit() else None)

    return Table(
        dataset,
        f"{dataset}: published figures",
        f"From {table.source}, and not measured here. {table.differences}",
        [Column("method", "Method", is_number=False), *columns],
        [[Cell(name), *map(cell, meanings.values(), x)] for name, x in table.methods.items()],
        link=table.link,
    )


def _ends(ends: Interval, digits: int) -> str:
    return "" if ends is None else f"[{ends[0]:.{digits}f}, {ends[1]:.{digits}f}]"
