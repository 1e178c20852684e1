"""The `reported` experiment: our figures beside the reported ones."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pixeldoubt.reporting.collapse.common import (
    count_failed,
    distinct,
    median_of,
    select,
    table,
    two_digits,
)
from pixeldoubt.studies.collapse import problem
from pixeldoubt.studies.collapse.experiments import REPORTED_RATES
from pixeldoubt.studies.collapse.problem import Third
from pixeldoubt.studies.collapse.trial import Trial

_LOW_RATE, _HIGH_RATE = REPORTED_RATES
_RATE_COLOURS = {_HIGH_RATE: "#d55e00", _LOW_RATE: "#0072b2"}
_MSE = "squared error"
_BETA = "β = 0.5"
_DECISIVE = 0.8
"""The share of the seeds that must agree for a finding to reproduce, or not to."""


class _Seed:
    """The networks of one seed, with their measures by loss, third and learning rate."""

    def __init__(self, trials: list[Trial]) -> None:
        self._trials = {(trial.loss, trial.rate): trial for trial in trials}

    def error(self, loss: str, third: Third | None = None, rate: float = _LOW_RATE) -> float:
        return self._trials[loss, rate].value("error", third)

    def sigma(self, loss: str, third: Third | None = None, rate: float = _LOW_RATE) -> float:
        return self._trials[loss, rate].value("sigma", third)

    def coverage(self, loss: str, third: Third | None = None, rate: float = _LOW_RATE) -> float:
        return self._trials[loss, rate].value("coverage", third)

    def largest_gradient(self, loss: str) -> float:
        return self._trials[loss, _LOW_RATE].value("largest_gradient")


class _Finding(NamedTuple):
    """A reported finding, and how it is checked on one of our seeds."""

    claim: str
    reported: str
    """The figures that were reported."""
    figures: Callable[[_Seed], tuple[float, ...]]
    """Returns the same figures for one of our seeds."""
    holds: Callable[..., bool]
    """Takes a seed's figures, and returns whether they bear the claim out."""


_FINDINGS = [
    _Finding(
        "In the quiet third, the Gaussian's error is below squared error's",
        reported="0.0026, 0.026",
        figures=lambda seed: (seed.error("Gaussian", Third.QUIET), seed.error(_MSE, Third.QUIET)),
        holds=lambda gaussian, mse: gaussian < mse,
    ),
    _Finding(
        "In the noisy third, it is above",
        reported="0.088, 0.047",
        figures=lambda seed: (seed.error("Gaussian", Third.NOISY), seed.error(_MSE, Third.NOISY)),
        holds=lambda gaussian, mse: gaussian > mse,
    ),
    _Finding(
        "There, the floor's error is below the Gaussian's",
        reported="0.036, 0.088",
        figures=lambda seed: (
            seed.error("floor", Third.NOISY),
            seed.error("Gaussian", Third.NOISY),
        ),
        holds=lambda floor, gaussian: floor < gaussian,
    ),
    _Finding(
        "The Gaussian's largest gradient is over 1,000 times squared error's",
        reported="over 1,000",
        figures=lambda seed: (seed.largest_gradient("Gaussian") / seed.largest_gradient(_MSE),),
        holds=lambda ratio: ratio > 1000,
    ),
    _Finding(
        "The floor cuts it about tenfold (5 to 20)",
        reported="10",
        figures=lambda seed: (seed.largest_gradient("Gaussian") / seed.largest_gradient("floor"),),
        holds=lambda ratio: 5 <= ratio <= 20,
    ),
    _Finding(
        "β-NLL's largest gradient is about 10 (5 to 20)",
        reported="10",
        figures=lambda seed: (seed.largest_gradient(_BETA),),
        holds=lambda gradient: 5 <= gradient <= 20,
    ),
    _Finding(
        "That is close to squared error's (at most 3 times)",
        reported="close",
        figures=lambda seed: (seed.largest_gradient(_BETA) / seed.largest_gradient(_MSE),),
        holds=lambda ratio: ratio <= 3,
    ),
    _Finding(
        "The floor's σ covers too much of the quiet third (over 0.9)",
        reported="0.97",
        figures=lambda seed: (seed.coverage("floor", Third.QUIET),),
        holds=lambda coverage: coverage > 0.9,
    ),
    _Finding(
        "β-NLL's covers somewhat too much of it (0.68 to 0.9)",
        reported="0.77",
        figures=lambda seed: (seed.coverage(_BETA, Third.QUIET),),
        holds=lambda coverage: 0.68 < coverage <= 0.9,
    ),
    _Finding(
        "And about 0.68 of the other two (within 0.05)",
        reported="0.68 to 0.69",
        figures=lambda seed: (
            (seed.coverage(_BETA, Third.MIDDLE) + seed.coverage(_BETA, Third.NOISY)) / 2,
        ),
        holds=lambda coverage: abs(coverage - 0.68) <= 0.05,
    ),
    _Finding(
        "At 0.01, the Gaussian ends with an error and a σ above 1. Error, σ, coverage",
        reported="7, 9, 0.82 to 0.99",
        figures=lambda seed: (
            seed.error("Gaussian", rate=_HIGH_RATE),
            seed.sigma("Gaussian", rate=_HIGH_RATE),
            seed.coverage("Gaussian", rate=_HIGH_RATE),
        ),
        holds=lambda error, sigma, coverage: min(error, sigma) > 1,
    ),
    _Finding(
        "At 0.01, the floor fits poorly (over twice β-NLL's error)",
        reported="poorly",
        figures=lambda seed: (
            seed.error("floor", rate=_HIGH_RATE),
            seed.error(_BETA, rate=_HIGH_RATE),
        ),
        holds=lambda floor, beta: floor > 2 * beta,
    ),
    _Finding(
        "At 0.01, β-NLL holds up (at most twice squared error's error)",
        reported="holds up",
        figures=lambda seed: (
            seed.error(_BETA, rate=_HIGH_RATE),
            seed.error(_MSE, rate=_HIGH_RATE),
        ),
        holds=lambda beta, mse: beta <= 2 * mse,
    ),
]


