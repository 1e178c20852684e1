"""What would count for and against a study's claim, as its file says before anything has run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Literal, NamedTuple, get_args

from pixeldoubt.errors import look_up, require
from pixeldoubt.studies.cells import Cell
from pixeldoubt.studies.schema import ComparisonEntry, PartEntry, SideEntry

Relation = Literal["below", "above", "near"]


class Row(NamedTuple):
    """One evaluation of one method. It has a record for each seed, or one for their ensemble."""

    method: str
    evaluation: str


class Side(NamedTuple):
    row: Row
    metric: str
    per: str
    """If given, the side's value is `metric` over this one."""

    @property
    def metrics(self) -> list[str]:
        return [self.metric, self.per] if self.per else [self.metric]


class Comparison(NamedTuple):
    left: Side
    relation: Relation
    right: Side | float
    within: float | None = None
    """How far apart sides that are near may be, if not by the usual share."""

    @property
    def sides(self) -> list[Side]:
        """Those that are measured."""
        return [side for side in (self.left, self.right) if isinstance(side, Side)]


class Criteria(NamedTuple):
    tests: list[Comparison]
    """These decide the verdict."""
    controls: list[Comparison]
    """These are only reported."""
    figures: list[str]
    """The metrics and breakdowns to show for each row."""
    published: str


def rows_of(cells: Sequence[Cell]) -> dict[Row, dict[str, Cell]]:
    """Each row's cells, by the names of their records. A method's rows are neighbours."""
    rows: dict[Row, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        for name, scoring in cell.scorings.items():
            rows[Row(cell.method, scoring.label)][name] = cell
    methods = list(dict.fromkeys(row.method for row in rows))
    return dict(sorted(rows.items(), key=lambda item: methods.index(item[0].method)))


def criteria_of(given: PartEntry, cells: Sequence[Cell]) -> Criteria:
    tests = given.tests
    rows = rows_of(cells)
    require(
        not tests or len({cell.seed for cell in cells}) > 1,
        "One seed says nothing of how another training would go. Give a claim `seeds: [0, 1, 2]`.",
    )
    for row in rows.values() if tests else ():
        require(
            len({cell.seed for cell in row.values()}) == len(row),
            "A claim's evaluations need names, as in `evaluations: {test: {}, val: {split: val}}`.",
        )
    return Criteria(
        [_comparison(entry, list(rows)) for entry in tests],
        [_comparison(entry, list(rows)) for entry in given.controls],
        list(dict.fromkeys(given.figures)),
        given.published,
    )


def _comparison(given: ComparisonEntry, rows: list[Row]) -> Comparison:
    shared, own = _keys(given), _keys(given.of)
    test = f"The test of {(shared | own).get('metric', 'no metric')}"
    relations = [relation for relation in get_args(Relation) if getattr(given, relation)]
    require(
        len(relations) == 1,
        f"{test} needs one of below, above and near, as in "
        "`{metric: nll, of: both, below: baseline}`.",
    )
    require(not given.within or bool(given.near), f"{test} has `within`, which goes with `near`.")
    left, right = _side(shared | own, rows), getattr(given, relations[0])
    is_method = any(row.method == right.method for row in rows)
    if not is_method and (number := _number(right.method)) is not None:
        return Comparison(left, relations[0], number, given.within)
    like_left = {"method": left.row.method, "metric": left.metric, "per": left.per}
    other = _side(like_left | shared | _keys(right), rows)
    require(other != left, f"{test} has the same on both sides. Change one.")
    return Comparison(left, relations[0], other, given.within)


def _keys(side: SideEntry | None) -> dict[str, str]:
    """Those that are given."""
    found = ((key.name, getattr(side, key.name, None)) for key in fields(SideEntry))
    return {name: value for name, value in found if value is not None}


def _side(given: dict[str, str], rows: list[Row]) -> Side:
    require("metric" in given, f"A side of a test has one metric, unlike {given}.")
    side = {"method": rows[0].method, "per": ""} | given
    methods = {row.method: row for row in reversed(rows)}  # each with its first evaluation
    require(
        len(methods) == 1 or "method" in given,
        f"Say which method the test of {side['metric']} is `of`.",
    )
    first = look_up("method", side["method"], methods)
    evaluations = {row.evaluation: row for row in rows if row.method == first.method}
    name = side.get("evaluation", first.evaluation)
    row = look_up(f"evaluation of {first.method}", name, evaluations)
    return Side(row, side["metric"], side["per"])


def _number(text: Any) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except (TypeError, ValueError):
        return None
