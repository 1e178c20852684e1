"""Our figures beside the reported ones."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pixeldoubt.reporting.collapse.parts import (
    MIDDLE,
    NOISY,
    QUIET,
    distinct,
    has_failed,
    provenance,
    short,
    table,
    value,
    where,
)
from pixeldoubt.studies.collapse import problem
from pixeldoubt.studies.collapse.experiments import REPORTED_RATES
from pixeldoubt.studies.collapse.trials import Trial

LOW, HIGH = REPORTED_RATES
_PLAIN, _BETA = "squared error", "β = 0.5"
_MOSTLY = 0.8


class _Seed:
    """All the networks of one seed."""

    def __init__(self, trials: list[Trial], seed: int) -> None:
        self._trials = {(x["loss"], x["rate"]): x for x in where(trials, seed=seed)}
        self.error, self.sigma, self.coverage, self.gradient = (
            partial(self._value, name)
            for name in ("error", "sigma", "coverage", "largest_gradient")
        )

    def _value(self, measure: str, loss: str, third: int | None = None, rate: float = LOW) -> float:
        return value(self._trials[loss, rate], measure, third)


class _Finding(NamedTuple):
    claim: str
    reported: str
    figures: Callable[[_Seed], tuple[float, ...]]
    holds: Callable[..., bool]
    """Given a seed's figures."""


_FINDINGS = [
    _Finding(
        "In the quiet third, the Gaussian's error is below squared error's",
        "0.0026, 0.026",
        lambda s: (s.error("Gaussian", QUIET), s.error(_PLAIN, QUIET)),
        lambda gaussian, plain: gaussian < plain,
    ),
    _Finding(
        "In the noisy third, it is above",
        "0.088, 0.047",
        lambda s: (s.error("Gaussian", NOISY), s.error(_PLAIN, NOISY)),
        lambda gaussian, plain: gaussian > plain,
    ),
    _Finding(
        "There, the floor's error is below the Gaussian's",
        "0.036, 0.088",
        lambda s: (s.error("floor", NOISY), s.error("Gaussian", NOISY)),
        lambda floor, gaussian: floor < gaussian,
    ),
    _Finding(
        "The Gaussian's largest gradient is over 1,000 times squared error's",
        "over 1,000",
        lambda s: (s.gradient("Gaussian") / s.gradient(_PLAIN),),
        lambda ratio: ratio > 1000,
    ),
    _Finding(
        "The floor cuts it about tenfold (5 to 20)",
        "10",
        lambda s: (s.gradient("Gaussian") / s.gradient("floor"),),
        lambda ratio: 5 <= ratio <= 20,
    ),
    _Finding(
        "β-NLL's largest gradient is about 10 (5 to 20)",
        "10",
        lambda s: (s.gradient(_BETA),),
        lambda gradient: 5 <= gradient <= 20,
    ),
    _Finding(
        "That is close to squared error's (at most 3 times)",
        "close",
        lambda s: (s.gradient(_BETA) / s.gradient(_PLAIN),),
        lambda ratio: ratio <= 3,
    ),
    _Finding(
        "The floor's σ covers too much of the quiet third (over 0.9)",
        "0.97",
        lambda s: (s.coverage("floor", QUIET),),
        lambda coverage: coverage > 0.9,
    ),
    _Finding(
        "β-NLL's covers somewhat too much of it (0.68 to 0.9)",
        "0.77",
        lambda s: (s.coverage(_BETA, QUIET),),
        lambda coverage: 0.68 < coverage <= 0.9,
    ),
    _Finding(
        "And about 0.68 of the other two (within 0.05)",
        "0.68 to 0.69",
        lambda s: ((s.coverage(_BETA, MIDDLE) + s.coverage(_BETA, NOISY)) / 2,),
        lambda coverage: abs(coverage - 0.68) <= 0.05,
    ),
    _Finding(
        "At 0.01, the Gaussian ends with an error and a σ above 1. Error, σ, coverage",
        "7, 9, 0.82 to 0.99",
        lambda s: tuple(x("Gaussian", rate=HIGH) for x in (s.error, s.sigma, s.coverage)),
        lambda error, sigma, _: min(error, sigma) > 1,
    ),
    _Finding(
        "At 0.01, the floor fits poorly (over twice β-NLL's error)",
        "poorly",
        lambda s: (s.error("floor", rate=HIGH), s.error(_BETA, rate=HIGH)),
        lambda floor, beta: floor > 2 * beta,
    ),
    _Finding(
        "At 0.01, β-NLL holds up (at most twice squared error's error)",
        "holds up",
        lambda s: (s.error(_BETA, rate=HIGH), s.error(_PLAIN, rate=HIGH)),
        lambda beta, plain: beta <= 2 * plain,
    ),
]


