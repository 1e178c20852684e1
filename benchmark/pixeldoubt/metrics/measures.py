"""The smaller families of metrics that a suite adds to a task's own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.integrate import trapezoid

from pixeldoubt.inference.conformal import Conformal
from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.metrics.pixels import Measure, Pixels, below, suffix_of
from pixeldoubt.metrics.sketches import Floats, Indices, Joint
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

_CORRELATION = "aleatoric_correlation"
_PATCH_SIDE = 4
_ROUNDING = 1 + 1e-6
"""Where the uncertainty is one constant, its last bit must not decide which patches exceed it."""
_POGGI_STEPS = 50
_POGGI_ERRORS = {  # what is averaged, what the oracle ranks by, and a power of the mean
    "abs_rel": ("error", "error", 1.0),
    "rmse": ("loss", "loss", 0.5),
    "delta1": ("wrong", "factor", 1.0),
}
_POGGI_NAMES = [f"poggi_{area}_{error}" for error in _POGGI_ERRORS for area in ("ause", "aurg")]


class ClassCalibration(Measure):
    """`ece` on the pixels that are predicted to be of a class, since large ones hide the rest."""

    def __init__(self, classes: Sequence[str], bins: int) -> None:
        self.classes, self.bins = classes, bins

    def statistics(self, pixels: Pixels) -> Statistics:
        values, count = pixels.values, len(self.classes)
        cells = values["prediction"] * self.bins + values["confidence_bin"]
        excess = values["confidence"] - ~values["wrong"]
        sums = np.bincount(cells, excess, count * self.bins).astype(np.float64)
        return {"overconfidence/class": sums.reshape(count, self.bins)}

    def values(self, total: Statistics) -> dict[str, float]:
        predicted = total["class_predicted"]
        errors = ratios(np.abs(total["overconfidence/class"]).sum(1), predicted)
        return {
            "ece_by_class": ratio(np.nansum(errors), np.count_nonzero(predicted)),
            **{f"ece/{name}": x for name, x in zip(self.classes, errors.tolist(), strict=True)},
        }


class ConformalMetrics(Measure):
    """Means over each image and then over the images, as that is what the level promises."""

    def __init__(self, conformal: Conformal[Any]) -> None:
        self._conformal = conformal
        self._names = [f"conformal_{name}" for name in ("coverage", *conformal.measures)]

    def statistics(self, pixels: Pixels) -> Statistics:
        prediction, target = pixels.prediction, pixels.truth.target
        valid = torch.from_numpy(pixels.valid).to(target.device)
        conformal, count = self._conformal, int(valid.sum())
        covered = conformal.scores(prediction, target, valid) <= conformal.threshold
        values = covered, *(size[valid] for size in conformal.sizes(prediction))
        share = np.float64(count > 0) / len(pixels.truth.by_rater)  # of the image
        means = (share * x.double().sum().item() / max(count, 1) for x in values)
        return dict(zip(self._names, means, strict=True)) | {"conformal_images": share}

    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["conformal_images"]) for name in self._names}


class PAvPU(Measure):
    """The share of patches that are accurate and certain, or inaccurate and uncertain.

    From Mukhoti and Gal (2018). A patch is judged on its valid pixels, and one that has none is
    left out.

    Args:
        threshold: The mean of `doubt` on validation data. Without it there is no value.
        doubt: The uncertainty, among `Pixels.values`.
    """

    def __init__(self, threshold: float | None, doubt: str) -> None:
        self.threshold, self.doubt = threshold, doubt

    def statistics(self, pixels: Pixels) -> Statistics:
        if self.threshold is None:
            return {}
        height, width = pixels.valid.shape
        rows, columns = np.arange(height) // _PATCH_SIDE, np.arange(width) // _PATCH_SIDE
        patches = (rows[:, None] * (columns[-1] + 1) + columns)[pixels.valid]
        counts = np.bincount(patches)

        def mean(values: NDArray[Any]) -> Floats:
            return np.bincount(patches, values)[counts > 0] / counts[counts > 0]

        is_accurate = mean(pixels.values["wrong"]) < 0.5
        is_uncertain = mean(pixels.values[self.doubt]) > self.threshold * _ROUNDING
        return {"patches": np.array([(is_accurate != is_uncertain).sum(), len(is_accurate)])}

    def values(self, total: Statistics) -> dict[str, float]:
        return {"pavpu": ratio(*total["patches"]) if "patches" in total else math.nan}


class Poggi(Measure):
    """AUSE and AURG as Poggi et al. (2020) have them for depth: by image, and not normalised."""

    def statistics(self, pixels: Pixels) -> Statistics:
        if "total" not in pixels.values:
            return {}
        if not pixels.valid.any():
            return {"poggi/areas": np.zeros(len(_POGGI_NAMES)), "poggi_images": np.int64(0)}
        areas, ours = [], _thresholds(pixels, "total")
        for name, oracle, power in _POGGI_ERRORS.values():
            errors = pixels.values[name]
            area = _area(errors, *ours, power)
            best = _area(errors, *_thresholds(pixels, oracle), power)
            areas += [area - best, errors.mean() ** power - area]
        return {"poggi/areas": np.array(areas), "poggi_images": np.int64(1)}

    def values(self, total: Statistics) -> dict[str, float]:
        areas = zip(_POGGI_NAMES, total.get("poggi/areas", ()), strict=False)
        return {name: ratio(area, total["poggi_images"]) for name, area in areas}


def _thresholds(pixels: Pixels, key: str) -> tuple[Indices, Indices]:
    """The order by this key, and how many pixels are at or under each of its percentiles."""
    order = pixels.order(key)
    keys: Floats = pixels.values[key][order]
    below = (len(keys) - 1) * np.arange(_POGGI_STEPS, 0, -1) // _POGGI_STEPS
    return order, keys.searchsorted(keys[below], "right")


def _area(errors: NDArray[Any], order: Indices, kept: Indices, power: float) -> float:
    means = errors[order].cumsum()[kept - 1] / kept
    return float(trapezoid([*means**power, 0], dx=1 / _POGGI_STEPS))


class RankCorrelation(Measure):
    """Spearman's, over all valid pixels. If they lack one of the two values, it has no metric."""

    def __init__(self, name: str, first: str, second: str) -> None:
        self.name, self._joint, self.keys = name, f"joint/{name}", (first, second)

    def statistics(self, pixels: Pixels) -> Statistics:
        if not all(key in pixels.values for key in self.keys):
            return {}
        values = [pixels.values[key] for key in self.keys]
        return {self._joint: Joint.of(values, [pixels.order(key) for key in self.keys])}

    def values(self, total: Statistics) -> dict[str, float]:
        return {self.name: _spearman(total[self._joint])} if self._joint in total else {}


