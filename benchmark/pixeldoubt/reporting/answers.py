"""What a report opens with: is the model too sure, where does it fail, and what is worth trying?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pixeldoubt.evaluation import Record, Result
from pixeldoubt.evaluation.gallery import WORST
from pixeldoubt.metrics import Curve
from pixeldoubt.metrics.glossary import score_in
from pixeldoubt.reporting.metric_names import key_metrics, title_of
from pixeldoubt.reporting.plots import SKY, by_stratum
from pixeldoubt.reporting.tables import listed, number

_CLOSE = 0.02
"""An ECE or an AUCE up to which a model counts as calibrated."""
_WEAK = 0.75
"""An AUROC under which uncertainty is a poor guide to the errors."""
_UNLEARNT = 0.3
"""An IoU under which a class counts as not learnt."""


class Answer(NamedTuple):
    topic: str
    text: str
    link: str = ""
    """To the part of the page that shows it."""
    advice: str = ""


def answers_of(result: Result) -> list[Answer]:
    record = result.record
    found = [
        *_accuracy(record),
        *(answer for curve in result.curves for answer in _calibration(record, curve)),
        *_failures(result),
        *_errors(record),
        *_unknown(record),
        *_training(record),
    ]
    advice = " ".join(dict.fromkeys(answer.advice for answer in found if answer.advice))
    if record.chosen_metrics:
        advice += " Only some metrics were chosen: score all of them for a full answer."
    return [*found, Answer("What to try", advice.strip() or "These scores point to no change.")]


def _accuracy(record: Record) -> Iterator[Answer]:
    values = record.overall
    names = ("dice", "accuracy") if "ged" in values else ("miou", "accuracy", "abs_rel", "rmse")
    if words := [f"{title_of(x)} is {number(values[x], 3)}" for x in names if x in values]:
        raters = values.get("rater_dice")
        level = f" The raters reach {number(raters, 3)} with each other." if raters else ""
        yield Answer(
            "Accuracy", f"{listed(words).replace('Accuracy', 'accuracy')}.{level}", "#metrics"
        )


def _calibration(record: Record, curve: Curve) -> Iterator[Answer]:
    values, counted = record.overall, curve.counts > 0
    name = {"top_class": "ece", "coverage": "auce"}.get(curve.name, "")
    if name not in values or not counted.any():
        return
    expected, observed = (
        np.average(x[counted], weights=curve.counts[counted])
        for x in (curve.expected, curve.observed)
    )
    if name == "ece":
        faults = "It is overconfident", "It is underconfident"
        figures = (
            f"Its mean confidence is {expected:.1%}, and it is right on {observed:.1%} of pixels"
        )
    else:
        faults = "Its intervals are too narrow: it is overconfident", "Its intervals are too wide"
        inner, outer = (curve.observed[level - 1] for level in (68, 95))
        figures = f"Its 68% and 95% intervals hold {inner:.1%} and {outer:.1%} of the targets"
    verdict, advice = faults[bool(observed > expected)], _on_recalibrating(record)
    if values[name] <= _CLOSE:
        verdict, advice = "It is well calibrated", ""
    elif abs(observed - expected) < values[name] / 2:
        verdict, advice = "It is too sure at some levels, and too unsure at others", ""
    text = f"{verdict}. {figures} ({title_of(name)} {number(values[name], 2)})."
    yield Answer("Calibration", text, "#reliability", advice)


def _on_recalibrating(record: Record) -> str:
    if record.shift or "recalibration" in record.method:
        return "Recalibrate on validation images that are more like these."
    how = "pixeldoubt calibrate, and then --recalibrated" if record.training else "--recalibrated"
    return f"Recalibrate on validation data, with {how}."


def _failures(result: Result) -> Iterator[Answer]:
    record, sentences, advice = result.record, [], ""
    is_depth = record.task == "depth"

    ious = {
        k[4:]: x.value for k, x in record.metrics.items() if k[:4] == "iou/" and x.value is not None
    }
    if len(ious) > 2:
        weakest = min(ious, key=ious.__getitem__)
        sentences.append(f"Its weakest class is {weakest}, with an IoU of {ious[weakest]:.2f}.")
        if ious[weakest] < _UNLEARNT:
            advice = f"For {weakest}, train longer, on larger images or on more examples of it."
    if is_depth:
        sentences.extend(_worst_depths(record))
    by_distance = _in_strata(record, "boundary", "error")
    if len(by_distance) > 1 and "0 px" in by_distance:
        (_, near), *_, (distance, far) = by_distance.items()
        what = "Its relative error is" if is_depth else "It is wrong on"
        sentences.append(f"{what} {near:.1%} at a boundary, against {far:.1%} {distance} away.")
    worst_images = [example for example in result.examples if WORST in example.reasons]
    if example := max(worst_images, key=lambda x: x.error, default=None):
        error = (
            f"{example.error:.3g} m off on average" if is_depth else f"{example.error:.1%} wrong"
        )
        sentences.append(f"Its worst image, {example.id}, is {error}.")
    if sentences:
        yield Answer(
            "Where it fails", " ".join(sentences), "#explorer" if example else "#where", advice
        )


def _in_strata(record: Record, breakdown: str, quantity: str) -> dict[str, float]:
    """Return one quantity in each stratum that the report's charts show."""
    strata = by_stratum(record.metrics, breakdown, record.task)
    return {name: row[quantity].value or 0 for name, row in strata.items() if quantity in row}


