"""The fields of a record that are known before any image is scored."""

from typing import Any

from pixeldoubt.evaluation.record import FORMAT, Shift
from pixeldoubt.evaluation.remarks import calibration_notes
from pixeldoubt.evaluation.setting import Setting
from pixeldoubt.evaluation.suites import ChosenMetrics
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.metrics.glossary import DEFINITIONS_VERSION


def describe(
    method: PreparedMethod, setting: Setting, shift: Shift, chosen: ChosenMetrics
) -> dict[str, Any]:
    """Return what a record says of the method and the data. Every rank must call this."""
    description = method.method.describe(setting.split, shift)
    leaks = setting.leaks(method.fit.seen)

    notes = list(leaks)
    if chosen.built_in:
        notes.append("Only some metrics were chosen.")
    notes += description.notes
    notes += method.fit.notes
    notes += calibration_notes(method, setting, is_corrupted="corruption" in shift)
    notes += setting.split.notes
    notes += setting.notes

    is_sound = description.complete and not setting.is_degenerate and not leaks
    if method.fit.calibration is not None:
        is_sound = is_sound and method.fit.calibration.complete

    splits = [setting.split]
    in_distribution = None
    negatives = setting.in_distribution
    if negatives is not None:
        splits.append(negatives.split)
        fingerprint = negatives.survey.fingerprint.targets
        in_distribution = {"split": negatives.split.name, "fingerprint": fingerprint}

    is_complete = is_sound and all(split.complete for split in splits)
    would_be_complete = is_sound and all(split.complete or split.only_limited for split in splits)

    summary = description.method | method.additions
    if setting.trained_on:
        summary["trained_on"] = setting.trained_on
    return {
        "format": FORMAT,
        "definitions": DEFINITIONS_VERSION,
        "recipe": description.recipe,
        "seed": description.seed,
        "method": summary,
        "settings": description.settings,
        "training": description.training,
        "warnings": description.warnings,
        "notes": notes,
        "complete": is_complete,
        "only_limited": would_be_complete and not is_complete,
        "task": setting.split.spec.kind,
        "copy": setting.split.copy,
        "familiar": in_distribution,
        "scores": list(method.info.scores),
        "chosen_metrics": chosen.built_in,
        "dice_classes": setting.dice_classes,
        "own_metrics": {
            name: {"plugin": plugin.name, "better": better}
            for plugin in chosen.plugins
            for name, better in plugin.better.items()
        },
    }
