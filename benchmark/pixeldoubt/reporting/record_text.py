"""The words and rounded numbers in which reports, tables and the terminal describe a record."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.evaluation.record import Record, Shift
from pixeldoubt.inference.prediction import UNCERTAINTY_KINDS
from pixeldoubt.metrics import Estimate
from pixeldoubt.reporting.map_names import (
    TOTAL,
    has_one_for_each_map,
    map_title,
    maps_in,
    metric_on,
)
from pixeldoubt.reporting.metric_names import key_metrics, title_of
from pixeldoubt.reporting.table_model import NO_VALUE

_KEY_ROWS = 10
_MOST_DECIMALS = 8
_FACTOR_TITLES = {"noise": "noise scale", "spread": "spread scale"}


class TaskLabels(NamedTuple):
    """What the plots of one task call their quantities."""

    risk: str
    """The error of a sparsification curve."""
    precision: str
    """The precision of the pixels that such a curve keeps."""
    error: str
    """The error within a stratum."""
    uncertainties: dict[str, str]
    """What the aleatoric, epistemic and total maps hold, with its unit."""
    under_corruption: tuple[str, ...]
    """The metrics to plot against the severity of a corruption."""


TASK_LABELS: dict[Kind, TaskLabels] = {
    "segmentation": TaskLabels(
        risk="Brier score",
        precision="accuracy",
        error="share of wrong pixels",
        uncertainties={
            "aleatoric": "expected entropy (nats)",
            "epistemic": "mutual information (nats)",
            "total": "predictive entropy (nats)",
        },
        under_corruption=("miou", "accuracy", "nll", "ece"),
    ),
    "depth": TaskLabels(
        risk="RMSE (m)",
        precision="share within a factor of 1.25",
        error="absolute relative error",
        uncertainties={kind: f"{kind} variance (m²)" for kind in UNCERTAINTY_KINDS},
        under_corruption=("abs_rel", "rmse", "nll", "auce"),
    ),
    "anomaly": TaskLabels(
        risk="",
        precision="",
        error="",
        uncertainties={kind: f"{kind} uncertainty" for kind in UNCERTAINTY_KINDS},
        under_corruption=("ood_ap", "ood_fpr95"),
    ),
}
BREAKDOWNS = {
    "boundary": "distance to a boundary",
    "size": "the object's share of the image",
    "depth": "depth",
    "noise": "the true σ of the target",
    "rarity": "the class's share of the training pixels",
    "class": "class",
}
"""What each breakdown divides the pixels by, under the name that records use."""


class MetricRow(NamedTuple):
    """One metric of one record, as text."""

    name: str
    value: str
    interval: str
    meaning: str

    @property
    def title(self) -> str:
        """The metric's name as a paper prints it."""
        return title_of(self.name)


def row_of(name: str, estimate: Estimate, meaning: object = "") -> MetricRow:
    """Return a metric's value and 95% interval, rounded for display."""
    interval = NO_VALUE
    if estimate.low is not None:
        interval = f"{number(estimate.low)} to {number(estimate.high)}"
    return MetricRow(name, number(estimate.value), interval, str(meaning))


def metric_rows(record: Record, are_all: bool = True) -> list[MetricRow]:
    """Return a row for each metric of the whole split.

    Unless `are_all`, only the ten that matter most are kept. Metrics that the user chose are
    always all kept.
    """
    if are_all or record.chosen_metrics:
        names = list(record.overall)
    else:
        names = key_metrics(record.task, record.overall, _KEY_ROWS)
    return [row_of(name, record.metrics[name], record.meaning_of(name)) for name in names]


