"""The columns of a table for a paper: which metrics a board shows, and their cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pixeldoubt.errors import require
from pixeldoubt.metrics.glossary import NEITHER, score_in
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.paper_rows import BoardRows, Row, own_values
from pixeldoubt.reporting.leaderboard.paper_style import Style
from pixeldoubt.reporting.leaderboard.published import published_beside
from pixeldoubt.reporting.leaderboard.ranks import MethodRow, SeedSummary, standings_by
from pixeldoubt.reporting.leaderboard.ties import tied_for_best
from pixeldoubt.reporting.map_names import has_one_for_each_map, metric_on
from pixeldoubt.reporting.metric_names import is_share, title_of, with_arrow
from pixeldoubt.reporting.record_text import decimals_for
from pixeldoubt.reporting.table_model import Column, TableCell

_COLUMNS_ON_A_PAGE = 5
_LEAST_COLUMNS_OF_A_BOARD = 2
_DETECTION_METRICS = "ood_ap", "ood_fpr95", "ood_auroc"
_RANKING_METRICS = "ause", "error_auroc", "aurc"


@dataclass(frozen=True)
class FilledColumn:
    """A column of one board, with its cells."""

    board: Board
    column: Column
    cells: Mapping[Row, TableCell]
    metric: str = ""
    """The metric that the heading names. It has no score if a column Score names each row's."""
    measured_as: Mapping[Row, str] = field(default_factory=dict)
    """The name that each cell's value has in its record."""
    in_percent: bool = False
    decimals: int = 0


def columns_of(board: Board, rows: BoardRows, style: Style, board_count: int) -> list[FilledColumn]:
    """Return a column for each chosen metric that the board has, or else for its usual metrics.

    Unless scores are rows, a column Score may come first, and name each method's score.
    """
    metrics = style.columns or _usual_metrics(board, rows, style, board_count)
    require(
        len(style.digits) in (0, 1, len(metrics)),
        f"--digits takes one number, or one for each of the {len(metrics)} columns.",
    )

    columns = []
    is_score_shared = _is_score_shared(board, metrics, style)
    needing_score = [metric for metric in metrics if is_score_shared or board.mixes_scores(metric)]
    if needing_score and not style.scores_as_rows:
        columns.append(_score_column(board, rows, needing_score[0]))

    for index, metric in enumerate(metrics):
        decimals = style.digits[index % len(style.digits)] if style.digits else None
        column = _metric_column(board, rows, metric, style, decimals, is_score_shared)
        if column.cells:
            columns.append(column)
    return columns


def _is_score_shared(board: Board, metrics: Sequence[str], style: Style) -> bool:
    """Return whether a column Score names the map of all these metrics, and no heading does."""
    if style.scores_as_rows:
        return False
    if all(board.has_stand_in(metric) for metric in metrics):
        return True
    scores = {score_in(metric) for metric in metrics}
    if len(scores) > 1 or None in scores:
        return False
    if style.published and published_beside(board.contest):
        return True  # A heading that named our score would be false of the published rows.
    return not style.columns  # The usual columns fit a page only with short headings.


