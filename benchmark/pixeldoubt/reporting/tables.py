"""Records as a person reads them, in each task's own words."""

from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from pixeldoubt.data.spec import Kind
from pixeldoubt.evaluation.record import Record, Shift
from pixeldoubt.inference.prediction import NOVELTY
from pixeldoubt.metrics import Estimate


class Words(NamedTuple):
    risk: str
    precision: str
    error: str
    uncertainty: str
    under_corruption: tuple[str, ...]
    on_leaderboard: tuple[str, ...]


ON_ANOMALIES = "ap", "fpr95", "auroc", "siou", "ppv", "f1"
WORDS: dict[Kind, Words] = {
    "segmentation": Words(
        "Brier score",
        "accuracy",
        "share of wrong pixels",
        "entropy (nats)",
        ("miou", "accuracy", "nll", "ece"),
        ("miou", "nll", "ece", "calibration_mse", "ause"),
    ),
    "depth": Words(
        "RMSE (m)",
        "share within a factor of 1.25",
        "abs_rel",
        "variance (m²)",
        ("abs_rel", "rmse", "nll", "auce"),
        ("abs_rel", "rmse", "nll", "auce", "ause"),
    ),
    "anomaly": Words(
        "",
        "",
        "",
        "uncertainty",
        ("ood_ap", "ood_fpr95"),
        (*(f"ood_{x}_{NOVELTY}" for x in ON_ANOMALIES), "ood_ap", "ood_ap_epistemic"),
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


class Row(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


def row_of(name: str, found: Estimate, meaning: object = "") -> Row:
    interval = "–" if found.low is None else f"{number(found.low)} to {number(found.high)}"
    return Row(name, number(found.value), interval, str(meaning))


def metric_rows(record: Record) -> list[Row]:
    return [row_of(name, record.metrics[name], record.meaning_of(name)) for name in record.overall]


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


def terminal_table(record: Record) -> Table:
    table = Table("metric", "value", "95% interval", box=None)
    for row in metric_rows(record):
        table.add_row(*map(Text, row[:3]))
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
