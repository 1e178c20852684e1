"""The writers of a table as Markdown, LaTeX and CSV. In each, a user's text stays text."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import zip_longest

from pixeldoubt.common.files import csv_text
from pixeldoubt.reporting.markup import latex_text, markdown_text
from pixeldoubt.reporting.table_model import Column, Table, TableCell

_MARKDOWN_EMPHASIS = {"bold": "**", "italic": "*", None: ""}
_PUBLISHED_HEADING = "Published, and not measured here"
_LETTERS_ON_A_PAGE = 72
"""About how many small letters fit across a page of LaTeX's class `article`."""
_LETTERS_BETWEEN_COLUMNS = 2
_LEAST_LETTERS_FOR_NAMES = 12


def markdown_table(table: Table) -> str:
    """Return a table and its footnotes as Markdown, without title, caption or minor columns."""
    shown = [index for index, column in enumerate(table.columns) if not column.is_minor]
    titles = _titles_with_groups(table)
    alignments = ["--:" if table.columns[index].is_number else "---" for index in shown]
    lines = [
        _markdown_row(markdown_text(titles[index]) for index in shown),
        f"|{'|'.join(alignments)}|",
    ]

    rows = list(table.rows)
    if table.published_rows:  # Markdown has no rule within a table, so a heading takes its place.
        blanks = [TableCell("") for _ in table.columns[1:]]
        rows.append([TableCell(_PUBLISHED_HEADING, emphasis="italic"), *blanks])
        rows += table.published_rows
    marks = table.note_marks
    for row in rows:
        lines.append(_markdown_row(_markdown_cell(row[index], marks) for index in shown))
    for note, mark in marks.items():
        lines.append(f"\n<sup>{mark}</sup> {markdown_text(note)}")
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_cell(cell: TableCell, marks: Mapping[str, str]) -> str:
    if cell.is_repeat:
        return ""
    stars = _MARKDOWN_EMPHASIS[cell.emphasis]
    text = f"{stars}{markdown_text(cell.text)}{stars}"
    if cell.note:
        text += f"<sup>{marks[cell.note]}</sup>"
    if cell.spread:
        text += f" ± {cell.spread}"
    if below := cell.below or _interval_text(cell):
        text += f"<br><sub>{markdown_text(below)}</sub>"
    return text


def _interval_text(cell: TableCell) -> str:
    return f"[{', '.join(cell.interval)}]" if cell.interval else ""


