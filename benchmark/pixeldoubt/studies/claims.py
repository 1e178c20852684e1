"""What would count for and against a study's claim, as its file says before anything has run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Literal, NamedTuple, get_args

from pixeldoubt.errors import UserError, look_up, require
from pixeldoubt.studies.cells import Cell
from pixeldoubt.studies.schema import ComparisonEntry, PartEntry, SideEntry

Relation = Literal["below", "above", "near"]


class Row(NamedTuple):
    """One evaluation of one method. It has a record for each seed, or one for their ensemble."""

    method: str
    evaluation: str


class Side(NamedTuple):
    """One side of a comparison: a metric of a row, or the ratio of two of its metrics."""

    row: Row
    metric: str
    per: str
    """The metric that `metric` is divided by, or an empty text."""

    @property
    def metrics(self) -> list[str]:
        """The one or two metrics that the side needs."""
        return [self.metric, self.per] if self.per else [self.metric]


class Comparison(NamedTuple):
    """A statement that one side is below, above or near another side or a number."""

    left: Side
    relation: Relation
    right: Side | float
    within: float | None = None
    """How far apart sides that are near may be. By default, it is a share of the right side."""

    @property
    def sides(self) -> list[Side]:
        """The sides that are measured, which leaves out a number on the right."""
        return [side for side in (self.left, self.right) if isinstance(side, Side)]


class Criteria(NamedTuple):
    """How one part of a study judges the claim, and what it shows beside the verdict."""

    tests: list[Comparison]
    """The comparisons that decide the verdict."""
    controls: list[Comparison]
    """Comparisons that are only reported."""
    figures: list[str]
    """The metrics and breakdowns to show for each row."""
    published: str
    """What the paper itself reported."""

    @property
    def sides(self) -> list[Side]:
        """The measured sides of all the tests and controls."""
        return [side for comparison in self.tests + self.controls for side in comparison.sides]


def rows_of(cells: Sequence[Cell]) -> dict[Row, dict[str, Cell]]:
    """Return each row's cells, by the names of their records. A method's rows are neighbours."""
    rows: dict[Row, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        for record_name, planned in cell.scorings.items():
            rows[Row(cell.method, planned.label)][record_name] = cell
    methods = list(dict.fromkeys(row.method for row in rows))
    return {row: rows[row] for row in sorted(rows, key=lambda row: methods.index(row.method))}


def criteria_of(part: PartEntry, cells: Sequence[Cell]) -> Criteria:
    """Return a part's criteria, with each comparison checked against the part's cells."""
    if part.tests:
        _check_can_test(part, cells)
    rows = list(rows_of(cells))
    return Criteria(
        tests=[_comparison_of(entry, rows) for entry in part.tests],
        controls=[_comparison_of(entry, rows) for entry in part.controls],
        figures=list(dict.fromkeys(part.figures)),
        published=part.published,
    )


def _check_can_test(part: PartEntry, cells: Sequence[Cell]) -> None:
    """Require several seeds unless the part lists just one, and one record of each in a row."""
    asks_for_one_seed = part.seeds is not None and len(part.seeds) == 1
    require(
        asks_for_one_seed or len({cell.seed for cell in cells}) > 1,
        "One seed says nothing of how another training would go. Give a claim `seeds: [0, 1, 2]`.",
    )
    for row_cells in rows_of(cells).values():
        require(
            len({cell.seed for cell in row_cells.values()}) == len(row_cells),
            "A claim's evaluations need names, as in `evaluations: {test: {}, val: {split: val}}`.",
        )


def _comparison_of(entry: ComparisonEntry, rows: Sequence[Row]) -> Comparison:
    """Return the comparison that one entry of `tests` or `controls` states.

    Keys at the top of the entry apply to both sides, unless a side gives its own. The right side
    takes any method, `metric` or `per` that it still lacks from the left.
    """
    left_entry = _merged(entry, entry.of)
    test_name = f"The test of {left_entry.metric or 'no metric'}"
    relations = [relation for relation in get_args(Relation) if getattr(entry, relation)]
    require(
        len(relations) == 1,
        f"{test_name} needs one of below, above and near, as in "
        "`{metric: nll, of: both, below: baseline}`.",
    )
    require(
        not entry.within or bool(entry.near), f"{test_name} has `within`, which goes with `near`."
    )
    (relation,) = relations
    left = _side_of(left_entry, rows)

    right_entry: SideEntry = getattr(entry, relation)
    # A bare value is read as a method's name. It is a number only if no method has that name.
    constant = _finite_number(right_entry.method)
    if constant is not None and all(row.method != right_entry.method for row in rows):
        return Comparison(left, relation, constant, entry.within)
    like_left = SideEntry(method=left.row.method, metric=left.metric, per=left.per)
    right = _side_of(_merged(like_left, entry, right_entry), rows)
    require(right != left, f"{test_name} has the same on both sides. Change one.")
    return Comparison(left, relation, right, entry.within)


def _merged(*entries: SideEntry | None) -> SideEntry:
    """Return a side that takes each key from the last of the entries that gives it."""
    keys = {}
    for entry in entries:
        for field in fields(SideEntry):
            value = getattr(entry, field.name, None)
            if value is not None:
                keys[field.name] = value
    return SideEntry(**keys)


def _side_of(entry: SideEntry, rows: Sequence[Row]) -> Side:
    """Return the side that an entry names.

    By default, it is of the part's only method, and of that method's first evaluation.
    """
    if entry.metric is None:
        raise UserError("Each side of a test has one metric. Add one, as in `metric: nll`.")
    rows_by_method: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        rows_by_method[row.method][row.evaluation] = row

    method = entry.method
    if method is None:
        require(len(rows_by_method) == 1, f"Say which method the test of {entry.metric} is `of`.")
        method = rows[0].method
    evaluations = look_up("method", method, rows_by_method)
    evaluation = next(iter(evaluations)) if entry.evaluation is None else entry.evaluation
    row = look_up(f"evaluation of {method}", evaluation, evaluations)
    return Side(row, entry.metric, entry.per or "")


def _finite_number(text: str | None) -> float | None:
    """Return the finite number that a text spells, or None if it spells none."""
    if text is None:
        return None
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
