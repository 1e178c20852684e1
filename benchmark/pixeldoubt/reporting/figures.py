"""Charts and panels as matplotlib figures for a paper, from the stored files of evaluations."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pixeldoubt.common.console import say
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.evaluation.records import EXAMPLE_MAPS, MAPS, read_record
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.reporting.charts import COLOURS, GUIDE_COLOUR, Chart
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.fonts import families_for
from pixeldoubt.reporting.image_grid import draw_grid
from pixeldoubt.reporting.map_names import map_title, metric_on
from pixeldoubt.reporting.markup import anchors_for
from pixeldoubt.reporting.metric_names import caveats_on_scores
from pixeldoubt.reporting.panels import Panel
from pixeldoubt.reporting.plots import breakdown_charts, reliability_charts, retention_charts
from pixeldoubt.reporting.record_text import BREAKDOWNS, listed
from pixeldoubt.reporting.shared_charts import LabelledCurve, detection_charts, shared_charts
from pixeldoubt.reporting.stored_curves import read_detection, read_reliability, read_retention
from pixeldoubt.reporting.stored_evaluations import (
    ShownMap,
    check_kept,
    common_ids,
    method_names,
    read_evaluations,
)

NamedFigures = Iterator[tuple[str, Figure]]
"""Figures, each after its relative path without a suffix."""

_FIGURE_WIDTH = 3.3
"""In inches: one column of a two-column paper."""
_FIGURE_HEIGHT = 2.7
_LEGEND_LINE_HEIGHT = 0.15
_LONGEST_LABEL_INSIDE = 20
"""A legend with a longer entry, in letters, stands below the axes, where it covers no curve."""
_LONGEST_LEGEND_LINE = 52
_GRID_ROWS = 4
_DASHES = "-", "-.", ":"
"""For the first round of the colours, the second and the third."""
_LINE_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "dots": {"marker": "o"},
    "marks": {"marker": "o", "linestyle": ""},
    "guide": {"linestyle": "--", "color": GUIDE_COLOUR},
}
"""Matplotlib's keywords for each style of series."""


def figures_of(folder: Path, image_ids: Sequence[str] = ()) -> NamedFigures:
    """Yield one evaluation's charts, and a panel for each of these images or of all kept ones."""
    if image_ids:
        check_kept(read_evaluations([folder]), image_ids)
    record = read_record(folder)
    for caveat in caveats_on_scores(record.dataset, record.overall):
        say(caveat)
    yield from _drawn(_stored_charts(folder, record))

    if not (folder / EXAMPLE_MAPS).exists():
        return
    spec, examples = load_examples(folder / EXAMPLE_MAPS)
    colouring = colouring_for(spec, examples)
    for example in examples:
        if image_ids and example.id not in image_ids:
            continue
        has_truth = np.isfinite(colouring.layers(example)["truth"]).any()
        if not has_truth:
            example = replace(example, target=None)
        yield f"{MAPS}/{example.id}", Panel(example, colouring).draw([example], is_vector=True)


def shared_figures(
    shown: Sequence[ShownMap], names: Sequence[str] = (), image_ids: Sequence[str] = ()
) -> NamedFigures:
    """Yield a grid of images by maps, and the maps' curves on shared axes.

    Args:
        names: A name for each map. By default, it is that of the method and of the map.
        image_ids: The rows of the grid. By default, the first few that every evaluation kept.
    """
    require(
        len(names) in (0, len(shown)), f"--names takes one name for each of the {len(shown)} maps."
    )
    evaluations = [side.evaluation for side in shown]
    methods = method_names(evaluations)
    labels = names or _usual_labels(shown, methods)

    check_kept(evaluations, image_ids)
    image_ids = image_ids or common_ids(evaluations)[:_GRID_ROWS]
    if image_ids:
        yield "grid", draw_grid(shown, labels, image_ids)
    else:
        say(
            "There is no grid, because these evaluations kept no image in common. Repeat eval or "
            "score with the same --examples, above 0."
        )

    _say_missing_curves(shown)
    precisions = [metric_on("ood_ap", side.map_name) for side in shown]
    for caveat in caveats_on_scores(evaluations[0].record.dataset, precisions):
        say(caveat)
    yield from _drawn(shared_charts(shown, labels, names or methods))


