"""Small charts as SVG. Unlike matplotlib's, their bytes depend on the data alone."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, cycle
from typing import Any, Literal, NamedTuple

from pixeldoubt.reporting.markup import render

WIDTH = 380
SHEET_MARK = r'class="chart" width="\d+"|<rect width="0" height="0"'
"""Is in the file that `sheet` makes, with charts or with none."""
_LEFT, _MARGIN, _TOP, _BOTTOM = 62, 14, 30, 222
_UNDER_AXIS, _UNDER_NAMES, _LEGEND_ROW = 46, 70, 16
_LETTER, _TAG = 6.6, 15
"""The width of a broad letter, and the room that a point's number takes."""
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
"""Okabe and Ito's, which the colour-blind can tell apart."""
GUIDE = "#888888"


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[Point]
    style: Literal["line", "dots", "marks", "guide"] = "dots"
    """Dots are joined too, and marks are not. A guide is a dashed line to compare with."""
    number: int | None = None
    """Beside its points and in the legend, where colours would be too few."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    names: Sequence[str] = ()
    """If given, x counts these."""
    log_x: bool = False
    from_zero: bool = False
    width: int = WIDTH

    @property
    def is_empty(self) -> bool:
        return not any(_defined(each) for each in self.series if each.style != "guide")

    @property
    def height(self) -> int:
        return self._legend_top + _LEGEND_ROW * sum(map(len, self._legend))

    @property
    def _legend(self) -> list[list[str]]:
        """The lines of each series' label."""
        return [textwrap.wrap(x.label, int((self.width - 50) / _LETTER)) for x in self.series]

    @property
    def _legend_top(self) -> int:
        if not self.names:
            return _BOTTOM + _UNDER_AXIS
        return _BOTTOM + max(_UNDER_NAMES, 32 + 3 * max(map(len, self.names)))  # they slant down

    def __html__(self) -> str:
        points = [point for each in self.series for point in _defined(each)]
        heights = [y for point in points for y in point[1:] if y is not None]
        across = self._x_axis([point.x for point in points])
        up = _linear([*heights, 0] if self.from_zero else heights, _BOTTOM, _TOP)
        placed = [
            [
                (across.place(x), *(y if y is None else up.place(y) for y in ys))
                for x, *ys in _defined(each)
            ]
            for each in self.series
        ]
        rows = accumulate(map(len, self._legend), initial=0)
        tops = [self._legend_top + _LEGEND_ROW * row + 4 for row in rows]
        tags = _tags([point[:2] for each in placed for point in each], self.series)
        parts = self.series, self._styles(), placed, self._legend, tops, tags
        box = {"left": _LEFT, "right": self.width - _MARGIN, "top": _TOP, "bottom": _BOTTOM}
        legend = {"legend_top": self._legend_top, "legend_row": _LEGEND_ROW}
        title_size = min(13, round(1.6 * self.width / max(len(self.title), 1), 1))
        drawn = list(zip(*parts, strict=False))
        return render(
            "chart.svg",
            chart=self,
            across=across,
            up=up,
            drawn=drawn,
            size=title_size,
            **box,
            **legend,
        )

    def _styles(self) -> Iterator[tuple[str, str]]:
        """The colour and the fill of each series."""
        colours = cycle([*zip(COLOURS, COLOURS, strict=True), *((x, "#fff") for x in COLOURS)])
        return ((GUIDE, GUIDE) if x.style == "guide" else next(colours) for x in self.series)

    def _x_axis(self, values: list[float]) -> "_Axis":
        right = self.width - _MARGIN
        if self.names:
            return _Axis(-0.5, len(self.names) - 0.5, _LEFT, right, list(enumerate(self.names)))
        if not self.log_x:
            return _linear(values, _LEFT, right)
        low, high = min(values) / 1.6, max(values) * 1.6
        steps = (1,) if high > 300 * low else (1, 2, 5)
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        marks = [step * 10.0**power for power in powers for step in steps]
        ticks = [(mark, f"{mark:g}") for mark in marks if low <= mark <= high]
        return _Axis(low, high, _LEFT, right, ticks, logarithmic=True)


def _tags(points: Sequence[Any], series: Sequence[Series]) -> list[tuple[float, float] | None]:
    """Where each numbered series, of one point, has its number: the nearest place that is free."""
    taken, found = list(points), list[tuple[float, float] | None]()
    for x, y in points if series[0].number else ():
        places = (
            (round(x + ring * _TAG * across, 1), round(y + ring * _TAG * down, 1))
            for ring in count(1)
            for across, down in (
                (1, 0),
                (-1, 0),
                (1, -1),
                (-1, -1),
                (1, 1),
                (-1, 1),
                (0, -1),
                (0, 1),
            )
        )
        free = (p for p in places if all(math.dist(p, other) > 0.95 * _TAG for other in taken))
        taken.append(place := next(p for p in free if _TOP <= p[1] <= _BOTTOM and p[0] > _LEFT))
        found.append(place)
    return found or [None] * len(series)


def sheet(rows: Sequence[Sequence[Chart]]) -> str:
    """An SVG file of several charts."""
    placed, top = [], 0
    for row in rows:
        placed += [(index * chart.width, top, chart) for index, chart in enumerate(row)]
        top += max(chart.height for chart in row) + 10
    width = max((left + chart.width for left, _, chart in placed), default=0)
    return render("charts.svg", placed=placed, width=width, height=top)


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: int
    end: int
    ticks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        low, high, at = (
            math.log(x) if self.logarithmic else x for x in (self.low, self.high, value)
        )
        return round(self.start + (at - low) / (high - low) * (self.end - self.start), 1)


def _linear(values: Sequence[float], start: int, end: int) -> _Axis:
    """From a round number to a round number, in at most seven steps."""
    low, high = min(values), max(values)
    span = max(high - low, abs(high) * 1e-3) or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if span <= 5.001 * factor * power)
    first = math.floor(low / step + 1e-6)
    marks = [i * step for i in range(first, max(math.ceil(high / step - 1e-6), first + 1) + 1)]
    return _Axis(marks[0], marks[-1], start, end, [(mark, f"{mark:g}") for mark in marks])


def _defined(series: Series) -> list[Point]:
    return [point for point in series.points if math.isfinite(point.x + point.y)]