def page(record: dict[str, Any]) -> str:
    trials = record["trials"]
    seeds = [_Seed(trials, seed) for seed in distinct(trials, "seed")]
    findings = ["Finding", "Reported", "Ours", "Holds on", "Reproduces"]
    measured = ["Loss", "Rate", "Error by third", "One-σ coverage by third", "Largest gradient"]
    rows = [
        _row(where(trials, loss=loss, rate=rate))
        for rate in REPORTED_RATES
        for loss in distinct(trials, "loss")
    ]
    return f"""# The collapse experiment, beside the reported figures

{provenance(record)}

Ours are medians over the seeds, with Adam, ReLU and fresh batches of 128. The rate is 0.001 unless
it is named. The reported figures were not measured here; they are of three seeds, with a batch size
and an activation that are not known. A finding reproduces if it holds on {_MOSTLY:.0%} of our
seeds, and does not if it fails on as many.

{table(findings, (_verdict(finding, seeds) for finding in _FINDINGS))}

The thirds are the quiet, the middle and the noisy one. The error is against the clean function.

{table([*measured, "Ever collapsed", "Failed in the end"], rows)}

![The error and σ of each loss along x](reported.png)
"""


def _verdict(finding: _Finding, seeds: list[_Seed]) -> list[str]:
    figures = [finding.figures(seed) for seed in seeds]
    held, count = sum(finding.holds(*each) for each in figures), len(seeds)
    verdict = "on some seeds"
    if max(held, count - held) >= _MOSTLY * count:
        verdict = "**yes**" if 2 * held > count else "**no**"
    ours = ", ".join(short(median(column)) for column in zip(*figures, strict=True))
    return [finding.claim, finding.reported, ours, f"{held} of {count}", verdict]


def _row(trials: list[Trial]) -> list[object]:
    def by_third(measure: str) -> str:
        if measure not in trials[0]:
            return "–"
        return ", ".join(short(median(value(x, measure, i) for x in trials)) for i in range(3))

    return [
        trials[0]["loss"],
        trials[0]["rate"],
        by_third("error"),
        by_third("coverage"),
        short(median(value(trial, "largest_gradient") for trial in trials)),
        sum(trial["ever_collapsed"] for trial in trials),
        sum(map(has_failed, trials)),
    ]


def draw(record: dict[str, Any]) -> Figure:
    trials = record["trials"]
    losses, grid = distinct(trials, "loss"), problem.grid(len(trials[0]["mean along x"]) // 3)
    x, clean, noise = (
        each.numpy() for each in (grid, problem.clean(grid), problem.true_sigma(grid))
    )
    figure = Figure((13, 8), dpi=100, layout="constrained")
    panels = figure.subplots(3, len(losses), sharex=True, sharey="row")
    for loss, (fit, error, sigma) in zip(losses, panels.T, strict=True):
        fit.fill_between(x, clean - noise, clean + noise, color="0.88", label="the truth, ± σ")
        sigma.plot(x, noise, color="black", linestyle="--", linewidth=1, zorder=3)
        for rate, colour in (HIGH, "#d55e00"), (LOW, "#0072b2"):
            own = where(trials, loss=loss, rate=rate)
            means = np.array([trial["mean along x"] for trial in own], float).T
            fit.plot(x, means, color=colour, linewidth=0.6)[0].set_label(f"rate {rate:g}")
            error.plot(x, np.median(abs(means.T - clean), axis=0), color=colour)
            for trial in (trial for trial in own if "σ along x" in trial):
                sigma.plot(x, np.array(trial["σ along x"], float), color=colour, linewidth=0.6)
        fit.set_title(loss)
        error.set_yscale("log")
        sigma.set(yscale="log", xlabel="x")
    labels = "each seed's mean", "median error of the mean", "each seed's σ (dashed: true)"
    for axes, label in zip(panels[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    panels[0, 0].legend(frameon=False, fontsize=9)
    return figure
