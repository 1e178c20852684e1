"""A tested part as text and charts, which each format then marks up in its own way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixeldoubt.metrics.bootstrap import skewed_interval
from pixeldoubt.reporting.charts import Chart, Point, Series
from pixeldoubt.reporting.findings.evidence import OF_TRAINING, Measured
from pixeldoubt.reporting.findings.verdicts import NEAR, Outcome, Tested
from pixeldoubt.reporting.metric_names import title_of
from pixeldoubt.reporting.origins import description_of
from pixeldoubt.reporting.tables import BREAKDOWNS, number, shared_remarks, warnings_in
from pixeldoubt.studies.claims import Row, Side

METHOD = (
    "Each study's file states its tests. A test compares two means over seeds, by the 95% interval "
    "of their paired difference over both images and seeds. It holds if the whole interval is "
    "where the claim puts it, and fails if none of it is; near means within "
    f"{NEAR:.0%}. A claim is supported if all its tests hold, contradicted if any fails, and "
    "otherwise undecided. Controls are judged alike, and decide nothing. No interval is corrected "
    "for the number of comparisons. After ± stands the standard deviation over seeds. The bars "
    "in the charts are intervals over the images alone."
)
_BESIDE = 0.2  # of the gap between two names, so that points do not hide each other
_DECIDING = "fails", "undecided", "undefined", "not measured", "holds"


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: range
    """The columns that hold numbers."""


class Section(NamedTuple):
    name: str
    verdict: str
    reason: str
    published: str
    charts: list[Chart]
    tables: list[Table]
    remarks: list[str]


def section_of(tested: Tested) -> Section:
    layout, part = _Layout(tested), tested.part
    if not any(evidence.records for evidence in tested.evidence.values()):
        return Section(
            part.name, tested.verdict, "It has no records yet.", part.criteria.published, [], [], []
        )
    tables = [
        layout.outcomes("Tests", tested.tests),
        layout.outcomes("Controls", tested.controls),
        layout.figures(),
        layout.methods(),
    ]
    return Section(
        part.name,
        tested.verdict,
        layout.reason(tested.tests),
        part.criteria.published,
        [chart for chart in map(layout.chart, part.criteria.figures) if not chart.is_empty],
        [table for table in tables if table.rows],
        list(layout.remarks()),
    )


class _Layout:
    def __init__(self, tested: Tested) -> None:
        self._evidence, self._figures = tested.evidence, tested.part.criteria.figures
        sides = [side for x in tested.tests + tested.controls for side in x.comparison.sides]
        self._tested = dict.fromkeys(name for side in sides for name in side.metrics)
        compared = {side.row for side in sides}
        self._drawn = {
            self._label(row): evidence
            for row, evidence in self._evidence.items()
            if row in compared and not evidence.gap
        }

    def outcomes(self, title: str, outcomes: Sequence[Outcome]) -> Table:
        columns = "Measure", "Expected", "Left", "Right", "Difference", "95% interval", "Result"
        return Table(title, columns, list(map(self._outcome, outcomes)), range(2, 6))

    def reason(self, tests: Sequence[Outcome]) -> str:
        """How many tests hold, and the one that decides."""
        held = sum(test.result == "holds" for test in tests)
        count = f"{held} of {len(tests)} tests hold{'s' * (held == 1)}. " * (len(tests) > 1)
        test = min(tests, key=lambda x: _DECIDING.index(x.result))
        (left, relation, right, _), found = test.comparison, test.difference
        measure = _measure(left)
        start = f"{count}{measure[0].upper()}{measure[1:]} of “{self._label(left.row)}”"
        if not found:
            return f"{start} is {test.result}."
        other = number(found.right, 3) if isinstance(right, Side) else f"{right:g}"
        if isinstance(right, Side):
            other = f"the {other} of “{self._other(left, right)}”"
        verb = {"holds": "is", "fails": "is not"}.get(test.result, "is not shown to be")
        return f"{start}, {number(found.left, 3)}, {verb} {relation} {other}."

    def methods(self) -> Table:
        first = {
            row.method: x.records[0].record
            for row, x in reversed(self._evidence.items())
            if x.records
        }
        rows = [[name, description_of(record)] for name, record in reversed(first.items())]
        return Table("What the names mean", ["Method", "Meaning"], rows, range(0))

    def figures(self) -> Table:
        known = {name for evidence in self._evidence.values() for name in evidence.names}
        names = [name for name in self._figures if name in known]
        rows = [
            [
                self._label(row),
                str(evidence.records[0].record.samples),
                *(_mean(evidence[name]) if name in evidence.names else "–" for name in names),
                ", ".join(x for each in evidence.records for x in warnings_in(each.record))
                or "none",
            ]
            for row, evidence in self._evidence.items()
            if evidence.records
        ]
        rows = [row for row in rows if names or row[-1] != "none"]
        return Table(
            "Figures",
            ["Method", "T", *map(title_of, names), "Warnings"],
            rows,
            range(1, len(names) + 2),
        )

    def chart(self, figure: str) -> Chart:
        """A metric over the rows, or a breakdown over its strata."""
        quantity, _, breakdown = figure.partition("/")
        if breakdown in BREAKDOWNS:
            return self._by_stratum(quantity, breakdown)
        found = {k: x[figure] for k, x in self._drawn.items() if figure in x.names}
        if figure.startswith(OF_TRAINING):
            found = {}
        means = [_point(index, each) for index, each in enumerate(found.values())]
        seeds = [
            Point(i + _BESIDE, y) for i, each in enumerate(found.values()) for y in each.values
        ]
        series = [
            Series("mean over seeds, and its 95% interval over images", means, "marks"),
            Series("each seed", seeds, "marks"),
        ]
        return Chart(title_of(figure), "", "", series, names=list(found))

    def remarks(self) -> Iterator[str]:
        rows = {self._label(row): evidence for row, evidence in self._evidence.items()}
        if gaps := [
            f"{label} ({evidence.gap})" for label, evidence in rows.items() if evidence.gap
        ]:
            yield f"Left out of every test and chart: {'; '.join(gaps)}."
        if outdated := [x for x in self._tested if any(y.is_outdated(x) for y in rows.values())]:
            yield f"Some records have {', '.join(outdated)} only by an earlier definition."
        names = [f"{name}/" for evidence in rows.values() for name in evidence.names]
        for figure in self._figures:
            if not any(name.startswith(f"{figure}/") for name in names):
                yield f"No record has {figure}."
        yield from shared_remarks(
            {k: [n for each in x.records for n in each.record.notes] for k, x in rows.items()}
        )

    def _by_stratum(self, quantity: str, breakdown: str) -> Chart:
        prefix = f"{quantity}/{breakdown}/"
        found = {
            label: {
                name.removeprefix(prefix): evidence[name]
                for name in evidence.names
                if name.startswith(prefix) and np.isfinite(evidence[name].values).all()
            }
            for label, evidence in self._drawn.items()
        }
        strata = list(dict.fromkeys(name for each in found.values() for name in each))
        series = []
        for index, (label, each) in enumerate(found.items()):  # an empty one still takes its colour
            aside = _BESIDE * (2 * index + 1 - len(found)) / len(found)
            points = [_point(strata.index(name) + aside, x) for name, x in each.items()]
            series.append(Series(label if each else "", points))
        return Chart(quantity, BREAKDOWNS[breakdown], "", series, strata, from_zero=True)

    def _outcome(self, outcome: Outcome) -> list[str]:
        (left, relation, right, within), found = outcome.comparison, outcome.difference
        other = self._other(left, right) if isinstance(right, Side) else f"{right:g}"
        other += f", within {within:g}" if within else ""
        words = [_measure(left), f"{self._label(left.row)} {relation} {other}"]
        if found is None:
            return [*words, *"––––", outcome.result]
        gap = _signed(found.left - found.right) + _spread(found.spread)
        ends = "[{}, {}]".format(*map(_signed, found.interval)) if found.interval else "–"
        return [*words, number(found.left), number(found.right), gap, ends, outcome.result]

    def _other(self, left: Side, right: Side) -> str:
        """The right side, by what tells it from the left."""
        words = [_measure(right)] * (_measure(right) != _measure(left))
        return " of ".join(words + [self._label(right.row)] * (right.row != left.row))

    def _label(self, row: Row) -> str:
        """The first evaluation goes without saying."""
        is_first = row.evaluation == next(iter(self._evidence)).evaluation
        return row.method if is_first else f"{row.method} ({row.evaluation})"


def _measure(side: Side) -> str:
    return " ÷ ".join(map(title_of, side.metrics))


def _point(x: float, found: Measured) -> Point:
    return Point(x, float(found.values.mean()), *(skewed_interval(found.replicates.mean(0)) or ()))


def _mean(found: Measured) -> str:
    mean = float(found.values.mean())
    return number(mean) + _spread(found.spread) if np.isfinite(mean) else "–"


def _spread(spread: float | None) -> str:
    return f" ± {number(spread, 2)}" if spread else ""


def _signed(value: float) -> str:
    return "+" * (value > 0) + number(value, 3)
