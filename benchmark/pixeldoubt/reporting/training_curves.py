"""The curves of a run's training, which can show a failure that its loss hides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pixeldoubt.runs.folder import Entry

_WARNING_COLOUR = "#c1272d"
_KEPT_STEP_COLOUR = "#2a8a4a"
_DOTS: dict[str, Any] = {"marker": "o", "markersize": 4}
_MARGINS = {"left": 0.07, "right": 0.985, "bottom": 0.08, "top": 0.95, "wspace": 0.26}
"""The margins are fixed, since matplotlib takes longer to fit them than to draw."""
_SPIKE_RATIO = 30
"""A loss this many times the median is a spike, which would flatten the rest of a linear plot."""


class _History(NamedTuple):
    """One logged quantity at each step that has it. A value that was not finite is NaN."""

    steps: list[int]
    values: NDArray[np.float64]


def draw_training(
    log: Sequence[Entry], error_name: str, kept_step: int, warning_steps: Sequence[int]
) -> Figure:
    """Draw the loss, validation error, calibration, gradient norms, learnt σ and step times.

    Args:
        log: The run's log, with an entry for each step.
        error_name: What the validation error measures, for its plot's title.
        kept_step: The step whose weights were kept, marked by a green line.
        warning_steps: The steps that raised a warning, marked by dotted red lines.
    """
    figure = Figure((13.2, 6.6), dpi=110)
    plots = figure.subplots(2, 3, sharex=True, gridspec_kw=_MARGINS).flatten()
    loss, error, calibration, gradients, sigma, timing = plots

    _draw_loss(loss, log)
    _draw_error(error, log, error_name)
    _draw_calibration(calibration, log)
    _draw_gradients(gradients, log)
    _draw_sigma(sigma, log)
    _draw_timing(timing, log)

    for axes in gradients, sigma, timing:  # the bottom row
        if any((np.asarray(line.get_ydata()) > 0).any() for line in axes.lines):
            axes.set_yscale("log", nonpositive="mask")
        axes.set_xlabel("step")
    for axes in plots:
        axes.grid(alpha=0.25)
        _add_legend(axes)
        axes.axvline(kept_step, color=_KEPT_STEP_COLOUR, linewidth=3, alpha=0.4)
        for step in warning_steps:
            axes.axvline(step, color=_WARNING_COLOUR, linewidth=1, linestyle=":")
    return figure


def _draw_loss(axes: Axes, log: Sequence[Entry]) -> None:
    _set_title(axes, "Loss")
    loss = _history(log, "loss")
    _plot(axes, loss, "training batch")
    magnitudes = np.abs(loss.values)
    if np.isfinite(magnitudes).any():
        median = np.nanmedian(magnitudes)
        if median > 0 and np.nanmax(magnitudes) > _SPIKE_RATIO * median:
            axes.set_yscale("symlog", linthresh=median)


def _draw_error(axes: Axes, log: Sequence[Entry], error_name: str) -> None:
    _set_title(axes, f"Validation {error_name}")
    _plot(axes, _history(log, "health", "error"), "this run", **_DOTS)
    constant_error = _history(log, "health", "constant_error")
    _plot(axes, constant_error, "a constant", color="grey", linestyle="--", marker="_")
    _start_at_zero(axes)


def _draw_calibration(axes: Axes, log: Sequence[Entry]) -> None:
    _set_title(axes, "Validation calibration")
    for metric in "coverage_95", "coverage_68", "ece":
        _plot(axes, _history(log, "validation", metric), metric, **_DOTS)
    _start_at_zero(axes)


def _draw_gradients(axes: Axes, log: Sequence[Entry]) -> None:
    _set_title(axes, "Gradient norm, before clipping")
    _plot(axes, _history(log, "gradient_norm"), "all", color="black", zorder=3)
    for module in log[0]["gradient_norms"]:
        _plot(axes, _history(log, "gradient_norms", module), module, alpha=0.6, linewidth=0.6)


def _draw_sigma(axes: Axes, log: Sequence[Entry]) -> None:
    _set_title(axes, "Learnt σ on validation")
    for percentile in 99, 50, 1:
        sigma = _history(log, "health", f"sigma_{percentile:02d}")
        _plot(axes, sigma, f"percentile {percentile}", **_DOTS)


def _draw_timing(axes: Axes, log: Sequence[Entry]) -> None:
    _set_title(axes, "Seconds for a step")
    _plot(axes, _history(log, "step_seconds"), "the update")
    _plot(axes, _history(log, "data_seconds"), "waiting for data")


def _history(log: Sequence[Entry], key: str, subkey: str | None = None) -> _History:
    """Return `entry[key]`, or `entry[key][subkey]`, of each entry that has the key."""
    entries = [entry for entry in log if key in entry]
    values = [entry[key].get(subkey) if subkey else entry[key] for entry in entries]
    return _History([entry["step"] for entry in entries], np.array(values, float))


def _plot(axes: Axes, history: _History, label: str, linewidth: float = 1, **style: Any) -> None:
    """Plot a history, unless it has no finite value."""
    if np.isfinite(history.values).any():
        axes.plot(history.steps, history.values, label=label, linewidth=linewidth, **style)


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize=11, y=1)


def _start_at_zero(axes: Axes) -> None:
    _, top = axes.get_ylim()
    axes.set_ylim(0, 1.1 * top)


def _add_legend(axes: Axes) -> None:
    """Add a legend or, to a plot without curves, the word "none"."""
    if axes.lines:
        axes.legend(frameon=False, fontsize=9)
    else:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "none", ha="center", color="grey", transform=axes.transAxes)
