"""What a report opens with: is the model too sure, where does it fail, and what is worth trying?"""

from typing import NamedTuple

import numpy as np

from pixeldoubt.evaluation import Example, Record, Result
from pixeldoubt.evaluation.gallery import WORST
from pixeldoubt.metrics import Curve
from pixeldoubt.reporting.map_names import TOTAL, map_title
from pixeldoubt.reporting.metric_names import caveats_on_scores, key_metrics, title_of
from pixeldoubt.reporting.plots import SKY, by_stratum
from pixeldoubt.reporting.record_text import listed, number

_WELL_CALIBRATED = 0.02
"""The ECE or AUCE up to which a model counts as calibrated."""
_WEAK_AUROC = 0.75
"""The AUROC under which uncertainty is a poor guide to the errors."""
_UNLEARNT_IOU = 0.3
"""The IoU under which a class counts as not learnt."""
_CALIBRATION_METRICS = {"top_class": "ece", "coverage": "auce"}
"""The metric that sums up each reliability curve, by the curve's name."""


class Answer(NamedTuple):
    """A few plain sentences on one topic."""

    topic: str
    text: str
    link: str = ""
    """The anchor of the part of the report that shows the evidence."""
    advice: str = ""
    """What to try. The last answer of a report gathers the advice of all the others."""


def answers_of(result: Result) -> list[Answer]:
    """Return an answer on each topic that the result has metrics for, and then what to try."""
    record = result.record
    candidates = [
        _accuracy(record),
        *(_calibration(record, curve) for curve in result.curves),
        _where_it_fails(result),
        _finding_errors(record),
        _out_of_distribution(record),
        _training(record),
    ]
    answers = [answer for answer in candidates if answer is not None]
    return [*answers, _what_to_try(record, answers)]


def _what_to_try(record: Record, answers: list[Answer]) -> Answer:
    advice = [answer.advice for answer in answers if answer.advice]
    if record.chosen_metrics:
        advice.append("Only some metrics were chosen: score all of them for a full answer.")
    if not advice:
        return Answer("What to try", "These scores point to no change.")
    return Answer("What to try", " ".join(dict.fromkeys(advice)))


def _accuracy(record: Record) -> Answer | None:
    values = record.overall
    has_raters = "ged" in values
    names = ["dice", "accuracy"] if has_raters else ["miou", "accuracy", "abs_rel", "rmse"]
    phrases = [f"{title_of(name)} is {number(values[name], 3)}" for name in names if name in values]
    if not phrases:
        return None
    text = listed(phrases).replace("Accuracy", "accuracy") + "."
    if values.get("rater_dice"):
        text += f" The raters reach {number(values['rater_dice'], 3)} with each other."
    return Answer("Accuracy", text, link="#metrics")


def _calibration(record: Record, curve: Curve) -> Answer | None:
    """Return whether the model is overconfident, going by one reliability curve."""
    metric = _CALIBRATION_METRICS.get(curve.name)
    has_data = curve.counts > 0
    if metric is None or metric not in record.overall or not has_data.any():
        return None
    calibration_error = record.overall[metric]
    expected = np.average(curve.expected[has_data], weights=curve.counts[has_data])
    observed = np.average(curve.observed[has_data], weights=curve.counts[has_data])

    if metric == "ece":
        overconfident = "It is overconfident"
        underconfident = "It is underconfident"
        evidence = (
            f"Its mean confidence is {expected:.1%}, and it is right on {observed:.1%} of pixels"
        )
    else:
        overconfident = "Its intervals are too narrow: it is overconfident"
        underconfident = "Its intervals are too wide"
        coverage_68 = curve.observed[68 - 1]  # The curve has a point at each percent, from 1.
        coverage_95 = curve.observed[95 - 1]
        evidence = (
            f"Its 68% and 95% intervals hold {coverage_68:.1%} and {coverage_95:.1%} of the targets"
        )

    advice = ""
    if calibration_error <= _WELL_CALIBRATED:
        verdict = "It is well calibrated"
    elif abs(observed - expected) < calibration_error / 2:  # The gaps mostly cancel.
        verdict = "It is too sure at some levels, and too unsure at others"
    else:
        verdict = underconfident if observed > expected else overconfident
        advice = _recalibration_advice(record)
    text = f"{verdict}. {evidence} ({title_of(metric)} {number(calibration_error, 2)})."
    return Answer("Calibration", text, link="#reliability", advice=advice)


def _recalibration_advice(record: Record) -> str:
    if record.shift or "recalibration" in record.method:
        return "Recalibrate on validation images that are more like these."
    how = "pixeldoubt calibrate, and then --recalibrated" if record.training else "--recalibrated"
    return f"Recalibrate on validation data, with {how}."


def _where_it_fails(result: Result) -> Answer | None:
    """Return the model's weakest class or depth, its error at boundaries, and its worst image."""
    record = result.record
    sentences = []
    advice = ""

    ious = _class_ious(record)
    if len(ious) > 2:
        weakest = min(ious, key=lambda name: ious[name])
        sentences.append(f"Its weakest class is {weakest}, with an IoU of {ious[weakest]:.2f}.")
        if ious[weakest] < _UNLEARNT_IOU:
            advice = f"For {weakest}, train longer, on larger images or on more examples of it."
    if record.task == "depth":
        sentences += _sentences_on_depths(record)
    sentences += _sentences_on_boundaries(record)

    link = "#where"
    worst_images = [example for example in result.examples if WORST in example.reasons]
    if worst_images:
        worst = max(worst_images, key=lambda example: example.error)
        sentences.append(_sentence_on_worst_image(record, worst))
        link = "#explorer"

    if not sentences:
        return None
    return Answer("Where it fails", " ".join(sentences), link=link, advice=advice)


