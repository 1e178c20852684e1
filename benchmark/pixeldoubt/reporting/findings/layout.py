"""A judged part of a study as text, tables and charts, which each format then marks up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pixeldoubt.evaluation.records import RECORD
from pixeldoubt.reporting.charts import Chart
from pixeldoubt.reporting.findings.charts import charts_of
from pixeldoubt.reporting.findings.evidence import Evidence
from pixeldoubt.reporting.findings.verdicts import NEAR, JudgedPart, Outcome
from pixeldoubt.reporting.metric_names import title_of
from pixeldoubt.reporting.origins import description_of
from pixeldoubt.reporting.record_text import number, shared_remarks, warnings_in
from pixeldoubt.reporting.table_model import (
    NO_VALUE,
    Column,
    Table,
    TableCell,
    plain_row,
    text_columns,
)
from pixeldoubt.studies.claims import Row, Side

HOW_TO_READ = (
    "Each study's file states its tests. A test compares two means over seeds, by the 95% interval "
    "of their paired difference over both images and seeds. It holds if the whole interval is "
    "where the claim puts it, and fails if none of it is; near means within "
    f"{NEAR:.0%}. A claim is supported if all its tests hold, contradicted if any fails, and "
    "otherwise undecided. Controls are judged alike, and decide nothing. No interval is corrected "
    "for the number of comparisons. After ± stands the standard deviation over seeds. The bars "
    "in the charts are intervals over the images alone."
)
_MOST_DECISIVE_FIRST = "fails", "undecided", "undefined", "not measured", "holds"
_VERBS = {"holds": "is", "fails": "is not"}
_OUTCOME_COLUMNS = (
    Column("Measure", is_number=False),
    Column("Expected", is_number=False),
    Column("Value"),
    Column("Compared with"),
    Column("Difference"),
    Column("95% interval"),
    Column("Result", is_number=False),
)


class RowRecords(NamedTuple):
    """The records behind one row of a study."""

    label: str
    paths: dict[str, str]
    """The path of each result.json within the folder of results, by a name such as "seed 0"."""


class Section(NamedTuple):
    """What the findings show of one part of a study."""

    name: str
    verdict: str
    reason: str
    """A few sentences that explain the verdict, and say if it rests on little."""
    published: str
    """What the paper itself reported."""
    methods: Table | None = None
    """What the names of the methods mean. It comes before all that uses them."""
    records: Sequence[RowRecords] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    remarks: Sequence[str] = ()


def section_of(judged: JudgedPart) -> Section:
    """Return the section of one part. Empty tables and charts are left out."""
    name = judged.part.name
    criteria = judged.part.criteria
    if not any(evidence.records for evidence in judged.evidence.values()):
        return Section(name, judged.verdict, "It has no records yet.", criteria.published)

    compared_rows = {side.row for side in criteria.sides}
    drawn_rows = {
        _label(judged, row): evidence
        for row, evidence in judged.evidence.items()
        if row in compared_rows and not evidence.why_unusable
    }
    tables = [
        _outcomes_table(judged, "Tests", judged.tests),
        _outcomes_table(judged, "Controls", judged.controls),
        _figures_table(judged),
    ]
    return Section(
        name=name,
        verdict=judged.verdict,
        reason=" ".join([_reason(judged), *_caveats(judged)]),
        published=criteria.published,
        methods=_methods_table(judged),
        records=_records_of(judged),
        charts=charts_of(criteria.figures, drawn_rows),
        tables=[table for table in tables if table.rows],
        remarks=_remarks(judged),
    )


def _reason(judged: JudgedPart) -> str:
    """Return how many of the tests hold, and a sentence on the one that decides the verdict."""
    deciding = min(judged.tests, key=lambda test: _MOST_DECISIVE_FIRST.index(test.result))
    sentence = _outcome_sentence(judged, deciding)
    if len(judged.tests) == 1:
        return sentence
    held = sum(test.result == "holds" for test in judged.tests)
    verb = "holds" if held == 1 else "hold"
    return f"{held} of {len(judged.tests)} tests {verb}. {sentence}"


def _caveats(judged: JudgedPart) -> list[str]:
    """Return a sentence for each limit on the tests' images, and one for a single seed."""
    caveats = []
    for outcome in judged.tests:
        for side in outcome.comparison.sides:
            for seed in judged.evidence[side.row].records:
                if seed.is_limited:
                    split = f"the {seed.record.split} split of {seed.record.dataset}"
                    caveats.append(f"Only {seed.record.limit} images of {split} are scored.")
    if len({cell.seed for cell in judged.part.cells}) == 1:
        caveats.append("This rests on one seed, which says nothing of another training.")
    return list(dict.fromkeys(caveats))


def _outcome_sentence(judged: JudgedPart, outcome: Outcome) -> str:
    """Return a sentence such as: NLL of “a”, 0.310, is below the 0.350 of “b”."""
    left, relation, right, _ = outcome.comparison
    measure = _measure_title(left)
    subject = f"{measure[0].upper()}{measure[1:]} of “{_label(judged, left.row)}”"
    if outcome.difference is None:
        return f"{subject} is {outcome.result}."

    if isinstance(right, Side):
        right_value = number(outcome.difference.right, digits=3)
        reference = f"the {right_value} of “{_right_side_name(judged, left, right)}”"
    else:
        reference = f"{right:g}"
    left_value = number(outcome.difference.left, digits=3)
    verb = _VERBS.get(outcome.result, "is not shown to be")
    return f"{subject}, {left_value}, {verb} {relation} {reference}."


def _outcomes_table(judged: JudgedPart, title: str, outcomes: Sequence[Outcome]) -> Table:
    rows = [_outcome_row(judged, outcome) for outcome in outcomes]
    return Table(title=title, columns=_OUTCOME_COLUMNS, rows=rows)


