"""Whether a run has gone wrong, read from its log alone.

Under a likelihood loss the variance sets each pixel's learning rate. Once the mean has been knocked
away, σ can grow to match, and the loss and the coverage both look fine. So nothing here reads the
loss.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median
from typing import NamedTuple

from pixeldoubt.common.targets import Task
from pixeldoubt.runs.folder import Entry

PATIENCE = 20
"""Skipped steps in a row that stop a run. float16 may need 16 to find its loss scale."""
_NEAR_CONSTANT = 0.95
_FAR_ABOVE_BEST = 2.0
_SPIKE, _SPIKE_WINDOW, _SPIKE_LEAST_WINDOW = 100.0, 50, 5
_STUCK = 0.25
_DEAD = 0.99


@dataclass(frozen=True)
class Finding:
    kind: str
    step: int
    message: str


class Course(NamedTuple):
    """What must be known of a run to read its log."""

    task: Task
    steps: int
    error_name: str
    keeps_best: bool


def best_step(log: Sequence[Entry]) -> int | None:
    """The validated step of the least error, and the latest of equals.

    Not one of the warm-up on the mean alone, whose noise head has learnt nothing.
    """
    errors = {x["step"]: x["health"]["error"] for x in _measured(log) if not x.get("mean_only")}
    return min(reversed(errors), key=errors.__getitem__, default=None)


def has_learnt(log: Sequence[Entry]) -> bool:
    """Whether any validation has clearly beaten the constant predictor."""
    signs = [entry["health"] for entry in _measured(log)]
    return any(x["error"] < _NEAR_CONSTANT * x["constant_error"] for x in signs)


def has_stalled(log: Sequence[Entry], steps: int) -> bool:
    """Whether steps have been skipped for too long, or all through a run that is shorter."""
    streak = list(takewhile(lambda entry: entry["skipped"], reversed(log[-PATIENCE:])))
    return len(streak) >= min(PATIENCE, steps)


def gradient_summary(log: Sequence[Entry]) -> dict[str, float | None]:
    """Of the norms before clipping. Losses differ in scale, so the largest needs the median."""
    norms = [entry["gradient_norm"] for entry in log if entry["gradient_norm"]]
    return {
        "largest_gradient": max(norms, default=None),
        "median_gradient": median(norms) if norms else None,
    }


def diagnose(log: Sequence[Entry], course: Course) -> list[Finding]:
    """What is wrong at the latest validation or with the weights to be kept, one of each kind.

    And what has happened to the gradient on the way.
    """
    findings = [*_spikes(log), *_skipped(log)]
    if measured := _measured(log):
        is_late = 2 * measured[-1]["step"] >= course.steps
        findings += _poor_error(measured, course, is_late)
        findings += _noise(measured[-1], course.task, is_late)
        if course.keeps_best and (best := best_step(log)):
            findings += _noise(log[best - 1], course.task, is_late)
    return list({finding.kind: finding for finding in findings}.values())


def _measured(log: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in log if entry.get("health", {}).get("error") is not None]


def _poor_error(measured: list[Entry], course: Course, is_late: bool) -> Iterator[Finding]:
    step, health = measured[-1]["step"], measured[-1]["health"]
    error, constant = health["error"], health["constant_error"]
    least, when = min((entry["health"]["error"], entry["step"]) for entry in measured)
    if has_learnt(measured) and error > _FAR_ABOVE_BEST * least:
        verdict = f"far above the {least:.3g} of step {when}"
    elif error >= _NEAR_CONSTANT * constant and (has_learnt(measured) or is_late):
        verdict = f"no better than the {constant:.3g} of a constant predictor"
    else:
        return
    symptom = f"validation {course.error_name} is {error:.3g} at step {step}, {verdict}."
    if "sigma_50" in health and health["looks_calibrated"] and course.task == "depth":
        yield Finding(
            "collapse",
            step,
            f"The run has collapsed: {symptom} σ is large enough to match, so its coverage looks "
            "fine and means nothing. Lower train.learning_rate, set train.clip_norm, or use "
            "beta_nll. A very short run may only need more train.steps.",
        )
    else:
        yield Finding(
            "poor_fit",
            step,
            f"The run has failed to fit: {symptom} Lower train.learning_rate or, if the error is "
            "still falling, raise train.steps. `data check` shows if the targets are at fault.",
        )


def _noise(entry: Entry, task: Task, is_late: bool) -> Iterator[Finding]:
    step, health = entry["step"], entry["health"]
    share = 0 if entry.get("mean_only") else health.get("sigma_at_bound", 0)
    # Logit noise starts out too small to matter, so it is given half of the run to grow.
    if task == "segmentation" and share >= _DEAD and is_late:
        yield Finding(
            "dead_logit_noise",
            step,
            f"The logit noise is dead: σ is under 0.1 on {share:.0%} of the pixels at step "
            f"{step}, so this is a plain softmax. Report it as one, or train again with a lower "
            "train.learning_rate or more likelihood.draws.",
        )
    if task == "depth" and share >= _STUCK:
        yield Finding(
            "sigma_at_bound",
            step,
            f"σ is stuck at a bound on {share:.0%} of the pixels at step {step}, where the "
            "aleatoric map shows the bound and not the noise. Lower likelihood.floor if it is set; "
            "otherwise lower train.learning_rate, and check that depth is in metres.",
        )
    if health.get("identical_passes"):
        yield Finding(
            "identical_passes",
            step,
            f"MC dropout passes are identical at step {step}, so epistemic uncertainty is 0. "
            "Either model.dropout is too small to drop anything, or the layers before it have "
            "died: lower train.learning_rate.",
        )


def _spikes(log: Sequence[Entry]) -> Iterator[Finding]:
    taken = [entry for entry in log if entry["gradient_norm"]]
    norms = [entry["gradient_norm"] for entry in taken]
    ratios = {
        taken[i]["step"]: norms[i] / median(norms[max(i - _SPIKE_WINDOW, 0) : i])
        for i in range(_SPIKE_LEAST_WINDOW, len(norms))
    }
    if spikes := [step for step, ratio in ratios.items() if ratio > _SPIKE]:
        yield Finding(
            "gradient_spike",
            spikes[0],
            f"The gradient spiked on {len(spikes)} step(s), first at step {spikes[0]}, to as much "
            f"as {max(ratios.values()):.3g} times its recent median. If the validation error rose "
            "afterwards, lower train.learning_rate, set train.clip_norm or, for depth, use "
            "beta_nll.",
        )


def _skipped(log: Sequence[Entry]) -> Iterator[Finding]:
    if steps := [entry["step"] for entry in log if entry["skipped"] == "not_finite"]:
        yield Finding(
            "not_finite",
            steps[0],
            f"{len(steps)} step(s) were skipped, first step {steps[0]}, because the loss or the "
            "gradient was not finite. Lower train.learning_rate, or raise train.precision.",
        )
    if steps := [entry["step"] for entry in log if not entry.get("health", {}).get("finite", True)]:
        yield Finding(
            "not_finite_validation",
            steps[0],
            f"Predictions on the validation split were not finite at step {steps[0]}. "
            "Lower train.learning_rate.",
        )
