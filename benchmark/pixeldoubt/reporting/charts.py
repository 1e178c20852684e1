"""Line and dot charts, and how they are drawn as SVG for the HTML and Markdown pages.

A `Chart` is plain data, and each chart is defined once. Pages draw it with the template chart.svg,
and not with matplotlib, for three reasons. Its bytes depend on the data alone, so a committed
chart changes only when a result does. Its points have tooltips. The browser sets its text, in any
script. `figures` draws the same `Chart` with matplotlib, because papers need PDF.

All lengths are in pixels, and y grows downwards.
"""

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pixeldoubt.reporting.chart_axes import Axis, categorical_axis, linear_axis, logarithmic_axis
from pixeldoubt.reporting.markup import render

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
"""Okabe and Ito's palette, which the colour-blind can tell apart."""
GUIDE_COLOUR = "#888888"
SHEET_MARK = r'class="chart" width="\d+"|<rect width="0" height="0"'
"""A pattern that matches every file that `sheet` makes, even one without charts."""

_DEFAULT_WIDTH = 380
_PLOT_LEFT = 62
_PLOT_TOP = 30
_PLOT_BOTTOM = 222
_RIGHT_MARGIN = 14
_SHEET_ROW_GAP = 10

_NUMERIC_AXIS_HEIGHT = 46
"""The space under the plot for the labels of a numeric x-axis."""
_NAMED_AXIS_HEIGHT = 70
"""The least such space for an x-axis of names."""
_LEGEND_LINE_HEIGHT = 16
_LEGEND_INDENT = 50
_LETTER_WIDTH = 6.6
"""The width of a broad letter."""
_TITLE_SIZE = 13

_TAG_SIZE = 15
"""The space that the circled number beside a point takes."""
_TAG_DIRECTIONS = (1, 0), (-1, 0), (1, -1), (-1, -1), (1, 1), (-1, 1), (0, -1), (0, 1)
"""Where a tag may lie from its point, as (x, y) in order of preference."""


class Point(NamedTuple):
    """A point, with an optional interval around its y. It is not drawn unless it is finite."""

    x: float
    y: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Series:
    """Points that share a colour and an entry in the legend."""

    label: str
    points: Sequence[Point]
    style: Literal["line", "dots", "marks", "guide"] = "dots"
    """`dots` are joined by a line, and `marks` are not. A `guide` is a dashed reference line."""
    number: int | None = None
    """Tags a series of one point, in the plot and the legend, where colours would be too few."""

    @property
    def finite_points(self) -> list[Point]:
        """The points that can be drawn."""
        return [point for point in self.points if math.isfinite(point.x + point.y)]


