"""The rows of published figures in a table for a paper."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

from pixeldoubt.errors import UserError
from pixeldoubt.reporting.leaderboard.paper_columns import FilledColumn
from pixeldoubt.reporting.leaderboard.published import Published, published_beside, published_for
from pixeldoubt.reporting.record_text import listed
from pixeldoubt.reporting.table_model import NO_VALUE, TableCell


def published_rows(
    columns: Sequence[FilledColumn], has_score_column: bool
) -> list[list[TableCell]]:
    """Return a row for each published method that has a figure in one of these columns.

    Its name has a footnote, which gives the source and what differs from our evaluations.

    Args:
        has_score_column: Whether a column Score stands between the names and `columns`.
    """
    # For each source and method, the text of each column by its index.
    figures: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    tables_by_source: dict[str, dict[str, Published]] = defaultdict(dict)
    for index, column in enumerate(columns):
        for table in published_beside(column.board.contest):
            if column.metric not in table.metrics:
                continue
            tables_by_source[table.source][column.board.contest.dataset] = table
            for method, values in table.methods.items():
                figure = values[table.metrics.index(column.metric)]
                figures[table.source, method][index] = _in_units_of(column, figure)
    if not figures:
        raise UserError(_why_none(columns))

    rows = []
    for (source, method), texts in figures.items():
        row = [TableCell(method, note=_footnote(tables_by_source[source]))]
        if has_score_column:
            row.append(TableCell(""))
        for index, column in enumerate(columns):
            blank = NO_VALUE if column.column.is_number else ""
            row.append(TableCell(texts.get(index, blank)))
        rows.append(row)
    return rows


def _in_units_of(column: FilledColumn, figure: str) -> str:
    """Return a figure rounded like its column. It never gains digits that its source lacks."""
    if not figure[-1].isdigit():
        return figure
    value = Decimal(figure)
    if column.in_percent:
        value = value.scaleb(2)
    _, _, source_decimals = f"{value:f}".partition(".")
    decimals = min(column.decimals, len(source_decimals))
    return f"{value.quantize(Decimal(1).scaleb(-decimals), ROUND_HALF_UP):f}"


def _footnote(tables_by_dataset: dict[str, Published]) -> str:
    """Return the source of some tables, and what differs in each."""
    tables = list(tables_by_dataset.values())
    first = tables[0]
    sentences = [f"From {first.source}: {first.link}."]
    if all(table.differences == first.differences for table in tables):
        sentences.append(first.differences)
    else:
        for dataset, table in tables_by_dataset.items():
            sentences.append(f"On {dataset}: {table.differences}")
    return " ".join(sentences)


def _why_none(columns: Sequence[FilledColumn]) -> str:
    """Return why no published figure belongs in these columns, and what to do."""
    contests = [column.board.contest for column in columns]
    if tables := [table for contest in contests for table in published_beside(contest)]:
        metrics = dict.fromkeys(metric for table in tables for metric in table.metrics)
        return (
            f"The published figures are of {listed(metrics)}, and this table has no such column. "
            "Name one in --columns."
        )
    for contest in contests:
        for table in published_for(contest.dataset):
            if table.protocol != contest.protocol:
                return (
                    f"The published figures of {contest.dataset} cannot stand beside the protocol "
                    f"{contest.protocol}. Score with --protocol {table.protocol} and without "
                    "--align, or leave out --published."
                )
    titles = dict.fromkeys(contest.title for contest in contests)
    return f"No published figures are known for {listed(titles)}. Leave out --published."
