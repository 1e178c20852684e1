"""The notes of a record that explain its calibration and its figures."""

import math

from pixeldoubt.evaluation.setting import Setting
from pixeldoubt.evaluation.suites import ChosenMetrics
from pixeldoubt.methods import MethodInfo, PreparedMethod
from pixeldoubt.methods.thresholds import size_note
from pixeldoubt.metrics.bootstrap import ENOUGH_BLOCKS, Resampled
from pixeldoubt.metrics.flagging import is_score
from pixeldoubt.metrics.glossary import choice_of
from pixeldoubt.options.thresholds import Threshold

_FAR_OFF = 0.25
"""A `delta1` under which a depth is likely to be of another scale."""


def calibration_notes(method: PreparedMethod, setting: Setting, is_corrupted: bool) -> list[str]:
    """Return what limits the method's calibration, if it has one."""
    calibration = method.fit.calibration
    if calibration is None:
        return []
    variant = method.info.variant
    notes = list(calibration.notes)
    if variant.recalibrated:
        notes += calibration.factor_notes()

    fitted_split = calibration.data["split"]
    fitted_protocol = calibration.data["protocol"]
    spec = setting.split.spec
    is_like_fitted = setting.split.name in (
        fitted_split,
        spec.reported_split,
        spec.validation_split,
    )
    is_other_dataset = setting.is_other_dataset and method.info.mapped_to is None
    if method.info.mapped_to is not None:
        notes.append(f"It was calibrated on the {fitted_split} split of {spec.name}.")
    is_shifted = is_other_dataset or is_corrupted or not is_like_fitted
    is_scored_otherwise = variant.tile or setting.protocol.name != fitted_protocol
    if variant.conformal and (is_shifted or is_scored_otherwise):
        notes.append(
            "The conformal level is promised only for clean, untiled images like those of "
            f"the {fitted_split} split, under the {fitted_protocol} protocol."
        )
    return notes


def threshold_notes(threshold: Threshold, setting: Setting) -> list[str]:
    """Return why a threshold may give another rate on this split than its file states."""
    notes = []
    if note := size_note(threshold, setting.photo_sizes):
        notes.append(note)
    if setting.in_distribution is not None and is_score(threshold.map):
        notes.append(
            "Two data sets are compared, so a score skips any finer pass. On large photos, "
            "`predict` may flag other pixels than are counted here."
        )
    return notes


def notes_on_figures(
    figures: Resampled,
    blocks: int,
    chosen: ChosenMetrics,
    setting: Setting,
    info: MethodInfo,
    pavpu_threshold: float | None,
) -> list[str]:
    """Return why some metrics are absent, undefined, or not to be trusted."""
    values = figures.values
    notes = []
    absent = sorted(set(chosen.built_in) - {choice_of(name) for name in values})
    if absent:
        notes.append(f"This method and split have no {', '.join(absent)}.")
    elif not values:
        notes.append(
            "It gives scores alone, which have no metric without out-of-distribution pixels."
        )
    elif blocks < ENOUGH_BLOCKS:
        notes.append(
            f"The images form only {blocks} independent block(s), too few for an interval that "
            "can be trusted."
        )

    small_anomalies = int(figures.total.get("small_anomalies", 0))
    if small_anomalies:
        notes.append(
            f"{small_anomalies} anomalies are too small to count in the component metrics of the "
            f"protocol {setting.protocol.name}."
        )
    lacks_threshold = setting.labels_apply and "pavpu" in values and pavpu_threshold is None
    if lacks_threshold and info.history is not None:
        notes.append("pavpu needs this method's validation data, which is not at hand.")
    if figures.total["pixels"] and not math.isfinite(values.get("nll", 0)):
        notes.append("nll is undefined, since a variance is 0 or next to it.")
    may_be_relative = info.depth_scale != "metres" and not setting.protocol.align
    if may_be_relative and values.get("delta1", 1) < _FAR_OFF:
        notes.append("Most of its depths are far off. If they are relative, add --align.")
    return notes
