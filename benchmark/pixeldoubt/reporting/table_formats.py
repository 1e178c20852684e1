"""The writers of a table as Markdown, LaTeX and CSV. In each, a user's text stays text."""

from collections.abc import Iterable
from decimal import Decimal

from pixeldoubt.common.files import csv_text
from pixeldoubt.reporting.markup import latex_text, markdown_text
from pixeldoubt.reporting.table_model import Column, Table, TableCell

_MARKDOWN_EMPHASIS = {"bold": "**", "italic": "*", None: ""}


def markdown_table(table: Table) -> str:
    """Return a table as Markdown, without its title, its caption or its minor columns."""
    shown = [index for index, column in enumerate(table.columns) if not column.is_minor]
    titles = _titles_with_groups(table)
    alignments = ["--:" if table.columns[index].is_number else "---" for index in shown]
    lines = [
        _markdown_row(markdown_text(titles[index]) for index in shown),
        f"|{'|'.join(alignments)}|",
    ]
    for row in table.rows:
        lines.append(_markdown_row(_markdown_cell(row[index]) for index in shown))
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_cell(cell: TableCell) -> str:
    stars = _MARKDOWN_EMPHASIS[cell.emphasis]
    text = f"{stars}{markdown_text(cell.text)}{stars}"
    if cell.spread:
        text += f" ± {cell.spread}"
    if cell.below:
        text += f"<br><sub>{markdown_text(cell.below)}</sub>"
    return text


def latex_table(table: Table, label: str) -> str:
    """Return a table and its caption as a LaTeX float, which needs the package booktabs."""
    alignments = "".join("r" if column.is_number else "l" for column in table.columns)
    lines = [
        r"\begin{table}[tb]",
        r"\centering",
        r"\small",
        r"\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{latex_text(table.caption)}}}",
        rf"\label{{{label}}}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
    ]
    if table.groups:
        lines += _latex_group_headings(table)
    lines.append(_latex_row(latex_text(column.title) for column in table.columns))
    lines.append(r"\midrule")
    for row in table.rows:
        cells = zip(row, table.columns, strict=True)
        lines.append(_latex_row(_latex_cell(cell, column) for cell, column in cells))
    lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _latex_group_headings(table: Table) -> list[str]:
    """Return two lines: the titles of the groups, and a rule under each title."""
    headings = [""]
    rules = []
    first = 2  # LaTeX counts columns from 1, and the first is in no group
    for title, width in table.groups:
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{latex_text(title)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    return [_latex_row(headings), "".join(rules)]


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: TableCell, column: Column) -> str:
    if not column.is_number:
        return latex_text(cell.text)
    text = latex_text(cell.text.replace("-", "\N{MINUS SIGN}"))
    if cell.emphasis == "bold":
        text = rf"\textbf{{{text}}}"
    if cell.spread:
        text += rf"\,{{\scriptsize$\pm$\,{cell.spread}}}"
    return text


def csv_table(table: Table) -> str:
    """Return a table as CSV.

    A column of numbers becomes three: the mean, its standard deviation, and whether it is bold.
    """
    header = []
    for column, title in zip(table.columns, _titles_with_groups(table), strict=True):
        header.append(title)
        if column.is_number:
            header += [f"{title} sd", f"{title} is best or tied"]

    rows = []
    for row in table.rows:
        values: list[object] = []
        for cell, column in zip(row, table.columns, strict=True):
            if column.is_number:
                values += [_decimal(cell.text), _decimal(cell.spread), cell.emphasis == "bold"]
            else:
                values.append(cell.text)
        rows.append(values)
    return csv_text(header, rows)


def _decimal(text: str) -> Decimal | None:
    """Return a rounded number with its trailing zeros, or None if the text is not a number."""
    return Decimal(text) if text[-1:].isdigit() else None


def _titles_with_groups(table: Table) -> list[str]:
    """Return each column's title after that of its group, for a format with one heading row."""
    titles = [column.title for column in table.columns]
    first = 1
    for group in table.groups:
        for index in range(first, first + group.width):
            titles[index] = f"{group.title}: {titles[index]}"
        first += group.width
    return titles