def _class_ious(record: Record) -> dict[str, float]:
    """Return the IoU of each class for which it is defined."""
    return {
        name.removeprefix("iou/"): estimate.value
        for name, estimate in record.metrics.items()
        if name.startswith("iou/") and estimate.value is not None
    }


def _values_by_stratum(record: Record, breakdown: str, quantity: str) -> dict[str, float]:
    """Return one quantity in each stratum that the report's charts show."""
    strata = by_stratum(record.metrics, breakdown, record.task)
    return {name: row[quantity].value or 0 for name, row in strata.items() if quantity in row}


def _sentences_on_depths(record: Record) -> list[str]:
    """Return sentences on the highest points of the chart of error by depth."""
    errors = _values_by_stratum(record, "depth", "error")
    shares = _values_by_stratum(record, "depth", "share")

    def figures(stratum: str) -> str:
        return f"{errors[stratum]:.1%}, on {number(100 * shares[stratum], 2)}% of the pixels"

    depths = [stratum for stratum in errors if stratum != SKY]
    if len(depths) < 2:
        return []
    worst = max(depths, key=lambda stratum: errors[stratum])
    where = f"depths {worst}" if worst.startswith(("under", "from")) else f"depths of {worst}"
    if errors.get(SKY, 0) > errors[worst]:
        return [
            f"Its relative error is greatest at the edge of the sky: {figures(SKY)}.",
            "The sky has no depth, but the simulated sensor gives some of its pixels that of a "
            "neighbour.",
            f"Elsewhere it is greatest at {where}: {figures(worst)}.",
        ]
    return [f"Its relative error is greatest at {where}: {figures(worst)}."]


def _sentences_on_boundaries(record: Record) -> list[str]:
    """Return the error at a boundary against the error farthest from one, if both are known."""
    errors = _values_by_stratum(record, "boundary", "error")
    if len(errors) < 2 or "0 px" not in errors:
        return []
    nearest, *_, farthest = errors
    opening = "Its relative error is" if record.task == "depth" else "It is wrong on"
    return [
        f"{opening} {errors[nearest]:.1%} at a boundary, "
        f"against {errors[farthest]:.1%} {farthest} away."
    ]


def _sentence_on_worst_image(record: Record, worst: Example) -> str:
    if record.task == "depth":
        return f"Its worst image, {worst.id}, is {worst.error:.3g} m off on average."
    return f"Its worst image, {worst.id}, is {worst.error:.1%} wrong."


def _finding_errors(record: Record) -> Answer | None:
    """Return how well the uncertainty tells wrong pixels from right ones."""
    auroc = record.overall.get("error_auroc")
    if auroc is None:
        return None
    if auroc < _WEAK_AUROC:
        text = f"Its uncertainty is a weak guide to its errors (AUROC {auroc:.2f})."
        advice = "To find more of the errors, try an ensemble or test-time augmentation."
    else:
        text = f"Its uncertainty is a good guide to its errors (AUROC {auroc:.2f})."
        advice = ""
    if record.overall.get("epistemic_mean") == 0:
        text += " It gives no epistemic uncertainty."
    return Answer("Finding errors", text, link="#sparsification", advice=advice)


def _out_of_distribution(record: Record) -> Answer | None:
    """Return how well out-of-distribution pixels are found.

    The answer is about the map that the method puts first, not whichever happens to do best.
    """
    values = record.overall
    by_importance = key_metrics(record.task, values, len(values))
    precisions = [name for name in by_importance if name.startswith("ood_ap")]
    if not precisions:
        return None
    metric = precisions[0]
    title = map_title(_map_of(metric), record.task, values)

    text = (
        f"The {title} map finds out-of-distribution pixels with an average precision of "
        f"{values[metric]:.2f}."
    )
    false_positive_rate = values.get(metric.replace("_ap", "_fpr95", 1))
    if false_positive_rate is not None:
        text += f" To find 95% of them, it flags {false_positive_rate:.1%} of the others."

    precision_by_map = _precision_by_map(record)
    best = best_map_for_unknown(record)
    if best is not None and precision_by_map[best] > values[metric]:
        best_title = map_title(best, record.task, values)
        text += (
            f" On these images the {best_title} map does best, with {precision_by_map[best]:.2f}."
        )
    text = " ".join([text, *caveats_on_scores(record.dataset, values)])
    return Answer("The unknown", text, link="#metrics")


def best_map_for_unknown(record: Record) -> str | None:
    """Return the map with the greatest `ood_ap`, such as "total" or "knn", if any map has one."""
    precisions = _precision_by_map(record)
    return max(precisions, key=lambda name: precisions[name], default=None)


def _precision_by_map(record: Record) -> dict[str, float]:
    """Return each map's average precision for out-of-distribution pixels, the main map first."""
    values = record.overall
    metrics = [*key_metrics(record.task, values, len(values)), *values]
    return {_map_of(name): values[name] for name in metrics if name.startswith("ood_ap")}


def _map_of(metric: str) -> str:
    """Return the map that an `ood_ap*` metric is measured on."""
    return metric.removeprefix("ood_ap").removeprefix("_") or TOTAL


def _training(record: Record) -> Answer | None:
    if not record.training:
        return None
    if not record.warnings:
        return Answer("Training", "Training was healthy: it raised no warning.", link="#training")
    kinds = dict.fromkeys(warning["kind"].replace("_", " ") for warning in record.warnings)
    return Answer(
        "Training",
        f"Training was not healthy: it raised warnings of {listed(kinds)}.",
        link="#training",
        advice="First follow the warnings from training below.",
    )
