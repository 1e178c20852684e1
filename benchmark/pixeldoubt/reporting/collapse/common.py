"""What both pages do: select trials, sum them up, and write Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from pixeldoubt.studies.collapse.problem import Third
from pixeldoubt.studies.collapse.trial import Trial


def select(trials: Iterable[Trial], **wanted: object) -> list[Trial]:
    """Return the trials whose fields have the given values, as in `select(trials, rate=0.01)`."""
    return [
        trial
        for trial in trials
        if all(getattr(trial, field) == value for field, value in wanted.items())
    ]


def distinct(trials: Iterable[Trial], field: str) -> list[Any]:
    """Return the values that a field takes, in the order in which they first appear."""
    return list(dict.fromkeys(getattr(trial, field) for trial in trials))


def median_of(trials: Iterable[Trial], measure: str, third: Third | None = None) -> float:
    """Return the median over the trials of a measure, in one third or over all of x."""
    return median(trial.value(measure, third) for trial in trials)


def count_failed(trials: Iterable[Trial]) -> int:
    """Return how many of the trials did not end healthy."""
    return sum(trial.has_failed for trial in trials)


def two_digits(number: float) -> str:
    """Return a number rounded to two significant digits, such as `0.026` or `1,200`."""
    rounded = float(f"{number:.2g}")
    return f"{rounded:,g}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. The cells are not escaped: none holds a user's text."""
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])