def _worst_depths(record: Record) -> Iterator[str]:
    """Yield sentences on the highest points of the chart of error by depth."""
    errors = _in_strata(record, "depth", "error")
    shares = _in_strata(record, "depth", "share")

    def figures(stratum: str) -> str:
        return f"{errors[stratum]:.1%}, on {number(100 * shares[stratum], 2)}% of the pixels"

    depths = [stratum for stratum in errors if stratum != SKY]
    if len(depths) < 2:
        return
    worst = max(depths, key=errors.__getitem__)
    where = f"depths {worst}" if worst.startswith(("under", "from")) else f"depths of {worst}"
    if errors.get(SKY, 0) > errors[worst]:
        yield (
            f"Its relative error is greatest at the edge of the sky: {figures(SKY)}. The sky has "
            "no depth, but the simulated sensor gives some of its pixels that of a neighbour."
        )
        yield f"Elsewhere it is greatest at {where}: {figures(worst)}."
    else:
        yield f"Its relative error is greatest at {where}: {figures(worst)}."


def _errors(record: Record) -> Iterator[Answer]:
    if (auroc := record.overall.get("error_auroc")) is None:
        return
    verdict, advice = "Its uncertainty is a good guide to its errors", ""
    if auroc < _WEAK:
        verdict = "Its uncertainty is a weak guide to its errors"
        advice = "To find more of the errors, try an ensemble or test-time augmentation."
    text = f"{verdict} (AUROC {auroc:.2f})."
    if record.overall.get("epistemic_mean") == 0:
        text += " It gives no epistemic uncertainty."
    yield Answer("Finding errors", text, "#sparsification", advice)


def _unknown(record: Record) -> Iterator[Answer]:
    """By the map that the method puts first, and not by whichever happens to do best."""
    values = record.overall
    names = (x for x in key_metrics(record.task, values, len(values)) if x.startswith("ood_ap"))
    if name := next(names, None):
        by = score_in(name) or name.removeprefix("ood_ap").strip("_") or "total"
        text = f"The {by} map finds out-of-distribution pixels with an average precision of "
        text += f"{values[name]:.2f}."
        if (alarms := values.get(name.replace("_ap", "_fpr95", 1))) is not None:
            text += f" To find 95% of them, it flags {alarms:.1%} of the others."
        yield Answer("The unknown", text, "#metrics")


def _training(record: Record) -> Iterator[Answer]:
    if not record.training:
        return
    if kinds := dict.fromkeys(warning["kind"].replace("_", " ") for warning in record.warnings):
        text = f"Training was not healthy: it raised warnings of {listed(kinds)}."
        yield Answer(
            "Training", text, "#training", "First follow the warnings from training below."
        )
    else:
        yield Answer("Training", "Training was healthy: it raised no warning.", "#training")
