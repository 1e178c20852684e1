"""What would count for and against a study's claim, as its file says before anything has run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from pixeldoubt.errors import look_up, require
from pixeldoubt.evaluation.studies.cells import Cell
from pixeldoubt.evaluation.studies.shapes import listed, mapping

KEYS = "tests", "controls", "figures", "published"
Relation = Literal["below", "above", "near"]
_OF_A_SIDE = "method", "evaluation", "metric", "per"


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


def criteria_of(shared: dict[str, Any], own: dict[str, Any], cells: Sequence[Cell]) -> Criteria:
    """From the text of a study and of one of its parts, whose lists are joined."""
    tests, controls, figures = (
        [item for text in (shared, own) for item in listed(text.get(key) or [])]
        for key in ("tests", "controls", "figures")
    )
    rows = rows_of(cells)
    require(
        not tests or len({cell.recipe.seed for cell in cells}) > 1,
        "One seed says nothing of how another training would go. Give a claim `seeds: [0, 1, 2]`.",
    )
    for row in rows.values() if tests else ():
        require(
            len({cell.recipe.seed for cell in row.values()}) == len(row),
            "A claim's evaluations need names, as in `evaluations: {test: {}, val: {split: val}}`.",
        )
    require(all(isinstance(x, str) for x in figures), "List `figures` by the names of metrics.")
    return Criteria(
        [_comparison(given, list(rows)) for given in tests],
        [_comparison(given, list(rows)) for given in controls],
        list(dict.fromkeys(figures)),
        prose("published", shared | own),
    )


def prose(key: str, text: dict[str, Any]) -> str:
    value = text.get(key, "")
    require(isinstance(value, str), f"`{key}` is one piece of text. Put it in quotes.")
    return " ".join(value.split())


def _comparison(given: Any, rows: list[Row]) -> Comparison:
    given = mapping("A test", given, ("of", *get_args(Relation), "within", *_OF_A_SIDE))
    relations = [relation for relation in get_args(Relation) if relation in given]
    require(
        len(relations) == 1,
        f"The test {given} needs one of below, above and near, as in "
        "`{metric: nll, of: both, below: baseline}`.",
    )
    within = _number(given["within"]) if "within" in given else None
    require(
        "within" not in given or ("near" in given and (within or 0) > 0),
        f"In the test {given}, `within` must be a positive number, and goes with `near`.",
    )
    shared = {key: given[key] for key in _OF_A_SIDE if key in given}
    left, right = _side(shared, given.get("of", {}), rows), given[relations[0]]
    is_method = any(row.method == right for row in rows)
    if not is_method and (number := _number(right)) is not None:
        return Comparison(left, relations[0], number, within)
    like_left = {"method": left.row.method, "metric": left.metric, "per": left.per}
    other = _side(like_left | shared, right, rows)
    require(other != left, f"The test {given} has the same on both sides. Change one.")
    return Comparison(left, relations[0], other, within)


def _side(defaults: dict[str, Any], given: Any, rows: list[Row]) -> Side:
    require(not isinstance(given, list), f"A test has one side each, not {given}. Write several.")
    own = {"method": given} if isinstance(given, str) else mapping("A side", given, _OF_A_SIDE)
    side = {"method": rows[0].method, "per": ""} | defaults | own
    require(
        "metric" in side and all(isinstance(value, str) for value in side.values()),
        f"A side of a test has one metric, and one of everything else, unlike {side}.",
    )
    methods = {row.method: row for row in reversed(rows)}  # each with its first evaluation
    require(
        len(methods) == 1 or "method" in defaults | own,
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
