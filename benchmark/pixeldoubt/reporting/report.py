"""An evaluation's report.html, which needs no other file, and the panels of maps beside it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2

from pixeldoubt.common.files import atomic_write, write_text
from pixeldoubt.common.targets import Task
from pixeldoubt.evaluation import Example, Record, Result
from pixeldoubt.evaluation.examples import CLOSE_UP, DISAGREEMENT
from pixeldoubt.evaluation.records import MAPS, REPORT
from pixeldoubt.evaluation.suites import metrics_for
from pixeldoubt.inference.prediction import SCORE_PREFIX, UNCERTAINTY_KINDS
from pixeldoubt.reporting.answers import answers_of, best_map_for_unknown
from pixeldoubt.reporting.charts import Chart
from pixeldoubt.reporting.colours import Colouring, colouring_for, is_mask
from pixeldoubt.reporting.explorer import explorer_data
from pixeldoubt.reporting.markup import data_url, render
from pixeldoubt.reporting.origins import commands_of, description_of, revisions_of
from pixeldoubt.reporting.panels import Panel, pictures_of
from pixeldoubt.reporting.plots import (
    Strata,
    breakdown_charts,
    by_stratum,
    reliability_charts,
    retention_charts,
)
from pixeldoubt.reporting.png import png_bytes
from pixeldoubt.reporting.record_text import BREAKDOWNS, heading, metric_rows, row_of
from pixeldoubt.reporting.training_curves import draw_training

_MAX_CLOSE_UPS = 4


class _Breakdown(NamedTuple):
    """A section of the report that splits the pixels by one property, such as their depth."""

    title: str
    charts: list[Chart]
    strata: Strata


class _CloseUps(NamedTuple):
    """One picture of the parts of some images on which the raters differ most."""

    ids: list[str]
    url: str


def write_report(folder: Path, result: Result) -> Path:
    """Write an evaluation's report and a panel for each example, and return the report's path."""
    record = result.record
    colouring = colouring_for(result.spec, result.examples)
    _write_panels(folder / MAPS, result, colouring)
    page = render(
        "report.html",
        title=heading(record),
        record=record,
        explorer=explorer_data(
            result.spec, [record.name], [result.examples], [record], _first_layer(result)
        ),
        close_ups=_close_ups(result.examples, colouring),
        answers=answers_of(result),
        description=description_of(record),
        commands=commands_of(record),
        revisions=revisions_of(record),
        key_rows=metric_rows(record, are_all=False),
        all_rows=metric_rows(record),
        row_of=row_of,
        reliability=reliability_charts(result.curves),
        retention=retention_charts(result.retention, result.spec.task),
        breakdowns=_breakdowns(record, result.spec.task),
        training_curves_url=_training_curves_url(result),
    )
    write_text(folder / REPORT, page)
    return folder / REPORT


def _first_layer(result: Result) -> str | None:
    """Return the explorer's layer that best finds the unknown pixels, if the split has any."""
    best = best_map_for_unknown(result.record)
    if best is None or best in UNCERTAINTY_KINDS:
        return best
    return SCORE_PREFIX + best


def _write_panels(folder: Path, result: Result, colouring: Colouring) -> None:
    """Write each example's panel as a PNG file."""
    examples = result.examples
    has_targets = result.per_image["pixels"].any()
    if not has_targets:
        examples = [replace(example, target=None) for example in examples]
    for example, picture in zip(examples, pictures_of(examples, colouring), strict=True):
        # OpenCV encodes three times as fast as Pillow.
        _, png = cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        with atomic_write(folder / f"{example.id}.png") as temporary:
            temporary.write_bytes(png.tobytes())


def _breakdowns(record: Record, task: Task) -> list[_Breakdown]:
    """Return a section for each breakdown that the record has. Classes get a table alone."""
    breakdowns = []
    for name, title in BREAKDOWNS.items():
        strata = by_stratum(record.metrics, name, task)
        if strata:
            charts = [] if name == "class" else breakdown_charts(record.metrics, name, task)
            breakdowns.append(_Breakdown(title, charts, strata))
    return breakdowns


def _close_ups(examples: Sequence[Example], colouring: Colouring) -> _CloseUps | None:
    """Draw the raters' masks beside sampled masks and uncertainty. Return None without raters."""
    close_ups = [example.close_up for example in examples if example.close_up]
    if not close_ups:
        return None
    stride = math.ceil(len(close_ups) / _MAX_CLOSE_UPS)
    close_ups = close_ups[::stride]

    extras = {title for close_up in close_ups for title in close_up.extras}
    titles = sorted(title for title in extras if is_mask(title))
    if DISAGREEMENT in extras:
        titles.append(DISAGREEMENT)
    titles.append("aleatoric")

    figure = Panel(close_ups[0], colouring, tile_width=CLOSE_UP, titles=titles).draw(close_ups)
    ids = [close_up.id for close_up in close_ups]
    return _CloseUps(ids, data_url("image/png", png_bytes(figure)))


def _training_curves_url(result: Result) -> str | None:
    """Return the training curves as a data URL, or None if the report shows none."""
    if not result.log or result.spec.is_anomaly:
        return None
    record = result.record
    kept_step = record.training["kept_step"] if record.training else None
    figure = draw_training(
        result.log,
        error_name=metrics_for(result.spec, result.spec.protocol()).error_name,
        kept_step=kept_step or 0,
        warning_steps=[warning["step"] for warning in record.warnings],
    )
    return data_url("image/png", png_bytes(figure))
