"""The user's choices for a table in a paper."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pixeldoubt.errors import require

_MOST_DECIMALS = 12


@dataclass(frozen=True)
class Style:
    """The user's choices for a table, as the flags of `pixeldoubt table` give them."""

    columns: Sequence[str] = ()
    """The metrics to show. By default, they are as many of the main ones as fit across a page."""
    names: Mapping[str, str] = field(default_factory=dict)
    """New names for rows, by a method's label or by the folder of one of its records."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """Headings for the groups of columns, in their order, by data set or by usual heading."""
    scores_as_rows: bool = False
    """Whether each map of a method has a row of its own."""
    maps: Sequence[str] = ()
    """The maps that have rows. By default, they are the total, the epistemic map and each score."""
    published: bool = False
    """Whether to add the figures of papers."""
    intervals: bool = False
    """Whether each value has its 95% interval."""
    digits: Sequence[int] = ()
    """The decimal places: one number for all columns, or one for each."""
    percent: bool = False
    """Whether to give shares in percent."""
    caption: str | None = None
    label: str = "tab:results"

    def __post_init__(self) -> None:
        require(
            bool(re.fullmatch(r"[A-Za-z0-9:._/-]+", self.label)),
            f"--label cannot be '{self.label}'. Use letters, digits and : . _ / -",
        )
        require(
            all(0 <= decimals <= _MOST_DECIMALS for decimals in self.digits),
            f"--digits must be from 0 to {_MOST_DECIMALS}.",
        )
        require(
            self.scores_as_rows or not self.maps,
            "--maps chooses the rows of --scores-as-rows. Add that flag too.",
        )
