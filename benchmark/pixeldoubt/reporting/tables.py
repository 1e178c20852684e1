"""Metrics as a person reads them."""

from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from pixeldoubt.metrics import Estimate

_MEANINGS = {
    "miou": "Mean intersection over union. Higher is better.",
    "accuracy": "Share of pixels that are right. Higher is better.",
    "nll": "Negative log likelihood of the target, in nats. Lower is better.",
    "brier": "Squared error of the probabilities, summed over classes. Lower is better.",
    "ece": "Mean gap between confidence and accuracy. Lower is better.",
    "calibration_mse": "Kendall and Gal's mean squared gap from the diagonal. Lower is better.",
    "logit_variance_mean": "Variance of the logits over the weight samples.",
    "logit_sigma_mean": "The learnt standard deviation of the logits.",
    "abs_rel": "Absolute error over true depth. Lower is better.",
    "rmse": "Root mean squared error, in metres. Lower is better.",
    "log10": "Absolute error of log₁₀ depth. Lower is better.",
    "delta1": "Share of pixels within a factor of 1.25. Higher is better.",
    "delta2": "The same within 1.25².",
    "delta3": "The same within 1.25³.",
    "coverage_68": "Share of targets in the central 68% interval. Best at 0.68.",
    "coverage_95": "Share of targets in the central 95% interval. Best at 0.95.",
    "auce": "Mean gap between an interval's probability and its coverage. Lower is better.",
    "aleatoric_mean": "Uncertainty put down to noise in the data, in the units of the maps.",
    "epistemic_mean": "Uncertainty put down to the model's ignorance, in the same units.",
    "epistemic_unseen": "Mean epistemic uncertainty on kinds of object that training never shows.",
    "epistemic_seen": "The same on all other valid pixels.",
    "epistemic_ratio": "The first over the second. Higher is better.",
}


class Row(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


def metric_rows(metrics: dict[str, Estimate]) -> tuple[list[Row], list[Row]]:
    """The rows for the whole split, and those for single classes."""
    rows = [
        Row(
            name,
            _number(found["value"]),
            "–" if found["low"] is None else f"{_number(found['low'])} to {_number(found['high'])}",
            _MEANINGS.get(name, ""),
        )
        for name, found in metrics.items()
    ]
    return [r for r in rows if "/" not in r.name], [r for r in rows if "/" in r.name]


def heading(record: dict[str, Any]) -> str:
    return f"{record['recipe']} on {record['dataset']} {record['split']}"


def terminal_table(record: dict[str, Any]) -> Table:
    table = Table("metric", "value", "95% interval", box=None)
    for row in metric_rows(record["metrics"])[0]:
        table.add_row(*map(Text, row[:3]))
    return table


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:#.4g}"
