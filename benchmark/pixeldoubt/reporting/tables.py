"""Records as a person reads them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from pixeldoubt.metrics import Estimate
from pixeldoubt.reporting.glossary import meaning_of


class Row(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


def row_of(name: str, found: Estimate) -> Row:
    interval = "–" if found["low"] is None else f"{number(found['low'])} to {number(found['high'])}"
    return Row(name, number(found["value"]), interval, str(meaning_of(name)))


def metric_rows(metrics: Mapping[str, Estimate]) -> list[Row]:
    """Those of the whole split that have a value."""
    overall = {name: found for name, found in metrics.items() if "/" not in name}
    return [row_of(name, found) for name, found in overall.items() if found["value"] is not None]


def setting_of(record: Mapping[str, Any]) -> str:
    """What was scored: the data set, the split and any shift."""
    shift, parts = record["shift"] or {}, ["{dataset} {split}".format(**record)]
    if "trained_on" in shift:
        parts.append(f"trained on {shift['trained_on']}")
    if "held_out" in shift:
        parts.append(f"{' and '.join(shift['held_out'])} held out")
    if "corruption" in shift:
        parts.append("{corruption} at severity {severity}".format(**shift))
    return ", ".join(parts)


def name_in(record: Mapping[str, Any]) -> str:
    """The method's name, with any mirroring or recalibration."""
    return ", ".join([str(record["recipe"]), *record["method"].get("variant", ())])


def warnings_in(record: Mapping[str, Any]) -> list[str]:
    """The kind of each, and which run raised it."""
    run = "a member" if "members" in record["method"] else f"seed {int(record['seed'])}"
    return [f"{warning['kind']} ({run})" for warning in record["warnings"]]


def heading(record: Mapping[str, Any]) -> str:
    return f"{name_in(record)} on {setting_of(record)}"


def terminal_table(record: Mapping[str, Any]) -> Table:
    table = Table("metric", "value", "95% interval", box=None)
    for row in metric_rows(record["metrics"]):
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
