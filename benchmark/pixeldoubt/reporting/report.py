"""report.html, which needs no other file, and the panels beside it."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from pixeldoubt.common.files import atomic_write, write_text
from pixeldoubt.evaluation import Example, Result
from pixeldoubt.evaluation.examples import CLOSE_UP, DISAGREEMENT
from pixeldoubt.evaluation.records import MAPS, REPORT
from pixeldoubt.evaluation.suites import metrics_for
from pixeldoubt.reporting.answers import answers_of
from pixeldoubt.reporting.colours import Colouring, colouring_for, is_mask
from pixeldoubt.reporting.explorer import explorer_data
from pixeldoubt.reporting.markup import data_url, render
from pixeldoubt.reporting.origins import commands_of, description_of, revisions_of
from pixeldoubt.reporting.panels import Panel, pictures_of
from pixeldoubt.reporting.plots import (
    breakdown_charts,
    by_stratum,
    reliability_charts,
    retention_charts,
)
from pixeldoubt.reporting.tables import BREAKDOWNS, heading, metric_rows, row_of
from pixeldoubt.reporting.training_curves import draw_training

_CLOSE_UPS = 4


def write_report(folder: Path, result: Result) -> Path:
    record, task, metrics = result.record, result.spec.task, result.record.metrics
    colouring = colouring_for(result.spec, result.examples)
    has_targets = result.per_image["pixels"].any()
    shown = [x if has_targets else replace(x, target=None) for x in result.examples]
    for example, picture in zip(shown, pictures_of(shown, colouring), strict=True):
        with atomic_write(folder / MAPS / f"{example.id}.png") as temporary:
            Image.fromarray(picture).save(temporary, "PNG", compress_level=3)
    breakdowns = [
        (title, [] if name == "class" else breakdown_charts(metrics, name, task), strata)
        for name, title in BREAKDOWNS.items()
        if (strata := by_stratum(metrics, name, task))
    ]
    page = render(
        "report.html",
        title=heading(record),
        record=record,
        explorer=explorer_data(result.spec, [record.name], [result.examples], record.images),
        close_ups=_close_ups(result.examples, colouring),
        answers=answers_of(result),
        description=description_of(record),
        commands=commands_of(record),
        revisions=revisions_of(record),
        key_rows=metric_rows(record, are_all=False),
        rows=metric_rows(record),
        row_of=row_of,
        reliability=reliability_charts(result.curves),
        retention=retention_charts(result.retention, task),
        breakdowns=breakdowns,
        training=result.log
        and not result.spec.is_anomaly
        and data_url("image/png", _png(_draw_training(result))),
    )
    write_text(folder / REPORT, page)
    return folder / REPORT


def _close_ups(examples: Sequence[Example], colouring: Colouring) -> tuple[list[str], str] | None:
    """The ids and a picture of some images' raters, sampled masks and doubt."""
    shown = [x.close_up for x in examples if x.close_up]
    if not (shown := shown[:: math.ceil(len(shown) / _CLOSE_UPS) or 1]):
        return None
    extras = {title for example in shown for title in example.extras}
    titles = [*sorted(filter(is_mask, extras)), *extras & {DISAGREEMENT}, "aleatoric"]
    figure = Panel(shown[0], colouring, CLOSE_UP, titles).draw(shown)
    return [example.id for example in shown], data_url("image/png", _png(figure))


def _draw_training(result: Result) -> Figure:
    record, error_name = result.record, metrics_for(result.spec, result.spec.protocol()).error_name
    kept = record.training["kept_step"] if record.training else None
    return draw_training(result.log, error_name, kept or 0, [x["step"] for x in record.warnings])


def save_png(path: Path, figure: Figure) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(_png(figure))


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi="figure")
    return buffer.getvalue()