def _outcome_row(judged: JudgedPart, outcome: Outcome) -> list[TableCell]:
    """Return a cell for each of the `_OUTCOME_COLUMNS`."""
    left, relation, right, within = outcome.comparison
    reference = _right_side_name(judged, left, right) if isinstance(right, Side) else f"{right:g}"
    expected = f"{_label(judged, left.row)} {relation} {reference}"
    if within:
        expected += f", within {within:g}"

    difference = outcome.difference
    if difference is None:
        numbers = [NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE]
    else:
        numbers = [
            number(difference.left),
            number(difference.right),
            _with_spread(_signed(difference.left - difference.right), difference.spread),
            _signed_interval(difference.interval),
        ]
    return plain_row(_measure_title(left), expected, *numbers, outcome.result)


def _figures_table(judged: JudgedPart) -> Table:
    """Return each row's value of each figure that is one number, and its warnings from training.

    If there is no such figure, only the rows with warnings are listed.
    """
    known = {name for evidence in judged.evidence.values() for name in evidence.names}
    figures = [figure for figure in judged.part.criteria.figures if figure in known]
    rows = []
    for row, evidence in judged.evidence.items():
        warnings = [warning for seed in evidence.records for warning in warnings_in(seed.record)]
        if evidence.records and (figures or warnings):
            samples = str(evidence.records[0].record.samples)
            means = [_mean_text(evidence, figure) for figure in figures]
            warnings_text = ", ".join(warnings) if warnings else "none"
            rows.append(plain_row(_label(judged, row), samples, *means, warnings_text))
    columns = [
        Column("Method", is_number=False),
        Column("Passes"),
        *(Column(title_of(figure)) for figure in figures),
        Column("Warnings", is_number=False),
    ]
    return Table(title="Figures", columns=columns, rows=rows)


def _methods_table(judged: JudgedPart) -> Table:
    """Return a description of each method, taken from its first record."""
    descriptions: dict[str, str] = {}
    for row, evidence in judged.evidence.items():
        if evidence.records and row.method not in descriptions:
            descriptions[row.method] = description_of(evidence.records[0].record)
    return Table(
        title="What the names mean",
        columns=text_columns("Method", "Meaning"),
        rows=[plain_row(_title(judged, method), text) for method, text in descriptions.items()],
    )


def _records_of(judged: JudgedPart) -> list[RowRecords]:
    """Return the records of each row that has any."""
    rows = []
    for row, evidence in judged.evidence.items():
        paths = {}
        for seed in evidence.records:
            name = "ensemble" if "members" in seed.record.method else f"seed {seed.record.seed}"
            paths[name] = f"{seed.folder}/{RECORD}"
        if paths:
            rows.append(RowRecords(_label(judged, row), paths))
    return rows


def _remarks(judged: JudgedPart) -> list[str]:
    """Return sentences on what is missing or outdated, and then the records' own notes."""
    rows = {_label(judged, row): evidence for row, evidence in judged.evidence.items()}
    remarks = []
    unusable = [f"{label} ({row.why_unusable})" for label, row in rows.items() if row.why_unusable]
    if unusable:
        remarks.append(f"Left out of every test and chart: {'; '.join(unusable)}.")
    if outdated := _outdated_metrics(judged):
        remarks.append(f"Some records have {', '.join(outdated)} only by an earlier definition.")

    known = {name for evidence in rows.values() for name in evidence.names}
    for figure in judged.part.criteria.figures:
        has_strata = any(name.startswith(f"{figure}/") for name in known)
        if figure not in known and not has_strata:
            remarks.append(f"No record has {figure}.")

    notes = {}
    for label, evidence in rows.items():
        notes[label] = [note for seed in evidence.records for note in seed.record.notes]
    return remarks + shared_remarks(notes)


def _outdated_metrics(judged: JudgedPart) -> list[str]:
    """Return the compared metrics that some record has only by an earlier definition."""
    compared = [metric for side in judged.part.criteria.sides for metric in side.metrics]
    return [
        metric
        for metric in dict.fromkeys(compared)
        if any(evidence.is_outdated(metric) for evidence in judged.evidence.values())
    ]


def _label(judged: JudgedPart, row: Row) -> str:
    """Return a row's method, and its evaluation too unless that is the part's first."""
    first_row = next(iter(judged.evidence))
    title = _title(judged, row.method)
    if row.evaluation == first_row.evaluation:
        return title
    return f"{title} ({row.evaluation})"


def _title(judged: JudgedPart, method: str) -> str:
    return judged.part.titles.get(method, method)


def _right_side_name(judged: JudgedPart, left: Side, right: Side) -> str:
    """Return what tells the right side from the left: its measure, its row, or both."""
    words = []
    if _measure_title(right) != _measure_title(left):
        words.append(_measure_title(right))
    if right.row != left.row:
        words.append(_label(judged, right.row))
    return " of ".join(words)


def _measure_title(side: Side) -> str:
    return " ÷ ".join(title_of(metric) for metric in side.metrics)


def _mean_text(evidence: Evidence, name: str) -> str:
    """Return a quantity's mean and spread over seeds, or a dash if it has no finite mean."""
    if name not in evidence.names:
        return NO_VALUE
    measured = evidence.measured(name)
    if not math.isfinite(measured.mean):
        return NO_VALUE
    return _with_spread(number(measured.mean), measured.spread)


def _with_spread(text: str, spread: float | None) -> str:
    return f"{text} ± {number(spread, digits=2)}" if spread else text


def _signed(value: float) -> str:
    text = number(value, digits=3)
    return f"+{text}" if value > 0 else text


def _signed_interval(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return NO_VALUE
    low, high = interval
    return f"[{_signed(low)}, {_signed(high)}]"
