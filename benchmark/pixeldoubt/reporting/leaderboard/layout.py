"""The leaderboard as tables of text, which each format then marks up in its own way."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pixeldoubt.reporting.leaderboard.answers import answer_of, caveats_of
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.cost_charts import cost_charts
from pixeldoubt.reporting.leaderboard.leaderboard_table import METHOD_COLUMN, LeaderboardTable
from pixeldoubt.reporting.leaderboard.published_table import published_table
from pixeldoubt.reporting.leaderboard.ranks import Interval, MethodRow
from pixeldoubt.reporting.leaderboard.standings import Leaderboard, Unranked
from pixeldoubt.reporting.leaderboard.ties import tied_for_best
from pixeldoubt.reporting.metric_names import with_arrow
from pixeldoubt.reporting.record_text import number, shared_remarks
from pixeldoubt.reporting.table_model import NO_VALUE, Column, Emphasis, TableCell, plain_row

HOW_TO_READ = (
    "A row is a method. A cell has the mean over its seeds ± their standard deviation, and below "
    "them the 95% interval of that mean over the images. The best mean is bold. A method ties with "
    "the best, and is in italics, if the 95% interval of its gap holds 0. That interval is paired, "
    "and covers both images and seeds. A method's place is by its mean alone. A rank of 2–4 means "
    "that the paired tests cannot tell the method from those in places 2 to 4. A method whose "
    "seeds vary a lot can tie with the best, but never gets a better rank that way. With one seed, "
    "a lead says nothing of how another training would go. With two, nearly everything ties."
)
_MAIN_METRICS = 6

_STANDING_COLUMNS = (
    Column("Place", key="place"),
    METHOD_COLUMN,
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


def tables_of(leaderboard: Leaderboard) -> Iterator[LeaderboardTable]:
    """Yield each data set's boards and published figures, and last the unranked records."""
    for dataset, group in groupby(leaderboard.boards, key=lambda board: board.contest.dataset):
        boards = list(group)
        for board in boards:
            yield _board_table(board)
        if published := published_table(dataset, boards):
            yield published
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
        label = TableCell(method.label, below=_description_of(board, method))
        scores = [_score_cell(board, method, metric) for metric in metrics]
        rows.append([place, label, rank, gap, *scores, *_cost_cells(method)])

    remarks = shared_remarks({method.label: _remarks_on(method) for method in board.methods})
    costs = cost_charts(board, [board.ranked_by, *main_metrics[:1]])
    return LeaderboardTable(
        title=board.title,
        caption=answer_of(board, board.ranked_by),
        columns=[*_STANDING_COLUMNS, *metric_columns, *_COST_COLUMNS],
        rows=rows,
        dataset=board.contest.dataset,
        board=board,
        caveats=caveats_of(board),
        remarks=[*remarks, f"Data fingerprint {board.contest.fingerprint}."],
        charts=costs.charts,
        charts_caption=costs.caption,
    )


def _description_of(board: Board, method: MethodRow) -> str:
    """Return what a method is, and its own score if the rows have different ones."""
    description = method.entries[0].description
    mixed = [metric for metric in method.scores if board.mixes_scores(metric)]
    if mixed:
        description += f" Its own score is its {method.map_title_of(mixed[0])} map."
    return description


def _metric_column(board: Board, metric: str, is_minor: bool) -> Column:
    meaning = board.meaning_of(metric)
    return Column(
        with_arrow(board.title_of(metric), meaning),
        is_minor=is_minor,
        key=metric,
        meaning=meaning,
        answer=answer_of(board, metric) if board.standings_shown_for(metric) else "",
    )


def _standing_cells(board: Board, method: MethodRow, metric: str) -> list[TableCell]:
    """Return a method's place, its range of ranks and its gap to the leader, by one metric."""
    standings = board.standings_shown_for(metric) if metric else {}
    standing = standings.get(method)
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
        if method in tied_for_best(standings):
            gap = f"tie, {gap}"
    return [
        TableCell(str(standing.place), sort_key=standing.place),
        TableCell(ranks, sort_key=standing.place),
        TableCell(gap, below=gap_interval, sort_key=standing.place),
    ]


def _score_cell(board: Board, method: MethodRow, metric: str) -> TableCell:
    """Return a method's mean and spread over seeds, with the interval of that mean below."""
    standing = _standing_cells(board, method, metric) if board.standings_shown_for(metric) else []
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
    standings = board.standings_shown_for(metric)
    standing = standings.get(method)
    if standing is None or len(board.methods) == 1:
        return None
    if standing.gap == 0:
        return "bold"
    return "italic" if method in tied_for_best(standings) else None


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
    seconds = number(method.seconds, digits=3)
    return [
        TableCell(seeds_text, sort_key=seeds),
        TableCell(f"{parameters / 1e6:.3g} M" if parameters else NO_VALUE, sort_key=parameters),
        TableCell(str(passes), sort_key=passes),
        TableCell(seconds, below=" and ".join(method.hardware), sort_key=method.seconds),
    ]


def _remarks_on(method: MethodRow) -> list[str]:
    remarks = [*method.notes, _PRETRAINING[method.entries[0].pretrained]]
    if method.warnings:
        remarks.append(f"Warnings: {', '.join(method.warnings)}.")
    if method.hardware:
        remarks.append(f"Timed on {' and '.join(method.hardware)}.")
    return remarks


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
