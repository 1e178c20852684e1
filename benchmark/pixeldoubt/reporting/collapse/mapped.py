"""Where collapse begins, under which optimiser, and what a learnt floor does."""

from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from pixeldoubt.reporting.collapse.parts import (
    QUIET,
    distinct,
    has_failed,
    provenance,
    short,
    table,
    value,
    where,
)
from pixeldoubt.studies.collapse.experiments import SGD_BATCH_SIZE
from pixeldoubt.studies.collapse.trials import Trial

_NAMES = {"adam": "Adam", "sgd": "SGD", "relu": "ReLU", "tanh": "tanh"}
_ERRORS = LogNorm(0.01, 3, clip=True)


def page(record: dict[str, Any]) -> str:
    trials = record["trials"]
    adam = where(trials, optimiser="adam")
    return f"""# A map of collapse

{provenance(record)}

A network has *failed* if the health checks end on `collapse` or `poor_fit`, or its output is not
finite. Squared error has no σ, so it is the control: where it fails too, the fault is not σ's.

![The failures and the error of each loss at each rate](map.png)

## Where it begins

The least rate at which Adam fails on any seed; after the slash, on most seeds. A dash is
none up to {max(distinct(adam, "rate")):g}. The last column counts all of that loss's networks.

{_beginnings(adam)}

## SGD and Adam

At a batch of {SGD_BATCH_SIZE}, with both activations. SGD has a momentum of 0.9. *Collapsed* is
at the end, after having beaten the constant predictor. *Diverged* is not finite. *Other* is
mostly a network that blew up and stayed finite. A rate so low that little is learnt is no
failure, and shows in the median error.

{_optimisers(where(trials, batch_size=SGD_BATCH_SIZE))}

## A learnt floor

Adam, with every batch size and activation. The medians are of the networks that did not fail. In
the quiet third the true σ is 0.005, and a calibrated σ covers 0.68.

{_floors(adam)}
"""


def _beginnings(trials: list[Trial]) -> str:
    def cell(own: list[Trial]) -> str:
        rates = distinct(own, "rate")
        shares = [np.mean([has_failed(x) for x in where(own, rate=rate)]) for rate in rates]
        firsts = (
            next((f"{rate:g}" for rate, x in zip(rates, shares, strict=True) if x > least), "–")
            for least in (0, 0.5)
        )
        return " / ".join(firsts)

    settings = [
        (a, b) for a in distinct(trials, "activation") for b in distinct(trials, "batch_size")
    ]
    rows = []
    for loss in distinct(trials, "loss"):
        own = where(trials, loss=loss)
        cells = [cell(where(own, activation=a, batch_size=b)) for a, b in settings]
        rows.append([loss, *cells, _failures(own)])
    return table(["Loss", *(f"{_NAMES[a]}, batch {b}" for a, b in settings), "Failed"], rows)


def _optimisers(trials: list[Trial]) -> str:
    def ending(trial: Trial) -> str:
        if trial["outcome"] == "collapse" and trial["had_learnt"]:
            return "collapsed"
        return trial["outcome"] if trial["outcome"] in ("healthy", "diverged") else "other"

    rows, kinds = [], ("collapsed", "diverged", "other")
    for optimiser in distinct(trials, "optimiser"):
        for rate in distinct(where(trials, optimiser=optimiser), "rate"):
            own = where(trials, optimiser=optimiser, rate=rate)
            gaussian = where(own, loss="Gaussian")
            endings = [ending(trial) for trial in own if "sigma" in trial]
            rows.append(
                [
                    f"{_NAMES[optimiser]}, {rate:g}",
                    _failures(where(own, loss="squared error")),
                    _failures(gaussian),
                    short(median(value(trial, "error") for trial in gaussian)),
                    *(f"{endings.count(kind)} of {len(endings)}" for kind in kinds),
                ]
            )
    headings = "Optimiser, rate", "Squared error: failed", "Gaussian: failed", "Its median error"
    return table([*headings, *(f"Any loss with a σ: {kind}" for kind in kinds)], rows)


def _floors(trials: list[Trial]) -> str:
    def usual(own: list[Trial], measure: str, third: int | None = None) -> str:
        values = [value(x, measure, third) for x in own if measure in x and not has_failed(x)]
        return short(median(values)) if values else "–"

    rows = []
    for rate in distinct(trials, "rate")[::2]:
        for loss in "Gaussian", "floor", "learnt floor":
            own = where(trials, loss=loss, rate=rate)
            rows.append(
                [
                    f"{loss}, {rate:g}",
                    _failures(own),
                    sum(trial["ever_collapsed"] for trial in own),
                    usual(own, "largest_gradient"),
                    usual(own, "floor"),
                    *(usual(own, measure, QUIET) for measure in ("sigma", "error", "coverage")),
                ]
            )
    headings = "Loss, rate", "Failed", "Ever collapsed", "Largest gradient", "Floor reached"
    return table([*headings, "Quiet σ", "Quiet error", "Quiet coverage"], rows)


def _failures(trials: list[Trial]) -> str:
    return f"{sum(map(has_failed, trials))} of {len(trials)}"


def draw(record: dict[str, Any]) -> Figure:
    trials = record["trials"]
    columns = list(dict.fromkeys((trial["optimiser"], trial["batch_size"]) for trial in trials))
    activations = distinct(trials, "activation")
    figure = Figure((14, 8.4), dpi=100, layout="constrained")
    panels = figure.subplots(len(activations), len(columns), sharey=True)
    for row, activation in zip(panels, activations, strict=True):
        for axes, (optimiser, size) in zip(row, columns, strict=True):
            own = where(trials, activation=activation, optimiser=optimiser, batch_size=size)
            image = _draw_panel(axes, own)
            axes.set_title(f"{_NAMES[optimiser]}, {_NAMES[activation]}, batch {size}", fontsize=11)
    figure.colorbar(image, ax=panels, label="median error of the mean", extend="both", aspect=40)
    figure.suptitle(f"A number is how many of the {record['seeds']} seed(s) failed")
    return figure


def _draw_panel(axes: Axes, trials: list[Trial]) -> AxesImage:
    losses, rates = distinct(trials, "loss"), distinct(trials, "rate")
    errors = np.empty((len(losses), len(rates)))
    for i, j in np.ndindex(errors.shape):
        own = where(trials, loss=losses[i], rate=rates[j])
        errors[i, j] = min(median(value(trial, "error") for trial in own), 1e6)
        if failed := sum(map(has_failed, own)):
            colour = "white" if _ERRORS(errors[i, j]) > 0.55 else "black"
            axes.text(j, i, str(failed), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(rates)), [f"{rate:g}" for rate in rates], fontsize=9)
    axes.set_yticks(range(len(losses)), losses)
    axes.set_xlabel("learning rate")
    return axes.imshow(errors, cmap="YlOrRd", norm=_ERRORS, aspect="auto")
