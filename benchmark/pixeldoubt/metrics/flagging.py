"""The metrics of a fixed threshold. A pixel is flagged where its map is strictly above it."""

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.errors import UserError, unknown_name_error
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import SCORE_PREFIX, UNCERTAINTY_KINDS
from pixeldoubt.metrics.pixels import Measure, Pixels, flat
from pixeldoubt.metrics.reductions import count_of
from pixeldoubt.metrics.sums import Statistics, ratio

THRESHOLD_METRICS = "flagged_share", "kept_error", "false_alarm_rate", "flagged_recall"


def is_score(map_name: str) -> bool:
    """Return whether a map is a score, and not a kind of uncertainty."""
    return map_name not in UNCERTAINTY_KINDS


def plane_name(map_name: str) -> str:
    """Return a map's name in files, such as `score_knn` for `knn`."""
    if is_score(map_name):
        return SCORE_PREFIX + map_name.removeprefix(SCORE_PREFIX)
    return map_name


def map_named(prediction: Prediction, map_name: str) -> Tensor:
    """Return an (H, W) map in float32, in which a threshold is both fitted and applied."""
    maps = prediction.uncertainty_maps
    if plane_name(map_name) not in maps:
        known = [name.removeprefix(SCORE_PREFIX) for name in maps]
        error = unknown_name_error("map of this method", map_name, known)
        raise UserError(f"{error} --scores adds a score's map.")
    return maps[plane_name(map_name)].detach().float()


class _ThresholdMeasure(Measure):
    """Metrics that are each one count of pixels over another."""

    needs_prediction = False
    names: tuple[str, ...]

    def __init__(self, map_name: str, value: float) -> None:
        self._map_name = map_name
        self._value = value

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(*total[name]) for name in self.names if name in total}

    def _flagged(self, pixels: Pixels) -> Tensor:
        return map_named(pixels.prediction, self._map_name).flatten() > self._value


class KeptPixels(_ThresholdMeasure):
    """How much a threshold flags, and how wrong the rest is.

    - `flagged_share`: the flagged share of the pixels that are valid or out of distribution.
    - `kept_error`: the wrong share of the valid pixels that are not flagged. A depth is wrong if
      it is off by a factor of 1.25 or more.
    """

    names = "flagged_share", "kept_error"

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        flagged = self._flagged(pixels)
        sums = {"flagged_share": _counts(flagged, pixels.valid | _positives(pixels))}
        if "wrong" in pixels:
            sums["kept_error"] = _counts(pixels["wrong"], pixels.valid & ~flagged)
        return sums


class FlaggedAnomalies(_ThresholdMeasure):
    """A threshold as a detector of out-of-distribution pixels.

    - `false_alarm_rate`: the flagged share of the valid pixels that are in distribution.
    - `flagged_recall`: the flagged share of the pixels that are out of distribution.
    """

    names = "false_alarm_rate", "flagged_recall"

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if pixels.truth.unseen is None:
            return {}
        flagged = self._flagged(pixels)
        positives = _positives(pixels)
        return {
            "false_alarm_rate": _counts(flagged, pixels.valid & ~positives),
            "flagged_recall": _counts(flagged, positives),
        }


def _positives(pixels: Pixels) -> Tensor:
    """Return the (H·W,) out-of-distribution pixels inside the region."""
    positives = flat(pixels.truth.unseen)
    if positives is None:
        return torch.zeros_like(pixels.valid)
    region = pixels.truth.region
    return positives if region is None else positives & region.flatten()


def _counts(hits: Tensor, among: Tensor) -> np.ndarray:
    """Return the numerator and the denominator of the share of hits among some pixels."""
    return np.array([count_of(hits & among), count_of(among)])