def _usual_metrics(board: Board, rows: BoardRows, style: Style, board_count: int) -> list[str]:
    """Return as many of a board's main metrics as fit in its share of a page."""
    width = _COLUMNS_ON_A_PAGE
    if any(len(method.entries) > 1 for method in board.methods):
        width -= 1  # for the spreads
    if style.scores_as_rows:
        width -= 1  # for the column Score
    count = max(width // board_count, _LEAST_COLUMNS_OF_A_BOARD)
    if board.contest.task == "anomaly":
        count = min(count, len(_DETECTION_METRICS))

    metrics = []
    if style.scores_as_rows:
        metrics = _metrics_of_maps(rows)
    metrics = metrics or _main_metrics(board, count)
    if style.published and board.contest.task == "anomaly":
        metrics = [metric for metric in metrics if score_in(metric) == score_in(metrics[0])]
    elif style.published:
        published = [name for table in published_beside(board.contest) for name in table.metrics]
        metrics = [name for name in published if name in board.metrics] + metrics
    return list(dict.fromkeys(metrics))[:count]


def _main_metrics(board: Board, count: int) -> list[str]:
    metrics = board.headline(count)
    # Any other metric would need a long heading, to say that Score does not apply to it.
    with_stand_in = [metric for metric in metrics if board.has_stand_in(metric)]
    return with_stand_in or metrics


def _metrics_of_maps(rows: BoardRows) -> list[str]:
    """Return the metrics by which maps are compared: as detectors, or else as rankings of error."""
    for metrics in _DETECTION_METRICS, _RANKING_METRICS:
        present = [metric for metric in metrics if _on_each_rows_map(rows, metric)]
        if present:
            return present
    return []


def _score_column(board: Board, rows: BoardRows, metric: str) -> FilledColumn:
    """Return the column that names the map on which each method's metric is measured."""
    cells = {
        row: TableCell(method.map_title_of(metric))
        for row, method in rows.items()
        if metric in method.scores
    }
    return FilledColumn(board, Column("Score", is_number=False), cells)


def _on_each_rows_map(rows: BoardRows, metric: str) -> dict[Row, str]:
    """Return the name of a metric on each row's map, for the rows whose method has that metric."""
    names = {}
    for row, method in rows.items():
        name = metric_on(metric, row.map_name)
        if row.map_name and name in own_values(method):
            names[row] = name
    return names


def _metric_column(
    board: Board,
    rows: BoardRows,
    metric: str,
    style: Style,
    decimals: int | None,
    is_score_shared: bool,
) -> FilledColumn:
    """Return the column of one metric. Without `decimals`, a mean has about three digits."""
    if style.scores_as_rows and has_one_for_each_map(metric):
        measured_as = _on_each_rows_map(rows, metric)
        methods = {row: _with_only(rows[row], name, metric) for row, name in measured_as.items()}
        title = title_of(metric)
    else:
        methods = {row: method for row, method in rows.items() if metric in method.scores}
        measured_as = {row: method.measured_as(metric) for row, method in methods.items()}
        title = board.title_of(metric)
    meaning = board.meaning_of(metric)

    heading_metric = metric
    if is_score_shared:
        heading_metric = metric.removesuffix(f"_{score_in(metric)}")
        title = title_of(heading_metric)
    if (style.scores_as_rows or style.published) and board.contest.task == "anomaly":
        title = title.removeprefix("OOD ")  # An anomaly set has no other metrics.
    in_percent = style.percent and is_share(metric)
    if in_percent:
        title += " (%)"

    factor = 100 if in_percent else 1
    if decimals is None:
        decimals = decimals_for(factor * method.scores[metric].mean for method in methods.values())
    in_bold = _methods_in_bold(dict.fromkeys(methods.values()), metric, meaning.better)
    cells = {}
    for row, method in methods.items():
        cell = _cell(method.scores[metric], factor, decimals, style.intervals)
        cells[row] = replace(cell, emphasis="bold") if method in in_bold else cell
    column = Column(with_arrow(title, meaning))
    return FilledColumn(board, column, cells, heading_metric, measured_as, in_percent, decimals)


def _with_only(method: MethodRow, measured: str, metric: str) -> MethodRow:
    """Return a copy of a method that has only the metric `measured`, renamed to `metric`.

    Such copies let the maps of all methods be ranked against each other under one name.
    """
    entries = [
        replace(
            entry,
            values={metric: entry.values[measured]},
            replicates={metric: entry.replicates[measured]},
        )
        for entry in method.entries
    ]
    return replace(method, entries=entries)


def _cell(summary: SeedSummary, factor: int, decimals: int, with_interval: bool) -> TableCell:
    def rounded(value: float) -> str:
        return f"{factor * value:.{decimals}f}"

    cell = TableCell(rounded(summary.mean))
    if summary.spread is not None:
        cell = replace(cell, spread=rounded(summary.spread))
    if with_interval and summary.interval is not None:
        low, high = summary.interval
        cell = replace(cell, interval=(rounded(low), rounded(high)))
    return cell


def _methods_in_bold(methods: Collection[MethodRow], metric: str, better: int) -> list[MethodRow]:
    """Return the best method, and any that ties with it. A lone method is not bold."""
    if len(methods) < 2 or better == NEITHER:
        return []
    standings = standings_by(list(methods), metric, better)
    if "/" in metric and any(standing.interval is None for standing in standings.values()):
        return []  # without a paired interval, bold would claim an untested lead
    return tied_for_best(standings)