def latex_table(table: Table, label: str) -> str:
    """Return a table with its caption and footnotes as a LaTeX float. It needs booktabs."""
    alignments = "".join("r" if column.is_number else "l" for column in table.columns)
    lines = [
        r"\begin{table}[tb]",
        r"\centering",
        r"\small",
        r"\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{latex_text(table.caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}",
        r"\toprule",
    ]
    if table.groups:
        lines += _latex_group_headings(table)
    lines.append(_latex_row(latex_text(column.title) for column in table.columns))
    lines.append(r"\midrule")
    lines += _latex_rows(table, table.rows)
    if table.published_rows:
        heading = (
            rf"\multicolumn{{{len(table.columns)}}}{{@{{}}l}}{{\emph{{{_PUBLISHED_HEADING}}}}}"
        )
        lines += [r"\midrule", _latex_row([heading])]
        lines += _latex_rows(table, table.published_rows)
    lines += [r"\bottomrule", r"\end{tabular}"]

    if marks := table.note_marks:
        lines.append(r"\par\smallskip\footnotesize\raggedright")
        for note, mark in marks.items():
            lines.append(rf"\textsuperscript{{{mark}}}\,{latex_text(note)}\par")
    lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _latex_group_headings(table: Table) -> list[str]:
    """Return two lines: the titles of the groups, and a rule under each title."""
    headings = ["" for _ in range(table.first_grouped)]
    rules = []
    first = table.first_grouped + 1  # LaTeX counts columns from 1
    for title, width in table.groups:
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{latex_text(title)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    return [_latex_row(headings), "".join(rules)]


def _latex_rows(table: Table, rows: Sequence[Sequence[TableCell]]) -> list[str]:
    """Return the lines of some rows, with a space between methods that have several rows."""
    rows_by_method: list[list[Sequence[TableCell]]] = []
    for row in rows:
        if not row[0].is_repeat:
            rows_by_method.append([])
        rows_by_method[-1].append(row)

    name_width = _letters_for_names(table)
    lines: list[str] = []
    for method_rows in rows_by_method:
        if lines and len(rows_by_method) < len(rows):
            lines.append(r"\addlinespace")
        lines += _latex_method(table, method_rows, name_width)
    return lines


def _latex_method(table: Table, rows: Sequence[Sequence[TableCell]], name_width: int) -> list[str]:
    """Return the lines of one method's rows.

    Two things keep the table narrow. A row's intervals have a line of their own, and a name of
    more than `name_width` letters continues in the first cell of the following lines.
    """
    marks = table.note_marks
    lines_of_values = []
    interval_lines = set()
    for _, *cells in rows:
        pairs = zip(cells, table.columns[1:], strict=True)
        lines_of_values.append([_latex_cell(cell, column, marks) for cell, column in pairs])
        if any(cell.interval for cell in cells):
            interval_lines.add(len(lines_of_values))
            lines_of_values.append([_latex_interval(cell) for cell in cells])

    name = rows[0][0]
    parts = textwrap.wrap(name.text, name_width) or [""]
    name_cells = [latex_text(parts[0]), *(rf"\enspace {latex_text(part)}" for part in parts[1:])]
    name_cells[-1] += _latex_mark(name, marks)

    lines = []
    blanks = ["" for _ in table.columns[1:]]
    for index, (name_cell, values) in enumerate(zip_longest(name_cells, lines_of_values)):
        line = _latex_row([name_cell or "", *(values or blanks)])
        if index + 1 in interval_lines and index + 1 >= len(name_cells):
            line += "[-3pt]"  # The small intervals move up, unless the name continues beside them.
        lines.append(line)
    return lines


def _letters_for_names(table: Table) -> int:
    """Return about how many letters fit in the first column, beside the others on a page."""
    letters = _LETTERS_ON_A_PAGE
    for index, column in enumerate(table.columns[1:], start=1):
        widths = [len(column.title)]
        for row in table.rows:
            cell = row[index]
            spread = len(cell.spread) + 1 if cell.spread else 0
            widths += [len(cell.text) + spread, len(_interval_text(cell)) * 2 // 3]
        letters -= max(widths) + _LETTERS_BETWEEN_COLUMNS
    return max(letters, _LEAST_LETTERS_FOR_NAMES)


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: TableCell, column: Column, marks: Mapping[str, str]) -> str:
    text = _latex_numbers(cell.text) if column.is_number else latex_text(cell.text)
    if cell.emphasis == "bold":
        text = rf"\textbf{{{text}}}"
    text += _latex_mark(cell, marks)
    if cell.spread:
        text += rf"\,{{\scriptsize$\pm$\,{cell.spread}}}"
    return text


def _latex_mark(cell: TableCell, marks: Mapping[str, str]) -> str:
    """Return the mark of a cell's footnote, if it has one."""
    return rf"\textsuperscript{{{marks[cell.note]}}}" if cell.note else ""


def _latex_interval(cell: TableCell) -> str:
    return rf"{{\scriptsize {_latex_numbers(_interval_text(cell))}}}" if cell.interval else ""


def _latex_numbers(text: str) -> str:
    return latex_text(text.replace("-", "\N{MINUS SIGN}"))


def csv_table(table: Table) -> str:
    """Return a table as CSV.

    A column of numbers becomes three: the mean, its standard deviation, and whether it is bold. If
    the table has intervals, their two ends follow. Any footnotes are in a last column.
    """
    has_intervals = any(cell.interval for row in table.rows for cell in row)
    has_notes = bool(table.note_marks)
    header = []
    for column, title in zip(table.columns, _titles_with_groups(table), strict=True):
        header.append(title)
        if column.is_number:
            header += [f"{title} sd", f"{title} is best or tied"]
            if has_intervals:
                header += [f"{title} low", f"{title} high"]
    if has_notes:
        header.append("Note")

    rows = []
    for row in (*table.rows, *table.published_rows):
        values: list[object] = []
        for cell, column in zip(row, table.columns, strict=True):
            values += _csv_numbers(cell, has_intervals) if column.is_number else [cell.text]
        if has_notes:
            values.append(" ".join(cell.note for cell in row if cell.note))
        rows.append(values)
    return csv_text(header, rows)


def _csv_numbers(cell: TableCell, with_interval: bool) -> list[object]:
    values: list[object] = [_decimal(cell.text), _decimal(cell.spread), cell.emphasis == "bold"]
    if with_interval:
        values += [_decimal(end) for end in cell.interval or ("", "")]
    return values


def _decimal(text: str) -> Decimal | None:
    """Return a rounded number with its trailing zeros, or None if the text is not a number."""
    return Decimal(text) if text[-1:].isdigit() else None


def _titles_with_groups(table: Table) -> list[str]:
    """Return each column's title after that of its group, for a format with one heading row."""
    titles = [column.title for column in table.columns]
    first = table.first_grouped
    for group in table.groups:
        for index in range(first, first + group.width):
            titles[index] = f"{group.title}: {titles[index]}"
        first += group.width
    return titles
