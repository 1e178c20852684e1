"""Diagnosing what has gone wrong with a run, from its log alone.

Under a likelihood loss, the variance sets each pixel's learning rate. Once the mean has been
knocked away, σ can grow to match, and then the loss and the coverage both look fine. So nothing
here reads the loss.

The log has an entry for each step, from step 1. The entry of a validated step also has `health`,
which holds the validation `error`, the `constant_error` of a constant predictor, and facts of σ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from pixeldoubt.common.targets import Task
from pixeldoubt.runs.folder import Entry

PATIENCE = 20
"""The number of skipped steps in a row that stops a run. float16 may need 16 to find its scale."""
_NEAR_CONSTANT_RATIO = 0.95
"""An error of at least this share of the constant predictor's is no better than it."""
_RELAPSE_RATIO = 2.0
"""An error of more than this multiple of the run's best is a relapse."""
_SPIKE_RATIO = 100.0
"""A gradient norm of more than this multiple of the recent median is a spike."""
_SPIKE_WINDOW = 50
"""The number of earlier steps that this median is taken over."""
_MIN_SPIKE_WINDOW = 5
_STUCK_SHARE = 0.25
"""The σ of depth is stuck if it is at a bound on this share of the pixels."""
_DEAD_SHARE = 0.99
"""Logit noise is dead if it is negligible on this share of the pixels."""


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a run. It is stored as one of the run's warnings."""

    kind: str
    """A short name, such as `collapse`."""
    step: int
    message: str
    """The symptom, and what the user can do about it."""


class RunFacts(NamedTuple):
    """What must be known of a run, besides its log, to diagnose it."""

    task: Task
    steps: int
    """The run's full length."""
    error_name: str
    """What messages call the validation error."""
    keeps_best: bool
    """Whether the run keeps the weights of its best step, and not those of its last."""


def best_step(log: Sequence[Entry]) -> int | None:
    """Return the validated step with the least error, or the latest such step in a tie.

    Steps of the warm-up on the mean alone are left out, as their noise head has learnt nothing.
    """
    candidates = [entry for entry in _validated(log) if not entry.get("mean_only")]
    if not candidates:
        return None
    return min(reversed(candidates), key=_error)["step"]


def has_learnt(log: Sequence[Entry]) -> bool:
    """Return whether any validation has clearly beaten the constant predictor."""
    return any(
        _error(entry) < _NEAR_CONSTANT_RATIO * entry["health"]["constant_error"]
        for entry in _validated(log)
    )


def has_stalled(log: Sequence[Entry], steps: int) -> bool:
    """Return whether the last `PATIENCE` steps were skipped, or all `steps` of a shorter run."""
    window = min(PATIENCE, steps)
    return len(log) >= window and all(entry["skipped"] for entry in log[-window:])


def gradient_summary(log: Sequence[Entry]) -> dict[str, float | None]:
    """Return the largest and the median gradient norm, before clipping.

    Losses differ in scale, so the largest norm means little without the median.
    """
    norms = [entry["gradient_norm"] for entry in log if entry["gradient_norm"]]
    return {
        "largest_gradient": max(norms, default=None),
        "median_gradient": median(norms) if norms else None,
    }


def diagnose(log: Sequence[Entry], run: RunFacts) -> list[Finding]:
    """Return what is wrong with a run, with at most one finding of each kind.

    The findings are of the gradients so far, the latest validation, and the weights to be kept.
    """
    findings = [*_gradient_spikes(log), *_not_finite(log)]
    validated = _validated(log)
    if validated:
        latest = validated[-1]
        is_past_half = 2 * latest["step"] >= run.steps
        findings += _poor_error(validated, run, is_past_half)
        findings += _useless_uncertainty(latest, run.task, is_past_half)
        best = best_step(log)
        if run.keeps_best and best is not None:
            findings += _useless_uncertainty(log[best - 1], run.task, is_past_half)
    last_of_each_kind = {finding.kind: finding for finding in findings}
    return list(last_of_each_kind.values())


def _validated(log: Sequence[Entry]) -> list[Entry]:
    """Return the entries that have a validation error."""
    return [entry for entry in log if entry.get("health", {}).get("error") is not None]


def _error(entry: Entry) -> float:
    return entry["health"]["error"]


