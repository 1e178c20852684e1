"""The `map` experiment: where collapse begins, under which optimiser, and what a floor does."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from pixeldoubt.reporting.collapse.common import (
    count_failed,
    distinct,
    median_of,
    select,
    table,
    two_digits,
)
from pixeldoubt.studies.collapse.experiments import SGD_BATCH_SIZE
from pixeldoubt.studies.collapse.problem import Third
from pixeldoubt.studies.collapse.trial import Trial

_NAMES = {"adam": "Adam", "sgd": "SGD", "relu": "ReLU", "tanh": "tanh"}
_BAD_ENDINGS = "collapsed", "diverged", "other"
_ERROR_NORM = LogNorm(0.01, 3, clip=True)
_LARGEST_DRAWN_ERROR = 1e6
"""Stands in for an infinite error, which would be drawn as missing."""
_DARK_SHADE = 0.55
"""The place on the colour scale beyond which a cell is so dark that its number is white."""


def map_page(trials: list[Trial], provenance: str) -> str:
    """Return the experiment's Markdown page, which opens with the sentences in `provenance`."""
    adam = select(trials, optimiser="adam")
    return f"""# A map of collapse

{provenance}

A network has *failed* if the health checks end on `collapse` or `poor_fit`, or its output is not
finite. Squared error has no σ, so it is the control: where it fails too, the fault is not σ's.

![The failures and the error of each loss at each rate](map.png)

## Where it begins

The least rate at which Adam fails on any seed; after the slash, on most seeds. A dash is
none up to {max(distinct(adam, "rate")):g}. The last column counts all of that loss's networks.

{_onset_table(adam)}

## SGD and Adam

At a batch of {SGD_BATCH_SIZE}, with both activations. SGD has a momentum of 0.9. *Collapsed* is
at the end, after having beaten the constant predictor. *Diverged* is not finite. *Other* is
mostly a network that blew up and stayed finite. A rate so low that little is learnt is no
failure, and shows in the median error.

{_optimiser_table(select(trials, batch_size=SGD_BATCH_SIZE))}

## A learnt floor

Adam, with every batch size and activation. The medians are of the networks that did not fail. In
the quiet third the true σ is 0.005, and a calibrated σ covers 0.68.

{_floor_table(adam)}
"""


def _onset_table(trials: list[Trial]) -> str:
    """Return a table of the least rate at which each loss fails, by activation and batch size."""
    settings = list(product(distinct(trials, "activation"), distinct(trials, "batch_size")))
    rows = []
    for loss in distinct(trials, "loss"):
        of_loss = select(trials, loss=loss)
        row = [loss]
        for activation, batch_size in settings:
            of_cell = select(of_loss, activation=activation, batch_size=batch_size)
            on_any_seed = _least_failing_rate(of_cell, tolerated_share=0)
            on_most_seeds = _least_failing_rate(of_cell, tolerated_share=0.5)
            row.append(f"{on_any_seed} / {on_most_seeds}")
        rows.append([*row, _failures(of_loss)])
    headings = [f"{_NAMES[activation]}, batch {size}" for activation, size in settings]
    return table(["Loss", *headings, "Failed"], rows)


def _least_failing_rate(trials: list[Trial], tolerated_share: float) -> str:
    """Return the first rate at which more than the tolerated share of trials fail, or a dash."""
    for rate in distinct(trials, "rate"):
        at_rate = select(trials, rate=rate)
        if count_failed(at_rate) / len(at_rate) > tolerated_share:
            return f"{rate:g}"
    return "–"


def _optimiser_table(trials: list[Trial]) -> str:
    """Return a table of how often, and how, networks fail under each optimiser and rate."""
    rows = []
    for optimiser in distinct(trials, "optimiser"):
        of_optimiser = select(trials, optimiser=optimiser)
        for rate in distinct(of_optimiser, "rate"):
            at_rate = select(of_optimiser, rate=rate)
            gaussian = select(at_rate, loss="Gaussian")
            endings = [_ending(trial) for trial in at_rate if trial.sigma is not None]
            rows.append(
                [
                    f"{_NAMES[optimiser]}, {rate:g}",
                    _failures(select(at_rate, loss="squared error")),
                    _failures(gaussian),
                    two_digits(median_of(gaussian, "error")),
                    *(f"{endings.count(ending)} of {len(endings)}" for ending in _BAD_ENDINGS),
                ]
            )
    headings = ["Optimiser, rate", "Squared error: failed", "Gaussian: failed", "Its median error"]
    headings += [f"Any loss with a σ: {ending}" for ending in _BAD_ENDINGS]
    return table(headings, rows)