def _usual_labels(shown: Sequence[ShownMap], methods: Sequence[str]) -> list[str]:
    """Return the name of each map, after that of its method if there are several evaluations."""
    if len({side.evaluation for side in shown}) == 1:
        return [side.map_title for side in shown]
    return [f"{method}: {side.map_title}" for side, method in zip(shown, methods, strict=True)]


def _say_missing_curves(shown: Sequence[ShownMap]) -> None:
    """Name the evaluations that have an AP, but were stored without the curve that gave it."""
    folders = []
    for side in shown:
        has_ap = metric_on("ood_ap", side.map_name) in side.evaluation.record.overall
        if has_ap and not read_detection(side.evaluation.folder):
            folders.append(str(side.evaluation.folder))
    if folders:
        say(
            f"No precision–recall or ROC curve is stored in {listed(dict.fromkeys(folders))}, "
            "because earlier releases kept none. Repeat eval or score to get them."
        )


def _stored_charts(folder: Path, record: Record) -> dict[str, Chart]:
    """Return the charts of the evaluation in a folder, by a title that includes their section."""
    sections = {
        "reliability": reliability_charts(read_reliability(folder)),
        "sparsification": retention_charts(read_retention(folder), record.task),
    }
    for breakdown in BREAKDOWNS:
        sections[f"by {breakdown}"] = breakdown_charts(record.metrics, breakdown, record.task)

    charts = {}
    for section, section_charts in sections.items():
        for chart in section_charts:
            charts[f"{section} {chart.title}"] = chart

    curves = []
    for curve in read_detection(folder):
        title = map_title(curve.ranking.removeprefix(SCORE_PREFIX), record.task, record.overall)
        curves.append(LabelledCurve(title, curve, record))
    if curves:
        charts |= detection_charts(curves)
    return charts


def _drawn(charts: Mapping[str, Chart]) -> NamedFigures:
    for name, chart in zip(anchors_for(charts), charts.values(), strict=True):
        yield name, _draw_chart(chart)


def _draw_chart(chart: Chart) -> Figure:
    """Draw a chart without its title, which a paper gives in the caption."""
    figure = Figure((_FIGURE_WIDTH, _FIGURE_HEIGHT), layout="constrained")
    axes = figure.subplots()
    lines = []
    labels = []
    for index, series in enumerate(chart.series):
        if not series.points:  # It still takes its colour, so that the others keep theirs.
            continue
        laps, position = divmod(index, len(COLOURS))
        usual_style = {"color": COLOURS[position], "linestyle": _DASHES[laps % len(_DASHES)]}
        style: dict[str, Any] = usual_style | _LINE_STYLES[series.style]
        x, y, low, high = np.array(series.points, float).T
        (line,) = axes.plot(x, y, markersize=3, linewidth=1.2, **style)
        axes.vlines(x, low, high, style["color"], linewidth=1)
        if series.label:
            lines.append(line)
            labels.append(series.label)

    if chart.names:
        axes.set_xticks(range(len(chart.names)), chart.names, rotation=30, ha="right")
        for label in axes.get_xticklabels():
            label.set(parse_math=False, family=families_for("".join(chart.names)))
    axes.set_xlabel(chart.x_label, size=9)
    axes.set_ylabel(chart.y_label, size=9)
    axes.set_ylim(bottom=0 if chart.from_zero else None)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    if labels:
        _draw_legend(figure, lines, labels)
    return figure


def _draw_legend(figure: Figure, lines: Sequence[Line2D], labels: Sequence[str]) -> None:
    """Draw a short legend inside the axes, and a long one below them in a taller figure."""
    families = families_for("".join(labels))
    if max(len(label) for label in labels) <= _LONGEST_LABEL_INSIDE:
        font = {"size": 8, "family": families}
        legend = figure.axes[0].legend(lines, labels, frameon=False, prop=font)
    else:
        wrapped = [textwrap.fill(label, _LONGEST_LEGEND_LINE) for label in labels]
        line_count = sum(label.count("\n") + 1 for label in wrapped)
        figure.set_figheight(_FIGURE_HEIGHT + _LEGEND_LINE_HEIGHT * line_count)
        font = {"size": 7, "family": families}
        legend = figure.legend(lines, wrapped, loc="outside lower center", frameon=False, prop=font)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A method's name may hold dollar signs.