def reported_page(trials: list[Trial], provenance: str) -> str:
    """Return the experiment's Markdown page, which opens with the sentences in `provenance`."""
    return f"""# The collapse experiment, beside the reported figures

{provenance}

Ours are medians over the seeds, with Adam, ReLU and fresh batches of 128. The rate is 0.001 unless
it is named. The reported figures were not measured here; they are of three seeds, with a batch size
and an activation that are not known. A finding reproduces if it holds on {_DECISIVE:.0%} of our
seeds, and does not if it fails on as many.

{_findings_table(trials)}

The thirds are the quiet, the middle and the noisy one. The error is against the clean function.

{_measurements_table(trials)}

![The error and σ of each loss along x](reported.png)
"""


def _findings_table(trials: list[Trial]) -> str:
    """Return a table of each finding, our median figures, and how many seeds bear it out."""
    seeds = [_Seed(select(trials, seed=seed)) for seed in distinct(trials, "seed")]
    rows = []
    for finding in _FINDINGS:
        figures_by_seed = [finding.figures(seed) for seed in seeds]
        medians = [median(figure) for figure in zip(*figures_by_seed, strict=True)]
        held = sum(finding.holds(*figures) for figures in figures_by_seed)
        rows.append(
            [
                finding.claim,
                finding.reported,
                ", ".join(two_digits(figure) for figure in medians),
                f"{held} of {len(seeds)}",
                _verdict(held, len(seeds)),
            ]
        )
    return table(["Finding", "Reported", "Ours", "Holds on", "Reproduces"], rows)


def _verdict(held: int, seeds: int) -> str:
    if held >= _DECISIVE * seeds:
        return "**yes**"
    if seeds - held >= _DECISIVE * seeds:
        return "**no**"
    return "on some seeds"


def _measurements_table(trials: list[Trial]) -> str:
    """Return a table of the medians over the seeds, for each loss at each rate."""
    rows = []
    for rate in REPORTED_RATES:
        for loss in distinct(trials, "loss"):
            of_row = select(trials, loss=loss, rate=rate)
            rows.append(
                [
                    loss,
                    str(rate),
                    _medians_by_third(of_row, "error"),
                    _medians_by_third(of_row, "coverage"),
                    two_digits(median_of(of_row, "largest_gradient")),
                    str(sum(trial.ever_collapsed for trial in of_row)),
                    str(count_failed(of_row)),
                ]
            )
    headings = ["Loss", "Rate", "Error by third", "One-σ coverage by third", "Largest gradient"]
    headings += ["Ever collapsed", "Failed in the end"]
    return table(headings, rows)


def _medians_by_third(trials: list[Trial], measure: str) -> str:
    if not trials[0].has(measure):
        return "–"
    return ", ".join(two_digits(median_of(trials, measure, third)) for third in Third)


def draw_reported(trials: list[Trial]) -> Figure:
    """Draw a column for each loss: the fitted means, their error and the learnt σ, along x."""
    losses = distinct(trials, "loss")
    figure = Figure((13, 8), dpi=100, layout="constrained")
    plots = figure.subplots(3, len(losses), sharex=True, sharey="row")
    for loss, (mean_axes, error_axes, sigma_axes) in zip(losses, plots.T, strict=True):
        _draw_loss(mean_axes, error_axes, sigma_axes, select(trials, loss=loss))
        mean_axes.set_title(loss)

    labels = "each seed's mean", "median error of the mean", "each seed's σ (dashed: true)"
    for axes, label in zip(plots[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    plots[0, 0].legend(frameon=False, fontsize=9)
    return figure


def _draw_loss(mean_axes: Axes, error_axes: Axes, sigma_axes: Axes, trials: list[Trial]) -> None:
    """Draw the trials of one loss against the truth, with a colour for each learning rate."""
    assert trials[0].mean_curve is not None
    grid = problem.grid(points_per_third=len(trials[0].mean_curve) // len(Third))
    x = grid.numpy()
    true_mean = problem.true_mean(grid).numpy()
    true_sigma = problem.true_sigma(grid).numpy()
    mean_axes.fill_between(
        x, true_mean - true_sigma, true_mean + true_sigma, color="0.88", label="the truth, ± σ"
    )
    sigma_axes.plot(x, true_sigma, color="black", linestyle="--", linewidth=1, zorder=3)

    for rate, colour in _RATE_COLOURS.items():
        at_rate = select(trials, rate=rate)
        means = np.array([trial.mean_curve for trial in at_rate], float)  # (seeds, points)
        lines = mean_axes.plot(x, means.T, color=colour, linewidth=0.6)
        lines[0].set_label(f"rate {rate:g}")
        error_axes.plot(x, np.median(abs(means - true_mean), axis=0), color=colour)
        for trial in at_rate:
            if trial.sigma_curve is not None:
                sigma_axes.plot(x, np.array(trial.sigma_curve, float), color=colour, linewidth=0.6)
    error_axes.set_yscale("log")
    sigma_axes.set(yscale="log", xlabel="x")
