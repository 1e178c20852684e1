"""The leaderboard as tables of text, which each format then marks up in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from pixeldoubt.metrics.glossary import Meaning, meaning_of
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.leaderboard.answers import answer_of
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.published import Published, published_for
from pixeldoubt.reporting.leaderboard.ranks import Interval, MethodRow
from pixeldoubt.reporting.leaderboard.standings import Leaderboard, Unranked
from pixeldoubt.reporting.leaderboard.ties import tied_for_best
from pixeldoubt.reporting.metric_names import title_of, with_arrow
from pixeldoubt.reporting.record_text import number, shared_remarks
from pixeldoubt.reporting.table_model import (
    NO_VALUE,
    Column,
    Emphasis,
    Table,
    TableCell,
    plain_row,
)

HOW_TO_READ = (
    "A row is a method: the mean over its seeds, ± their standard deviation, and below them the "
    "95% interval of that mean over the images. Its place is by that mean alone. Its rank spans "
    "the places that the 95% intervals of paired differences, over both images and seeds, leave "
    "open; a method's own spread never earns it a tie with a better one. The best mean is bold, "
    "and one that ties with it is in italics. With one seed, a lead says nothing of how another "
    "training would go; with two, nearly everything ties."
)
_MAIN_METRICS = 6
_CHART_WIDTH = 600

_METHOD_COLUMN = Column("Method", key="method", is_number=False)
_STANDING_COLUMNS = (
    Column("Place", key="place"),
    _METHOD_COLUMN,
    Column("Rank", key="rank"),
    Column("Gap to the best", key="gap"),
)
_COST_COLUMNS = (
    Column("Seeds", key="seeds"),
    Column("Parameters", key="parameters", is_minor=True),
    Column("Passes", key="passes", is_minor=True),
    Column("Seconds per image", key="seconds", is_minor=True),
)
_PRETRAINING = {True: "Pretrained.", False: "Not pretrained.", None: "Pretraining is not stated."}


@dataclass(frozen=True, kw_only=True)
class LeaderboardTable(Table):
    """A table of the leaderboard, with what is shown around it."""

    dataset: str = ""
    board: Board | None = None
    """The board whose methods are the rows. Published figures and unranked records have none."""
    link: str = ""
    """The address of the paper that published the figures."""
    remarks: Sequence[str] = ()
    charts: Sequence[Chart] = ()


def tables_of(leaderboard: Leaderboard) -> Iterator[LeaderboardTable]:
    """Yield each data set's boards and published figures, and last the unranked records."""
    for dataset, boards in groupby(leaderboard.boards, key=lambda board: board.contest.dataset):
        for board in boards:
            yield _board_table(board)
        for published in published_for(dataset):
            yield _published_table(dataset, published)
    if leaderboard.unranked:
        yield _unranked_table(leaderboard.unranked)


def leading(tables: Sequence[LeaderboardTable]) -> list[LeaderboardTable]:
    """Return the tables that the page opens with.

    For each data set, that is the board with the most methods. A shifted board is taken only if
    the data set has no other.
    """
    boards = [table for table in tables if table.board]
    by_dataset = groupby(boards, key=lambda table: table.dataset)
    return [max(candidates, key=_prominence) for _, candidates in by_dataset]


def _prominence(table: LeaderboardTable) -> tuple[bool, int]:
    is_unshifted = table.board is not None and not table.board.contest.is_shifted
    return is_unshifted, len(table.rows)


def _board_table(board: Board) -> LeaderboardTable:
    """Return a row for each method: its standing, every metric, and its cost."""
    main_metrics = board.headline(_MAIN_METRICS)
    metrics = list(dict.fromkeys([*main_metrics, *board.metrics]))
    metric_columns = [
        _metric_column(board, metric, is_minor=metric not in main_metrics) for metric in metrics
    ]

    rows = []
    for method in board.methods:
        place, rank, gap = _standing_cells(board, method, board.ranked_by)
        label = TableCell(method.label, below=method.entries[0].description)
        scores = [_score_cell(board, method, metric) for metric in metrics]
        rows.append([place, label, rank, gap, *scores, *_cost_cells(method)])

    remarks = shared_remarks({method.label: _remarks_on(method) for method in board.methods})
    return LeaderboardTable(
        title=board.title,
        caption=answer_of(board, board.ranked_by),
        columns=[*_STANDING_COLUMNS, *metric_columns, *_COST_COLUMNS],
        rows=rows,
        dataset=board.contest.dataset,
        board=board,
        remarks=[*remarks, f"Data fingerprint {board.contest.fingerprint}."],
        charts=_cost_charts(board, [board.ranked_by, *main_metrics[:1]]),
    )


def _metric_column(board: Board, metric: str, is_minor: bool) -> Column:
    meaning = board.meaning_of(metric)
    return Column(
        with_arrow(board.title_of(metric), meaning),
        is_minor=is_minor,
        key=metric,
        meaning=meaning,
        answer=answer_of(board, metric) if metric in board.standings else "",
    )