def _ending(trial: Trial) -> str:
    """Return `healthy` or one of `_BAD_ENDINGS`. Only a network that had learnt can collapse."""
    if trial.outcome == "collapse" and trial.had_learnt:
        return "collapsed"
    if trial.outcome in ("healthy", "diverged"):
        return trial.outcome
    return "other"


def _floor_table(trials: list[Trial]) -> str:
    """Return a table of the Gaussian with no floor, a fixed floor and a learnt one."""
    rows = []
    every_other_rate = distinct(trials, "rate")[::2]
    for rate in every_other_rate:
        for loss in "Gaussian", "floor", "learnt floor":
            of_row = select(trials, loss=loss, rate=rate)
            rows.append(
                [
                    f"{loss}, {rate:g}",
                    _failures(of_row),
                    str(sum(trial.ever_collapsed for trial in of_row)),
                    _healthy_median(of_row, "largest_gradient"),
                    _healthy_median(of_row, "floor"),
                    _healthy_median(of_row, "sigma", Third.QUIET),
                    _healthy_median(of_row, "error", Third.QUIET),
                    _healthy_median(of_row, "coverage", Third.QUIET),
                ]
            )
    headings = ["Loss, rate", "Failed", "Ever collapsed", "Largest gradient", "Floor reached"]
    headings += ["Quiet σ", "Quiet error", "Quiet coverage"]
    return table(headings, rows)


def _healthy_median(trials: list[Trial], measure: str, third: Third | None = None) -> str:
    """Return a measure's median over the trials that have it and did not fail, or a dash."""
    healthy = [trial for trial in trials if trial.has(measure) and not trial.has_failed]
    return two_digits(median_of(healthy, measure, third)) if healthy else "–"


def _failures(trials: list[Trial]) -> str:
    return f"{count_failed(trials)} of {len(trials)}"


def draw_map(trials: list[Trial], seeds: int) -> Figure:
    """Draw a heat map for each activation (row), and each optimiser and batch size (column)."""
    activations = distinct(trials, "activation")
    columns = list(dict.fromkeys((trial.optimiser, trial.batch_size) for trial in trials))
    figure = Figure((14, 8.4), dpi=100, layout="constrained")
    plots = figure.subplots(len(activations), len(columns), sharey=True)
    for row, activation in zip(plots, activations, strict=True):
        for axes, (optimiser, size) in zip(row, columns, strict=True):
            of_plot = select(trials, activation=activation, optimiser=optimiser, batch_size=size)
            heat_map = _draw_heat_map(axes, of_plot)
            axes.set_title(f"{_NAMES[optimiser]}, {_NAMES[activation]}, batch {size}", fontsize=11)
    # All the heat maps have one scale, so the last can stand for them.
    figure.colorbar(heat_map, ax=plots, label="median error of the mean", extend="both", aspect=40)
    figure.suptitle(f"A number is how many of the {seeds} seed(s) failed")
    return figure


def _draw_heat_map(axes: Axes, trials: list[Trial]) -> AxesImage:
    """Draw the median error of each loss at each rate, and write in how many seeds failed."""
    losses = distinct(trials, "loss")
    rates = distinct(trials, "rate")
    errors = np.empty((len(losses), len(rates)))
    for row, loss in enumerate(losses):
        for column, rate in enumerate(rates):
            of_cell = select(trials, loss=loss, rate=rate)
            error = min(median_of(of_cell, "error"), _LARGEST_DRAWN_ERROR)
            errors[row, column] = error
            failed = count_failed(of_cell)
            if failed:
                colour = "white" if _ERROR_NORM(error) > _DARK_SHADE else "black"
                axes.text(column, row, str(failed), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(rates)), [f"{rate:g}" for rate in rates], fontsize=9)
    axes.set_yticks(range(len(losses)), losses)
    axes.set_xlabel("learning rate")
    return axes.imshow(errors, cmap="YlOrRd", norm=_ERROR_NORM, aspect="auto")