def _poor_error(validated: list[Entry], run: RunFacts, is_past_half: bool) -> Iterator[Finding]:
    """Yield a finding if the latest error has relapsed, or is no better than a constant's."""
    step = validated[-1]["step"]
    health = validated[-1]["health"]
    error = health["error"]
    constant_error = health["constant_error"]
    best = min(validated, key=_error)
    had_learnt = has_learnt(validated)

    if had_learnt and error > _RELAPSE_RATIO * _error(best):
        comparison = f"far above the {_error(best):.3g} of step {best['step']}"
    elif error >= _NEAR_CONSTANT_RATIO * constant_error and (had_learnt or is_past_half):
        comparison = f"no better than the {constant_error:.3g} of a constant predictor"
    else:
        return
    symptom = f"validation {run.error_name} is {error:.3g} at step {step}, {comparison}."

    has_learnt_sigma = "sigma_50" in health
    if has_learnt_sigma and health["looks_calibrated"] and run.task == "depth":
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


def _useless_uncertainty(entry: Entry, task: Task, is_past_half: bool) -> Iterator[Finding]:
    """Yield a finding if a validated step's σ is at a bound, or its dropout has no effect."""
    step = entry["step"]
    health = entry["health"]
    share_at_bound = 0 if entry.get("mean_only") else health.get("sigma_at_bound", 0)

    # Logit noise starts out too small to matter, so it is given half of the run to grow.
    if task == "segmentation" and share_at_bound >= _DEAD_SHARE and is_past_half:
        yield Finding(
            "dead_logit_noise",
            step,
            f"The logit noise is dead: σ is under 0.1 on {share_at_bound:.0%} of the pixels at "
            f"step {step}, so this is a plain softmax. Report it as one, or train again with a "
            "lower train.learning_rate or more likelihood.draws.",
        )
    if task == "depth" and share_at_bound >= _STUCK_SHARE:
        yield Finding(
            "sigma_at_bound",
            step,
            f"σ is stuck at a bound on {share_at_bound:.0%} of the pixels at step {step}, where "
            "the aleatoric map shows the bound and not the noise. Lower likelihood.floor if it is "
            "set; otherwise lower train.learning_rate, and check that depth is in metres.",
        )
    if health.get("identical_passes"):
        yield Finding(
            "identical_passes",
            step,
            f"MC dropout passes are identical at step {step}, so epistemic uncertainty is 0. "
            "Either model.dropout is too small to drop anything, or the layers before it have "
            "died: lower train.learning_rate.",
        )


def _gradient_spikes(log: Sequence[Entry]) -> Iterator[Finding]:
    """Yield one finding if any gradient norm was far above the median of those before it."""
    entries = [entry for entry in log if entry["gradient_norm"]]
    norms = [entry["gradient_norm"] for entry in entries]
    spike_ratios: dict[int, float] = {}  # by step
    for index in range(_MIN_SPIKE_WINDOW, len(norms)):
        recent_norms = norms[max(index - _SPIKE_WINDOW, 0) : index]
        ratio = norms[index] / median(recent_norms)
        if ratio > _SPIKE_RATIO:
            spike_ratios[entries[index]["step"]] = ratio

    if spike_ratios:
        first_step = min(spike_ratios)
        yield Finding(
            "gradient_spike",
            first_step,
            f"The gradient spiked on {len(spike_ratios)} step(s), first at step {first_step}, to "
            f"as much as {max(spike_ratios.values()):.3g} times its recent median. If the "
            "validation error rose afterwards, lower train.learning_rate, set train.clip_norm or, "
            "for depth, use beta_nll.",
        )


def _not_finite(log: Sequence[Entry]) -> Iterator[Finding]:
    """Yield a finding if any step was not finite, and another if any validation was not."""
    skipped_steps = [entry["step"] for entry in log if entry["skipped"] == "not_finite"]
    if skipped_steps:
        yield Finding(
            "not_finite",
            skipped_steps[0],
            f"{len(skipped_steps)} step(s) were skipped, first step {skipped_steps[0]}, because "
            "the loss or the gradient was not finite. Lower train.learning_rate, or raise "
            "train.precision.",
        )
    failed_steps = [
        entry["step"] for entry in log if not entry.get("health", {}).get("finite", True)
    ]
    if failed_steps:
        yield Finding(
            "not_finite_validation",
            failed_steps[0],
            f"Predictions on the validation split were not finite at step {failed_steps[0]}. "
            "Lower train.learning_rate.",
        )