def terminal_table(record: Record, are_all: bool) -> Table:
    """Return a record's summary for the terminal: its metrics, and a few lines that explain them.

    Unless `are_all`, the table has only the main metrics, and counts those that it leaves out.
    """
    names = list(record.overall) if are_all or record.chosen_metrics else _summary_metrics(record)
    table = Table("metric", "value", "95% interval", "", box=None, caption_justify="left")
    for name in names:
        row = row_of(name, record.metrics[name])
        advice = record.meaning_of(name).advice
        # As `Text`, a plug-in's name cannot be taken for rich's markup.
        table.add_row(Text(name), Text(row.value), Text(row.interval), Text(advice))

    lines = []
    of_total = [name for name in names if name.startswith("ood_") and has_one_for_each_map(name)]
    if of_total:
        verb = "is" if len(of_total) == 1 else "are"
        title = map_title(TOTAL, record.task, record.overall)
        lines.append(f"{listed(of_total)} {verb} of the {title}.")
    if factors := record["method"].get("recalibration"):
        lines.append(_recalibration_sentence(factors))
    if left_out := len(record.overall) - len(names):
        lines.append(f"--all prints {left_out} more.")
    table.caption = "\n".join(f" {line}" for line in lines)
    return table


def _summary_metrics(record: Record) -> list[str]:
    """Return the key metrics, with the AP and FPR95 of the total uncertainty and each score."""
    values = record.overall
    names = key_metrics(record.task, values, _KEY_ROWS)
    for map_name in maps_in(values):
        ap = metric_on("ood_ap", map_name)
        fpr95 = metric_on("ood_fpr95", map_name)
        if ap not in names and map_name not in ("aleatoric", "epistemic"):
            names.append(ap)
        if ap in names and fpr95 not in names:
            names.insert(names.index(ap) + 1, fpr95)
    return [name for name in dict.fromkeys(names) if name in values]


def _recalibration_sentence(factors: Mapping[str, float]) -> str:
    """Return a sentence that gives the fitted temperature, or the two fitted scales of depth."""
    parts = []
    for name, factor in factors.items():
        parts.append(f"a {_FACTOR_TITLES.get(name, name)} of {number(factor)}")
    return f"Recalibrated with {listed(parts)}."


def setting_of(record: Record) -> str:
    """Return what was scored, such as "camvid test, fog at severity 3"."""
    parts = [f"{record.dataset} {record.split}"]
    if "fold" in record.copy:
        parts.append(f"fold {record.copy['fold']}")
    shift = record.shift or Shift()
    if "trained_on" in shift:
        parts.append(f"trained on {shift['trained_on']}")
    if "held_out" in shift:
        parts.append(f"{' and '.join(shift['held_out'])} held out")
    if "corruption" in shift:
        parts.append(f"{shift['corruption']} at severity {shift.get('severity')}")
    return ", ".join(parts)


def heading(record: Record, with_size: bool = False) -> str:
    """Return the method and what it was scored on. `with_size` adds its images and samples."""
    text = f"{record.name} on {setting_of(record)}"
    if with_size:
        text += f": {record.images} images, T = {record.samples}"
    return text


def warnings_in(record: Record) -> list[str]:
    """Return the kind of each warning from training, with the run that raised it."""
    run = "a member" if "members" in record.method else f"seed {record.seed}"
    return [f"{warning['kind']} ({run})" for warning in record.warnings]


def shared_remarks(remarks_by_method: dict[str, list[str]]) -> list[str]:
    """Return each remark once, after the methods that it is about unless it is about all."""
    methods_by_remark: dict[str, list[str]] = {}
    for method, remarks in remarks_by_method.items():
        for remark in dict.fromkeys(remarks):
            methods_by_remark.setdefault(remark, []).append(method)

    lines = []
    for remark, methods in methods_by_remark.items():
        is_about_all = len(methods) == len(remarks_by_method)
        lines.append(remark if is_about_all else f"{'; '.join(methods)}: {remark}")
    return lines


def number(value: float | None, digits: int = 4) -> str:
    """Return a value with so many significant digits, trailing zeros included."""
    if value is None:
        return NO_VALUE
    return f"{value:#.{digits}g}".removesuffix(".")


def decimals_for(values: Iterable[float]) -> int:
    """Return the decimal places that give a column's median three significant digits.

    A median below 0.01 gets two digits, to keep the column narrow.
    """
    magnitudes = [abs(value) for value in values if value]
    exponent = math.floor(math.log10(statistics.median(magnitudes))) if magnitudes else -1
    if exponent >= -2:
        return max(2 - exponent, 0)
    return min(1 - exponent, _MOST_DECIMALS)


def listed(words: Iterable[str]) -> str:
    """Return one or more words as "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
