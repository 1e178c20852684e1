"""What became of one network, and how that is stored."""

import math
from dataclasses import asdict, dataclass, fields
from statistics import fmean
from typing import Any

from pixeldoubt.studies.collapse.problem import Third

Values = list[float | None]
"""Numbers of four significant digits, with None for any that was not finite."""

_STORED_NAMES = {"mean_curve": "mean along x", "sigma_curve": "σ along x"}
"""The fields that have another name in a record."""


@dataclass(frozen=True)
class Trial:
    """One network's settings and results. A result that does not apply to its loss is None."""

    loss: str
    optimiser: str
    activation: str
    batch_size: int
    rate: float
    seed: int

    outcome: str
    """`healthy`, `collapse`, `poor_fit`, or `diverged` if the last output was not finite."""
    warnings: list[str]
    """The kinds of warning that the health checks gave at the end."""
    ever_collapsed: bool
    """Whether the health checks saw a collapse at any validation. Many networks recover."""
    had_learnt: bool
    """Whether it had clearly beaten the constant predictor at any validation."""
    largest_gradient: float | None
    """The largest finite gradient norm of any step."""

    error: Values
    """The mean absolute error against the noiseless function, in each third."""
    sigma: Values | None = None
    """The mean learnt σ in each third."""
    coverage: Values | None = None
    """The share of noisy targets within one σ of the mean, in each third."""
    floor: Values | None = None
    """The learnt floor of σ, as a list of one."""
    mean_curve: Values | None = None
    """The predicted mean on a grid of x, if the experiment plots it."""
    sigma_curve: Values | None = None
    """The learnt σ on the same grid."""

    @property
    def has_failed(self) -> bool:
        """Whether it did not end healthy."""
        return self.outcome != "healthy"

    def has(self, measure: str) -> bool:
        """Return whether the result with this field name applies to the trial."""
        return getattr(self, measure) is not None

    def value(self, measure: str, third: Third | None = None) -> float:
        """Return a result in one third, or its mean over all. What was not finite is infinite.

        Args:
            measure: The name of a field, such as `error` or `largest_gradient`.
        """
        stored = getattr(self, measure)
        if not isinstance(stored, list):
            stored = [stored]
        values = [math.inf if value is None else value for value in stored]
        return fmean(values) if third is None else values[third]

    def to_json(self) -> dict[str, Any]:
        """Return the trial as a record stores it, without the results that do not apply."""
        stored = asdict(self)
        for field in fields(self):
            if field.default is None and stored[field.name] is None:
                del stored[field.name]
        return {_STORED_NAMES.get(name, name): value for name, value in stored.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Trial":
        """Return a trial that a record stores."""
        field_names = {stored_name: name for name, stored_name in _STORED_NAMES.items()}
        return cls(**{field_names.get(name, name): value for name, value in stored.items()})
