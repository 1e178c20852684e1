"""The axes of an SVG chart: their ranges, their ticks, and where a value lies along them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_STEPS = 5
"""About how many steps a linear axis has. Rounding its ends outwards adds up to two."""
_LEAST_RELATIVE_SPAN = 1e-3
"""The narrowest range of a linear axis, as a share of its largest value."""
_ROUNDING_SLACK = 1e-6
"""A value this many steps beyond a tick counts as on the tick."""
_LOG_MARGIN = 1.6
"""The factor by which a logarithmic axis reaches beyond its values."""
_WIDE_LOG_RATIO = 300
"""A logarithmic axis that spans more than this factor has ticks at the powers of ten alone."""


class Tick(NamedTuple):
    """A labelled value on an axis."""

    value: float
    label: str


@dataclass(frozen=True)
class Axis:
    """A map from the values `low` … `high` to the SVG coordinates `start` … `end`."""

    low: float
    high: float
    start: int
    end: int
    ticks: Sequence[Tick]
    logarithmic: bool = False

    def position(self, value: float) -> float:
        """Return the coordinate of a value, to a tenth of a pixel."""
        if self.logarithmic:
            log_low = math.log(self.low)
            fraction = (math.log(value) - log_low) / (math.log(self.high) - log_low)
        else:
            fraction = (value - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)


def linear_axis(values: Sequence[float], start: int, end: int) -> Axis:
    """Return an axis that holds the values, and begins and ends on a round number."""
    low = min(values)
    high = max(values)
    span = max(high - low, abs(high) * _LEAST_RELATIVE_SPAN)
    step = _round_step(span if span else 1)

    first = math.floor(low / step + _ROUNDING_SLACK)
    last = max(math.ceil(high / step - _ROUNDING_SLACK), first + 1)
    ticks = [_numeric_tick(index * step) for index in range(first, last + 1)]
    return Axis(ticks[0].value, ticks[-1].value, start, end, ticks)


def logarithmic_axis(values: Sequence[float], start: int, end: int) -> Axis:
    """Return a logarithmic axis that holds the values, which must be positive."""
    low = min(values) / _LOG_MARGIN
    high = max(values) * _LOG_MARGIN
    factors = [1] if high > _WIDE_LOG_RATIO * low else [1, 2, 5]
    ticks = []
    for power in range(math.floor(math.log10(low)), math.ceil(math.log10(high))):
        for factor in factors:
            value = factor * 10.0**power
            if low <= value <= high:
                ticks.append(_numeric_tick(value))
    return Axis(low, high, start, end, ticks, logarithmic=True)


def categorical_axis(names: Sequence[str], start: int, end: int) -> Axis:
    """Return an axis with the names at the values 0, 1, 2 and so on."""
    ticks = [Tick(index, name) for index, name in enumerate(names)]
    return Axis(-0.5, len(names) - 0.5, start, end, ticks)


def _round_step(span: float) -> float:
    """Return the least of 1, 2 or 5 times a power of ten that covers the span in `_STEPS` steps."""
    power = 10.0 ** math.floor(math.log10(span / _STEPS))
    for factor in 1, 2, 5:
        if span <= (_STEPS + 0.001) * factor * power:  # A rounding error must not double the step.
            return factor * power
    return 10 * power


def _numeric_tick(value: float) -> Tick:
    return Tick(value, f"{value:g}")