def _standing_cells(board: Board, method: MethodRow, metric: str) -> list[TableCell]:
    """Return a method's place, its range of ranks and its gap to the leader, by one metric."""
    standing = board.standing_of(method, metric)
    if standing is None:
        return plain_row(NO_VALUE, NO_VALUE, NO_VALUE)

    ranks = str(standing.best)
    if standing.worst != standing.best:
        ranks += f"–{standing.worst}"

    gap = NO_VALUE
    gap_interval = ""
    if not standing.is_leader:
        decimals = board.decimals[metric]
        gap = f"{standing.gap:+.{decimals}f}"
        gap_interval = _interval_text(standing.interval, decimals)
        if method in tied_for_best(board.standings[metric]):
            gap = f"tie, {gap}"
    return [
        TableCell(str(standing.place), sort_key=standing.place),
        TableCell(ranks, sort_key=standing.place),
        TableCell(gap, below=gap_interval, sort_key=standing.place),
    ]


def _score_cell(board: Board, method: MethodRow, metric: str) -> TableCell:
    """Return a method's mean and spread over seeds, with the interval of that mean below."""
    standing = _standing_cells(board, method, metric) if metric in board.standings else []
    score = method.scores.get(metric)
    if score is None:
        return TableCell(NO_VALUE, standing=standing)

    decimals = board.decimals[metric]
    text = f"{score.mean:.{decimals}f}"
    if score.spread is not None:
        text += f" ± {score.spread:.{decimals}f}"
    return TableCell(
        text,
        emphasis=_emphasis_of(board, method, metric),
        below=_interval_text(score.interval, decimals),
        sort_key=board.meaning_of(metric).shortfall(score.mean),
        standing=standing,
    )


def _emphasis_of(board: Board, method: MethodRow, metric: str) -> Emphasis | None:
    """Return bold for the best mean, and italics for a tie with it. A lone method gets neither."""
    standing = board.standing_of(method, metric)
    if standing is None or len(board.methods) == 1:
        return None
    if standing.gap == 0:
        return "bold"
    return "italic" if method in tied_for_best(board.standings[metric]) else None


def _interval_text(interval: Interval, decimals: int) -> str:
    if interval is None:
        return ""
    low, high = interval
    return f"[{low:.{decimals}f}, {high:.{decimals}f}]"


def _cost_cells(method: MethodRow) -> list[TableCell]:
    """Return a method's numbers of seeds, parameters and passes, and its time for one image."""
    seeds = len(method.entries)
    seeds_text = f"{seeds} of {seeds + len(method.diverged)}" if method.diverged else str(seeds)
    parameters = method.entries[0].parameters
    passes = method.entries[0].traits["T"]
    return [
        TableCell(seeds_text, sort_key=seeds),
        TableCell(f"{parameters / 1e6:.3g} M" if parameters else NO_VALUE, sort_key=parameters),
        TableCell(str(passes), sort_key=passes),
        TableCell(number(method.seconds, digits=3), sort_key=method.seconds),
    ]


def _remarks_on(method: MethodRow) -> list[str]:
    remarks = [*method.notes, _PRETRAINING[method.entries[0].pretrained]]
    if method.warnings:
        remarks.append(f"Warnings: {', '.join(method.warnings)}.")
    if method.hardware:
        remarks.append(f"Timed on {' and '.join(method.hardware)}.")
    return remarks


def _cost_charts(board: Board, metrics: Sequence[str]) -> list[Chart]:
    """Return a chart of each metric against time, if it has at least two methods to compare."""
    charts = []
    for metric in dict.fromkeys(metrics):
        series = _timed_points(board, metric)
        if len(series) < 2:
            continue
        chart = Chart(
            title=board.title,
            x_label="seconds per image",
            y_label=with_arrow(board.title_of(metric), board.meaning_of(metric)),
            series=series,
            log_x=True,
            width=_CHART_WIDTH,
        )
        charts.append(chart)
    return charts


def _timed_points(board: Board, metric: str) -> list[Series]:
    """Return a point for each method that was timed. Its number in every chart is its row's."""
    series = []
    for row_number, method in enumerate(board.methods, start=1):
        score = method.scores.get(metric)
        if method.seconds and score is not None:
            low, high = score.interval or (None, None)
            point = Point(method.seconds, score.mean, low, high)
            series.append(Series(method.label, [point], style="marks", number=row_number))
    return series


def _published_table(dataset: str, published: Published) -> LeaderboardTable:
    meanings = {metric: meaning_of(metric) or Meaning("") for metric in published.metrics}
    columns = [_METHOD_COLUMN]
    for metric, meaning in meanings.items():
        columns.append(Column(with_arrow(title_of(metric), meaning), key=metric, meaning=meaning))

    rows = []
    for method, figures in published.methods.items():
        row = [TableCell(method)]
        for meaning, figure in zip(meanings.values(), figures, strict=True):
            is_number = figure[-1].isdigit()
            sort_key = meaning.shortfall(float(figure)) if is_number else None
            row.append(TableCell(figure, sort_key=sort_key))
        rows.append(row)
    return LeaderboardTable(
        title=f"{dataset}: published figures",
        caption=f"From {published.source}, and not measured here. {published.differences}",
        columns=columns,
        rows=rows,
        dataset=dataset,
        link=published.link,
    )


def _unranked_table(records: Sequence[Unranked]) -> LeaderboardTable:
    titles = "Record", "Method", "Scored on", "Why"
    return LeaderboardTable(
        title="Not ranked",
        caption="These cannot be compared with the others.",
        columns=[Column(title, key=title.lower(), is_number=False) for title in titles],
        rows=[
            plain_row(record.folder, record.name, record.scored_on, record.reason)
            for record in records
        ],
    )