class ScoreCorrelations(Measure):
    """Spearman's, of each score with the aleatoric map. Near 1, the score says nothing new."""

    def statistics(self, pixels: Pixels) -> Statistics:
        found: dict[str, Any] = {}
        for score in filter(lambda name: name.startswith(SCORE), pixels.rankings):
            name = _CORRELATION + suffix_of(score)
            found |= RankCorrelation(name, "aleatoric", score).statistics(pixels)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        joints = below(f"joint/{_CORRELATION}", total)
        return {_CORRELATION + suffix: _spearman(counts) for suffix, counts in joints.items()}


class NoiseError(Measure):
    """The mean absolute error of the aleatoric map, where the true noise is known.

    Args:
        power: Brings the map to the noise's units: 1 for an entropy, ½ for a variance.
    """

    def __init__(self, power: float) -> None:
        self.power = power

    def statistics(self, pixels: Pixels) -> Statistics:
        if (noise := pixels.values.get("noise")) is None or "aleatoric" not in pixels.values:
            return {}
        return {"noise_error": np.abs(pixels.values["aleatoric"] ** self.power - noise).sum()}

    def values(self, total: Statistics) -> dict[str, float]:
        if "noise_error" not in total:
            return {}
        return {"noise_error": ratio(total["noise_error"], total["pixels"])}


def _spearman(counts: Floats) -> float:
    margins = counts.sum(1), counts.sum(0)
    ranks = [margin.cumsum() - (margin + margin.sum()) / 2 for margin in margins]  # about the mean
    spreads = [margin @ rank**2 for margin, rank in zip(margins, ranks, strict=True)]
    return ratio(ranks[0] @ counts @ ranks[1], math.sqrt(spreads[0] * spreads[1]))
