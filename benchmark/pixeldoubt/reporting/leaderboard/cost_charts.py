"""Charts of quality against time, among the methods that were timed on the same hardware."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.metric_names import with_arrow

_CHART_WIDTH = 600


class CostCharts(NamedTuple):
    """A board's charts, and the sentences that say which of its methods are in them."""

    charts: Sequence[Chart] = ()
    caption: str = ""


def cost_charts(board: Board, metrics: Sequence[str]) -> CostCharts:
    """Return a chart of each metric against time, if it has at least two methods to compare.

    The charts are of the processor and number of threads on which most methods were timed.
    """
    timed = [method for method in board.methods if method.seconds]
    counts = Counter(method.hardware[0] for method in timed if len(method.hardware) == 1)
    if not counts:
        return CostCharts()
    [(hardware, _)] = counts.most_common(1)

    charts = []
    for metric in dict.fromkeys(metrics):
        series = _timed_points(board, metric, hardware)
        if len(series) < 2:
            continue
        chart = Chart(
            title=board.title,
            x_label=f"seconds per image on {hardware}",
            y_label=with_arrow(board.title_of(metric), board.meaning_of(metric)),
            series=series,
            log_x=True,
            width=_CHART_WIDTH,
        )
        charts.append(chart)

    sentences = [f"Each method in the charts was timed on {hardware}."]
    for method in timed:
        if method.hardware != [hardware]:
            other = " and ".join(method.hardware)
            sentences.append(f"“{method.label}” is left out, since it was timed on {other}.")
    return CostCharts(charts, " ".join(sentences))


def _timed_points(board: Board, metric: str, hardware: str) -> list[Series]:
    """Return a point for each method that was timed on this hardware, numbered as its row is."""
    series = []
    for row_number, method in enumerate(board.methods, start=1):
        score = method.scores.get(metric)
        if method.seconds and method.hardware == [hardware] and score is not None:
            low, high = score.interval or (None, None)
            point = Point(method.seconds, score.mean, low, high)
            series.append(Series(method.label, [point], style="marks", number=row_number))
    return series
