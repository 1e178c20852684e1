"""report.html, which needs no other file, and the maps in it."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from pixeldoubt.evaluation import Result
from pixeldoubt.evaluation.records import MAPS, REPORT
from pixeldoubt.evaluation.scoring import metrics_for
from pixeldoubt.files import replacing, write_text
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.panels import draw_panel
from pixeldoubt.reporting.reliability import draw_reliability
from pixeldoubt.reporting.tables import heading, metric_rows
from pixeldoubt.reporting.training_curves import draw_training

_TEMPLATES = Environment(
    loader=PackageLoader("pixeldoubt.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(folder: Path, result: Result) -> Path:
    colouring = colouring_for(result.spec, result.examples)
    panels = {}
    for example in result.examples:
        png = save_png(folder / MAPS / f"{example.id}.png", draw_panel([example], colouring))
        panels[example.id] = _data_url(png)
    overall, per_class = metric_rows(result.record["metrics"])
    page = _TEMPLATES.get_template("report.html").render(
        title=heading(result.record),
        record=result.record,
        overall=overall,
        per_class=per_class,
        reliability=_data_url(_png(draw_reliability(result.curves))),
        panels=panels,
        training=result.log and _data_url(_png(_draw_training(result))),
    )
    write_text(folder / REPORT, page)
    return folder / REPORT


def _draw_training(result: Result) -> Figure:
    record, error_name = result.record, metrics_for(result.spec, result.spec.protocol()).error_name
    return draw_training(
        result.log, error_name, record["training"]["kept_step"], record["warnings"]
    )


def save_png(path: Path, figure: Figure) -> bytes:
    png = _png(figure)
    with replacing(path) as temporary:
        temporary.write_bytes(png)
    return png


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi="figure")
    return buffer.getvalue()


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
