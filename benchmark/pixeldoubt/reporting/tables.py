"""Records as a person reads them, in each task's own words."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.evaluation.record import Record, Shift
from pixeldoubt.inference.prediction import KINDS
from pixeldoubt.metrics import Estimate
from pixeldoubt.reporting.metric_names import key_metrics, title_of


class Words(NamedTuple):
    risk: str
    precision: str
    error: str
    uncertainties: dict[str, str]
    """What each kind of map holds."""
    under_corruption: tuple[str, ...]


WORDS: dict[Kind, Words] = {
    "segmentation": Words(
        "Brier score",
        "accuracy",
        "share of wrong pixels",
        {
            "aleatoric": "expected entropy (nats)",
            "epistemic": "mutual information (nats)",
            "total": "predictive entropy (nats)",
        },
        ("miou", "accuracy", "nll", "ece"),
    ),
    "depth": Words(
        "RMSE (m)",
        "share within a factor of 1.25",
        "absolute relative error",
        {kind: f"{kind} variance (m²)" for kind in KINDS},
        ("abs_rel", "rmse", "nll", "auce"),
    ),
    "anomaly": Words(
        "", "", "", {kind: f"{kind} uncertainty" for kind in KINDS}, ("ood_ap", "ood_fpr95")
    ),
}
KEY_ROWS = 10
BREAKDOWNS = {
    "boundary": "distance to a boundary",
    "size": "the object's share of the image",
    "depth": "depth",
    "noise": "the true σ of the target",
    "rarity": "the class's share of the training pixels",
    "class": "class",
}


class Row(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str

    @property
    def title(self) -> str:
        return title_of(self.name)


def row_of(name: str, found: Estimate, meaning: object = "") -> Row:
    interval = "–" if found.low is None else f"{number(found.low)} to {number(found.high)}"
    return Row(name, number(found.value), interval, str(meaning))


def metric_rows(record: Record, are_all: bool = True) -> list[Row]:
    """Or else the few that matter most. If any were chosen, those do."""
    names = list(record.overall)
    if not (are_all or record.chosen_metrics):
        names = key_metrics(record.task, record.overall, KEY_ROWS)
    return [row_of(name, record.metrics[name], record.meaning_of(name)) for name in names]


def setting_of(record: Record) -> str:
    """What was scored: the data set, the split and any shift."""
    shift, parts = record.shift or Shift(), [f"{record.dataset} {record.split}"]
    if "fold" in record.copy:
        parts.append(f"fold {record.copy['fold']}")
    if "trained_on" in shift:
        parts.append(f"trained on {shift['trained_on']}")
    if "held_out" in shift:
        parts.append(f"{' and '.join(shift['held_out'])} held out")
    if "corruption" in shift:
        parts.append(f"{shift['corruption']} at severity {shift.get('severity')}")
    return ", ".join(parts)


def warnings_in(record: Record) -> list[str]:
    """The kind of each, and which run raised it."""
    run = "a member" if "members" in record.method else f"seed {record.seed}"
    return [f"{warning['kind']} ({run})" for warning in record.warnings]


def heading(record: Record, with_size: bool = False) -> str:
    size = f": {record.images} images, T = {record.samples}"
    return f"{record.name} on {setting_of(record)}{size * with_size}"


def terminal_table(record: Record, are_all: bool) -> Table:
    table = Table("metric", "value", "95% interval", "", box=None)
    for row in (rows := metric_rows(record, are_all)):
        table.add_row(*map(Text, [*row[:3], record.meaning_of(row.name).advice]))
    if others := len(record.overall) - len(rows):
        table.caption, table.caption_justify = f" --all prints {others} more.", "left"
    return table


def shared_remarks(remarks: dict[str, list[str]]) -> list[str]:
    """Each remark once, with the methods that it is about unless it is about all."""
    found = []
    for remark in dict.fromkeys(remark for each in remarks.values() for remark in each):
        labels = [label for label, each in remarks.items() if remark in each]
        found.append(remark if len(labels) == len(remarks) else f"{'; '.join(labels)}: {remark}")
    return found


def number(value: float | None, digits: int = 4) -> str:
    return "–" if value is None else f"{value:#.{digits}g}".removesuffix(".")


def decimals_for(values: Iterable[float]) -> int:
    """So many that a column's usual value has three digits, or two if it is very small."""
    sizes = [abs(value) for value in values if value]
    power = math.floor(math.log10(statistics.median(sizes))) if sizes else -1
    return max(2 - power, 0) if power >= -2 else min(1 - power, 8)


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