@dataclass(frozen=True)
class Chart:
    """Some series on one pair of axes. In a template, `{{ chart }}` is the chart as SVG."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    names: Sequence[str] = ()
    """The categories along the x-axis, if it has any. A point's x is then an index into them."""
    log_x: bool = False
    from_zero: bool = False
    """Whether the y-axis must include 0."""
    width: int = _DEFAULT_WIDTH

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to draw but guides."""
        return not any(series.finite_points for series in self.series if series.style != "guide")

    @property
    def height(self) -> int:
        """The height of the SVG, with its legend."""
        legend_lines = sum(len(_legend_lines(self, series)) for series in self.series)
        return _legend_top(self) + _LEGEND_LINE_HEIGHT * legend_lines

    def __html__(self) -> str:
        """Return the chart as an SVG element. Jinja calls this."""
        x_axis = _x_axis(self)
        y_axis = _y_axis(self)
        fitting_title_size = round(1.6 * self.width / max(len(self.title), 1), 1)
        return render(
            "chart.svg",
            chart=self,
            x_axis=x_axis,
            y_axis=y_axis,
            placed_series=_place_series(self, x_axis, y_axis),
            title_size=min(_TITLE_SIZE, fitting_title_size),
            legend_top=_legend_top(self),
            legend_line_height=_LEGEND_LINE_HEIGHT,
        )


def sheet(rows: Sequence[Sequence[Chart]]) -> str:
    """Return an SVG file that holds rows of charts."""
    placed_charts = []
    width = 0
    top = 0
    for row in rows:
        for column, chart in enumerate(row):
            left = column * chart.width
            placed_charts.append(_PlacedChart(chart, left, top))
            width = max(width, left + chart.width)
        top += max(chart.height for chart in row) + _SHEET_ROW_GAP
    return render("charts.svg", placed_charts=placed_charts, width=width, height=top)


class _PlacedChart(NamedTuple):
    chart: Chart
    left: int
    top: int


class _Position(NamedTuple):
    x: float
    y: float


class _Occupied:
    """The points and the tags on a chart, filed by the squares of a grid that each is near."""

    def __init__(self) -> None:
        self._near_square: dict[tuple[float, float], list[_Position]] = defaultdict(list)

    def add(self, position: _Position) -> None:
        column = position.x // _TAG_SIZE
        row = position.y // _TAG_SIZE
        for dx, dy in itertools.product((-1, 0, 1), repeat=2):
            self._near_square[column + dx, row + dy].append(position)

    def has_room_at(self, tag: _Position) -> bool:
        """Return whether a tag at this position would cover nothing."""
        near = self._near_square[tag.x // _TAG_SIZE, tag.y // _TAG_SIZE]
        return all(math.dist(tag, other) > 0.95 * _TAG_SIZE for other in near)


class _Paint(NamedTuple):
    stroke: str
    fill: str


class _PlacedSeries(NamedTuple):
    """A series, with all that the template needs to draw it."""

    series: Series
    paint: _Paint
    points: list[Point]
    """The finite points, in SVG coordinates."""
    tag: _Position | None
    legend_lines: list[str]
    legend_y: int


def _x_axis(chart: Chart) -> Axis:
    right = chart.width - _RIGHT_MARGIN
    if chart.names:
        return categorical_axis(chart.names, _PLOT_LEFT, right)
    values = [point.x for point in _finite_points(chart)]
    if chart.log_x:
        return logarithmic_axis(values, _PLOT_LEFT, right)
    return linear_axis(values, _PLOT_LEFT, right)


def _y_axis(chart: Chart) -> Axis:
    values: list[float] = []
    for point in _finite_points(chart):
        values += [y for y in (point.y, point.low, point.high) if y is not None]
    if chart.from_zero:
        values.append(0)
    return linear_axis(values, _PLOT_BOTTOM, _PLOT_TOP)


def _finite_points(chart: Chart) -> list[Point]:
    return [point for series in chart.series for point in series.finite_points]


def _legend_top(chart: Chart) -> int:
    if not chart.names:
        return _PLOT_BOTTOM + _NUMERIC_AXIS_HEIGHT
    longest_name = max(len(name) for name in chart.names)
    slanted_height = 32 + 3 * longest_name  # At 30°, each letter reaches 3 pixels further down.
    return _PLOT_BOTTOM + max(_NAMED_AXIS_HEIGHT, slanted_height)


def _legend_lines(chart: Chart, series: Series) -> list[str]:
    """Return a series' label, wrapped to the chart's width. An empty label has no lines."""
    letters_per_line = int((chart.width - _LEGEND_INDENT) / _LETTER_WIDTH)
    return textwrap.wrap(series.label, letters_per_line)


def _place_series(chart: Chart, x_axis: Axis, y_axis: Axis) -> list[_PlacedSeries]:
    """Give each series its colour, its coordinates, its tag and its place in the legend."""

    def place(point: Point) -> Point:
        low = None if point.low is None else y_axis.position(point.low)
        high = None if point.high is None else y_axis.position(point.high)
        return Point(x_axis.position(point.x), y_axis.position(point.y), low, high)

    solid = [_Paint(colour, fill=colour) for colour in COLOURS]
    hollow = [_Paint(colour, fill="#fff") for colour in COLOURS]
    paints = itertools.cycle(solid + hollow)
    occupied = _Occupied()
    for point in _finite_points(chart):
        placed = place(point)
        occupied.add(_Position(placed.x, placed.y))
    legend_y = _legend_top(chart) + 4

    placed_series = []
    for series in chart.series:
        paint = _Paint(GUIDE_COLOUR, GUIDE_COLOUR) if series.style == "guide" else next(paints)
        points = [place(point) for point in series.finite_points]
        tag = None
        if series.number and points:
            tag = _nearest_free_position(points[0], occupied)
            occupied.add(tag)
        legend_lines = _legend_lines(chart, series)
        placed_series.append(_PlacedSeries(series, paint, points, tag, legend_lines, legend_y))
        legend_y += _LEGEND_LINE_HEIGHT * len(legend_lines)
    return placed_series


def _nearest_free_position(point: Point, occupied: _Occupied) -> _Position:
    """Return the nearest place for a point's tag that is in the plot and covers nothing else."""
    distance = _TAG_SIZE
    while True:
        for dx, dy in _TAG_DIRECTIONS:
            tag = _Position(round(point.x + distance * dx, 1), round(point.y + distance * dy, 1))
            is_in_plot = tag.x > _PLOT_LEFT and _PLOT_TOP <= tag.y <= _PLOT_BOTTOM
            if is_in_plot and occupied.has_room_at(tag):
                return tag
        distance += _TAG_SIZE
