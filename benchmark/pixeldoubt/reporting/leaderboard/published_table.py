"""One table of all the published figures of a data set, and where our methods stand among them."""

from collections.abc import Mapping, Sequence

from pixeldoubt.data import load_spec
from pixeldoubt.metrics.glossary import Meaning, meaning_of
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.reporting.leaderboard.answers import caveats_of
from pixeldoubt.reporting.leaderboard.board import OWN_SCORE, Board
from pixeldoubt.reporting.leaderboard.leaderboard_table import METHOD_COLUMN, LeaderboardTable
from pixeldoubt.reporting.leaderboard.published import Published, published_beside, published_for
from pixeldoubt.reporting.leaderboard.ranks import MethodRow, SeedSummary
from pixeldoubt.reporting.metric_names import title_of, with_arrow
from pixeldoubt.reporting.record_text import listed, number
from pixeldoubt.reporting.table_model import NO_VALUE, Column, TableCell

_MAIN_METRIC = "ood_ap"
"""The metric by which the methods on a set of anomalies are compared with published ones."""


def published_table(dataset: str, boards: Sequence[Board]) -> LeaderboardTable | None:
    """Return the table of a data set's published figures, or None if it has none.

    On a set of anomalies, the methods that were measured under the same protocol join the table.
    """
    papers = published_for(dataset)
    if not papers:
        return None
    is_anomaly = load_spec(dataset).is_anomaly
    metrics = list(dict.fromkeys(metric for paper in papers for metric in paper.metrics))
    meanings = {metric: _meaning_of(metric, is_anomaly) for metric in metrics}
    columns = [METHOD_COLUMN]
    for metric, meaning in meanings.items():
        columns.append(Column(with_arrow(title_of(metric), meaning), key=metric, meaning=meaning))

    board = _comparable_board(boards) if is_anomaly else None
    is_of_one_paper = len(papers) == 1 and board is None
    rows = []
    links = {}
    for paper in papers:
        origin = "" if is_of_one_paper else f"From {paper.source}. {paper.differences}"
        for method in paper.methods:
            figures = _figures_of(paper, method)
            cells = [_figure_cell(figures.get(metric), meanings[metric]) for metric in metrics]
            rows.append([TableCell(method, below=origin), *cells])
        links[paper.source if is_of_one_paper else listed(paper.methods)] = paper.link

    if board is not None:
        rows += [_measured_row(board, method, meanings) for method in _ranked_methods(board)]
        rows.sort(key=_best_first)
        caption = _where_we_stand(board, papers, meanings)
    elif is_of_one_paper:
        caption = f"From {papers[0].source}, and not measured here. {papers[0].differences}"
    else:
        caption = "These figures were not measured here."
    return LeaderboardTable(
        title=f"{dataset}: published figures",
        caption=caption,
        caveats=caveats_of(board) if board is not None else (),
        columns=columns,
        rows=rows,
        dataset=dataset,
        links=links,
    )


def _meaning_of(metric: str, is_anomaly: bool) -> Meaning:
    """Return what a published metric means. A paper on anomalies ranks pixels by its own score."""
    of_score = meaning_of(f"{metric}_{NOVELTY}") if is_anomaly else None
    if of_score is None:
        return meaning_of(metric) or Meaning("")
    return of_score._replace(text=of_score.text.replace(f"the score {NOVELTY}", OWN_SCORE))


def _comparable_board(boards: Sequence[Board]) -> Board | None:
    """Return the first board that has a ranked row, and that published figures may stand beside."""
    for board in boards:
        if published_beside(board.contest) and _ranked_methods(board):
            return board
    return None


def _on_own_score(board: Board, metric: str) -> str:
    """Return the board's name for a published metric, on the score that stands for each method."""
    of_objects = f"{metric}_{OBJECT_NOVELTY}"
    return of_objects if of_objects in board.metrics else f"{metric}_{NOVELTY}"


def _ranked_methods(board: Board) -> list[MethodRow]:
    """Return the methods that have a rank by the main metric, best first."""
    return list(board.standings.get(_on_own_score(board, _MAIN_METRIC), ()))


def _figures_of(paper: Published, method: str) -> dict[str, str]:
    """Return a method's figures by metric, without those that the paper does not give."""
    figures = zip(paper.metrics, paper.methods[method], strict=True)
    return {metric: figure for metric, figure in figures if figure[-1].isdigit()}


def _figure_cell(figure: str | None, meaning: Meaning) -> TableCell:
    if figure is None:
        return TableCell(NO_VALUE)
    return TableCell(figure, sort_key=meaning.shortfall(float(figure)))


def _measured_row(
    board: Board, method: MethodRow, meanings: Mapping[str, Meaning]
) -> list[TableCell]:
    """Return the row of a method that was measured here."""
    map_name = method.map_title_of(_on_own_score(board, _MAIN_METRIC))
    origin = " ".join([f"Measured here, by its {map_name} map.", *method.entries[0].notes])
    cells = [TableCell(method.label, emphasis="bold", below=origin)]
    for metric, meaning in meanings.items():
        score = method.scores.get(_on_own_score(board, metric))
        figure = None if score is None else f"{score.mean:.3f}"
        cells.append(_figure_cell(figure, meaning))
    return cells


def _best_first(row: Sequence[TableCell]) -> float:
    """Return a key that sorts rows by their first figure. A row without that figure comes last."""
    sort_key = row[1].sort_key
    return float("inf") if sort_key is None else sort_key


def _where_we_stand(
    board: Board, papers: Sequence[Published], meanings: Mapping[str, Meaning]
) -> str:
    """Return sentences that place the best method of a board among the published figures."""
    best = _ranked_methods(board)[0]
    sentences = [f"The best method measured here is “{best.label}”."]
    for metric, meaning in meanings.items():
        score = best.scores.get(_on_own_score(board, metric))
        if score is None:
            continue
        figures = {}
        for paper in papers:
            for method in paper.methods:
                if figure := _figures_of(paper, method).get(metric):
                    figures[method] = float(figure)
        sentences += _sentences_on(metric, meaning, score, figures)
    sentences.append("There is no paired test against a published figure.")
    return " ".join(sentences)


def _sentences_on(
    metric: str, meaning: Meaning, score: SeedSummary, figures: Mapping[str, float]
) -> list[str]:
    """Return which published figures of a metric a score beats, and which its interval holds."""
    own_shortfall = meaning.shortfall(score.mean)
    beaten = [name for name, value in figures.items() if meaning.shortfall(value) > own_shortfall]
    others = [name for name in figures if name not in beaten]
    relations = []
    if beaten:
        relations.append(f"ahead of {listed(beaten)}")
    if others:
        relations.append(f"behind {listed(others)}")
    value = number(score.mean, digits=3)
    sentences = [f"Its {title_of(metric)} of {value} is {', and '.join(relations)}."]

    if score.interval is not None:
        low, high = score.interval
        held = [name for name, figure in figures.items() if low <= figure <= high]
        if held:
            ends = f"{number(low, digits=3)} to {number(high, digits=3)}"
            whose = "all those figures"
            if len(held) < len(figures):
                whose = f"what is published for {listed(held)}"
            sentences.append(f"The 95% interval, {ends}, holds {whose}.")
    return sentences
