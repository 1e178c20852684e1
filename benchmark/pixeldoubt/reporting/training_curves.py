"""How a run got where it is: the curves that show a failure which its loss hides."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pixeldoubt.runs.folder import Entry

_WARNING, _KEPT = "#c1272d", "#2a8a4a"
_POINT: dict[str, Any] = {"marker": "o", "markersize": 4}
_MARGINS = {"left": 0.07, "right": 0.985, "bottom": 0.08, "top": 0.95, "wspace": 0.26}
"""Fixed, since matplotlib takes longer to fit them than to draw."""


def draw_training(
    log: Sequence[Entry], error_name: str, kept_step: int, warned_at: Sequence[int]
) -> Figure:
    figure = Figure((13.2, 6.6), dpi=110)
    panels = figure.subplots(2, 3, sharex=True, gridspec_kw=_MARGINS).flatten()
    loss, error, calibration, gradient, sigma, timing = panels

    def plot(axes: Axes, key: str, label: str, **style: Any) -> None:
        steps, values = _series(log, *key.split("/"))
        if np.isfinite(values).any():
            style.setdefault("linewidth", 1)
            axes.plot(steps, values, label=label, **style)

    plot(loss, "loss", "training batch")
    plot(error, "health/error", "this run", **_POINT)
    plot(error, "health/constant_error", "a constant", color="grey", linestyle="--", marker="_")
    for name in "coverage_95", "coverage_68", "ece":
        plot(calibration, f"validation/{name}", name, **_POINT)
    plot(gradient, "gradient_norm", "all", color="black", zorder=3)
    for module in log[0]["gradient_norms"]:
        plot(gradient, f"gradient_norms/{module}", module, alpha=0.6, linewidth=0.6)
    for percent in 99, 50, 1:
        plot(sigma, f"health/sigma_{percent:02d}", f"percentile {percent}", **_POINT)
    plot(timing, "step_seconds", "the update")
    plot(timing, "data_seconds", "waiting for data")

    titles = {
        loss: "Loss",
        error: f"Validation {error_name}",
        calibration: "Validation calibration",
        gradient: "Gradient norm, before clipping",
        sigma: "Learnt σ on validation",
        timing: "Seconds for a step",
    }
    for axes in gradient, sigma, timing:
        if any((np.asarray(line.get_ydata()) > 0).any() for line in axes.lines):
            axes.set_yscale("log", nonpositive="mask")
        axes.set_xlabel("step")
    for axes in error, calibration:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    if (spread := np.abs(_series(log, "loss")[1])).size and np.isfinite(spread).any():
        usual = np.nanmedian(spread)
        if np.nanmax(spread) > 30 * usual > 0:  # or one spike would flatten the rest
            loss.set_yscale("symlog", linthresh=usual)

    for axes, title in titles.items():
        axes.set_title(title, fontsize=11, y=1)
        axes.grid(alpha=0.25)
        if axes.lines:
            axes.legend(frameon=False, fontsize=9)
        else:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "none", ha="center", color="grey", transform=axes.transAxes)
        axes.axvline(kept_step, color=_KEPT, linewidth=3, alpha=0.4)
        for step in warned_at:
            axes.axvline(step, color=_WARNING, linewidth=1, linestyle=":")
    return figure


def _series(log: Sequence[Entry], key: str, inner: str = "") -> tuple[list[int], Any]:
    entries = [entry for entry in log if key in entry]
    values = [entry[key].get(inner) if inner else entry[key] for entry in entries]
    return [entry["step"] for entry in entries], np.array(values, float)
