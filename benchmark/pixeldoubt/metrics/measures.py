"""The smaller families of metrics that a suite adds to a task's own."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.inference.conformal import Conformal
from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.metrics.pixels import Measure, Pixels, Reduced, names_under, suffix_of
from pixeldoubt.metrics.ranking import area_under
from pixeldoubt.metrics.reductions import Later, later, total_of
from pixeldoubt.metrics.sketches import Floats, Joint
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

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    def statistics(self, pixels: Any) -> Reduced:
        if not pixels.wants("ece_by_class"):
            return {}
        _, hits, confidence = pixels.by_confidence
        return {
            "overconfidence/class": later(np.subtract, confidence.scaled(confidence.values), hits)
        }

    def values(self, total: Statistics) -> dict[str, float]:
        if "overconfidence/class" not in total:
            return {}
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

    def statistics(self, pixels: Pixels) -> Reduced:
        prediction, conformal, valid = pixels.prediction, self._conformal, pixels.valid
        scores = conformal.scores(prediction, pixels.truth.target)
        values = scores <= conformal.threshold, *conformal.sizes(prediction)
        totals = [total_of(each.detach().flatten(), valid) for each in values]
        count = valid.count_nonzero()

        def share(total: Any, count: Any) -> np.float64:
            return np.float64(total / max(count, 1) / (len(pixels.truth.raters) or 1))

        found = zip([*self._names, "conformal_images"], [*totals, count], strict=True)
        return {name: later(share, total, count) for name, total in found}

    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["conformal_images"]) for name in self._names}


class PAvPU(Measure):
    """The share of patches that are accurate and certain, or inaccurate and uncertain.

    From Mukhoti and Gal (2018). A patch is judged on its valid pixels, and one that has none is
    left out.

    Args:
        threshold: The mean of `doubt` on validation data. Without it there is no value.
        doubt: The uncertainty, among the `Pixels`.
    """

    def __init__(self, threshold: float | None, doubt: str) -> None:
        self.threshold, self.doubt = threshold, doubt

    def statistics(self, pixels: Pixels) -> Reduced:
        if self.threshold is None or not pixels.wants("pavpu"):
            return {}

        def sums(values: Tensor) -> Tensor:
            plane = values.view(1, *pixels.truth.target.shape)
            return F.avg_pool2d(plane, _PATCH_SIDE, ceil_mode=True, divisor_override=1)

        counts = sums(pixels.valid.float())
        is_accurate = 2 * sums((pixels["wrong"] & pixels.valid).float()) < counts
        doubt = sums(to_widest_float(pixels[self.doubt].where(pixels.valid, 0))) / counts
        is_good = is_accurate != (doubt > self.threshold * _ROUNDING)
        return {"patches": torch.stack([is_good.count_nonzero(), counts.count_nonzero()])}

    def values(self, total: Statistics) -> dict[str, float]:
        return {"pavpu": ratio(*total["patches"]) if "patches" in total else math.nan}


class Poggi(Measure):
    """AUSE and AURG as Poggi et al. (2020) have them for depth: by image, and not normalised."""

    def statistics(self, pixels: Pixels) -> Reduced:
        if "total" not in pixels or not pixels.wants("poggi_*"):
            return {}
        areas = []
        for name, oracle, power in _POGGI_ERRORS.values():
            curves = (_kept_means(pixels, name, key) for key in ("total", oracle))
            areas.append(later(partial(_poggis_areas, power), *curves))
        return {"poggi/areas": later(np.ravel, areas), "poggi_images": pixels.valid.any().long()}

    def values(self, total: Statistics) -> dict[str, float]:
        areas = zip(_POGGI_NAMES, total.get("poggi/areas", ()), strict=False)
        return {name: ratio(area, total["poggi_images"]) for name, area in areas}


def _kept_means(pixels: Pixels, name: str, key: str) -> Later:
    """Of the pixels at or under each percentile of the key, from the greatest down."""
    order, errors = pixels.order(key), pixels.addends(name)
    steps = torch.arange(_POGGI_STEPS, 0, -1, device=pixels.valid.device)
    _, kept = order.ties((order.count - 1) * steps // _POGGI_STEPS)
    return later(np.divide, errors.scaled(order.running(errors)[kept]), kept.clamp(min=1))


def _poggis_areas(power: float, ours: Floats, best: Floats) -> list[float]:
    area, least = (area_under(np.append(x**power, 0), 1 / _POGGI_STEPS) for x in (ours, best))
    return [area - least, ours[0] ** power - area]


class RankCorrelation(Measure):
    """Spearman's, over all valid pixels. If they lack one of the two values, it has no metric."""

    def __init__(self, name: str, first: str, second: str) -> None:
        self.name, self._joint, self.keys = name, f"joint/{name}", (first, second)

    def statistics(self, pixels: Pixels) -> Reduced:
        if not pixels.wants(self.name) or not all(key in pixels for key in self.keys):
            return {}
        return {self._joint: Joint.of(*map(pixels.order, self.keys))}

    def values(self, total: Statistics) -> dict[str, float]:
        return {self.name: _spearman(total[self._joint])} if self._joint in total else {}


class ScoreCorrelations(Measure):
    """Spearman's, of each score with the aleatoric map. Near 1, the score says nothing new."""

    def statistics(self, pixels: Pixels) -> Reduced:
        found: Reduced = {}
        for score in filter(lambda name: name.startswith(SCORE), pixels.rankings):
            name = _CORRELATION + suffix_of(score)
            found |= RankCorrelation(name, "aleatoric", score).statistics(pixels)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        joints = names_under(f"joint/{_CORRELATION}", total)
        return {_CORRELATION + suffix: _spearman(counts) for suffix, counts in joints.items()}


class NoiseError(Measure):
    """The mean absolute error of the aleatoric map, where the true noise is known.

    Args:
        power: Brings the map to the noise's units: 1 for an entropy, ½ for a variance.
    """

    def __init__(self, power: float) -> None:
        self.power = power

    def statistics(self, pixels: Pixels) -> Reduced:
        if pixels.noise is None or "aleatoric" not in pixels or not pixels.wants("noise_error"):
            return {}
        gaps = to_widest_float(pixels["aleatoric"]) ** self.power - pixels.noise
        return {"noise_error": total_of(gaps.abs(), pixels.valid)}

    def values(self, total: Statistics) -> dict[str, float]:
        if "noise_error" not in total:
            return {}
        return {"noise_error": ratio(total["noise_error"], total["pixels"])}


class Means(Measure):
    """Of some of the `Pixels`' values, under their own names."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def statistics(self, pixels: Pixels) -> Reduced:
        return {x: pixels.addends(x).total() for x in self.names if pixels.wants(x) and x in pixels}

    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["pixels"]) for name in self.names if name in total}


def _spearman(counts: Floats) -> float:
    margins = counts.sum(1), counts.sum(0)
    ranks = [margin.cumsum() - (margin + margin.sum()) / 2 for margin in margins]  # about the mean
    spreads = [margin @ rank**2 for margin, rank in zip(margins, ranks, strict=True)]
    return ratio(ranks[0] @ counts @ ranks[1], math.sqrt(spreads[0] * spreads[1]))
