"""How well an uncertainty ranks the pixels by their error.

A histogram runs from the most certain bin to the least. Within a bin, and so within a tie, every
pixel counts with the bin's mean error.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma
from typing_extensions import override

from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.metrics.pixels import Measure, Pixels, names_under, suffix_of
from pixeldoubt.metrics.sketches import Floats, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio

_KEPT_SHARES = np.arange(100, 0, -1) / 100
_KEPT_STEP = 0.01
_RESOLUTIONS = 512, 256, 256
"""Of a sketch's three weights: the pixels, their loss, and the wrong pixels."""
_RANKED = "ranked/"
_ORACLE = "oracle"


@dataclass(frozen=True)
class Retention:
    """A sparsification curve: how good the pixels are that remain as the most uncertain go."""

    ranking: str
    """A kind of uncertainty, a score, or `oracle` for the true error."""
    kept: Floats
    """The share of the pixels that remains, from 1 down to 0.01."""
    error: Floats
    """The Brier score, or the RMSE in metres."""
    precision: Floats
    """The share that is right: of the true class, or within a factor of 1.25."""


class Sparsification(Measure):
    """The area under the sparsification error, and uncertainty as a detector of wrong pixels.

    All valid pixels of all images are ranked together, by each (H, W) map of uncertainty.

    - `ause` (Gustafsson et al. 2020): drop the most uncertain 0%, 1% … 99% of the pixels, and take
      the error of the rest over the error of all. It is the area between that curve and the
      oracle's, which drops pixels by their true loss. Every kind of uncertainty and score has one.
    - `error_auroc`: the chance that a wrong pixel is more uncertain than a right one.
    - `aurc`: the mean, over k, of the share that is wrong among the k most certain pixels.

    Args:
        power: Turns a mean `loss` into the error: 1 for the Brier score, ½ for the RMSE.
        uncertainty: The value of the `Pixels` that `error_auroc` and `aurc` rank by. Each score
            has these two metrics as well, under its own suffix.
    """

    def __init__(self, power: float, uncertainty: str) -> None:
        self.power = power
        self.uncertainty = uncertainty

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        key_of_sketch = {}
        for ranking in dict.fromkeys([*pixels.rankings, self.uncertainty]):
            if self._is_wanted(ranking, pixels) and ranking in pixels:
                key_of_sketch[_RANKED + ranking] = ranking
        if pixels.wants("ause*"):
            key_of_sketch[_RANKED + _ORACLE] = "loss"
        if not key_of_sketch:
            return {}
        weights = [None, pixels.masked("loss").detach(), pixels.masked("wrong")]
        sketch = partial(Ranked.of, weights=weights, resolutions=_RESOLUTIONS)
        sketches = pixels.map_orders(sketch, list(key_of_sketch.values()))
        return dict(zip(key_of_sketch, sketches, strict=True))

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        values = {}
        error_curves = {curve.ranking: curve.error for curve in self.curves(total)}
        oracle_curve = error_curves.pop(_ORACLE, None)
        if oracle_curve is not None:
            for ranking, error_curve in error_curves.items():
                values[f"ause{suffix_of(ranking)}"] = _ause(error_curve, oracle_curve)

        for ranking, (count, _, wrong) in names_under(_RANKED, total).items():
            if ranking == self.uncertainty or ranking.startswith(SCORE_PREFIX):
                suffix = self._detector_suffix(ranking)
                values[f"error_auroc{suffix}"] = auroc(_right_pixels(count, wrong), wrong)
                values[f"aurc{suffix}"] = _aurc(count, wrong)
        return values

    def curves(self, total: Statistics) -> list[Retention]:
        """Return the curve of each ranking, from statistics summed over images."""
        curves = []
        for ranking, histogram in names_under(_RANKED, total).items():
            if ranking == "relative_sigma":  # It ranks by a ratio, and these errors are in metres.
                continue
            mean_loss, share_wrong = _means_of_kept(histogram)
            curves.append(Retention(ranking, _KEPT_SHARES, mean_loss**self.power, 1 - share_wrong))
        return curves

    def _is_wanted(self, ranking: str, pixels: Pixels) -> bool:
        """Return whether any wanted metric needs the pixels ranked by this value."""
        if ranking in pixels.rankings and pixels.wants(f"ause{suffix_of(ranking)}"):
            return True
        suffix = self._detector_suffix(ranking)
        return pixels.wants(f"error_auroc{suffix}", f"aurc{suffix}")

    def _detector_suffix(self, ranking: str) -> str:
        """Return how the names of a ranking's `error_auroc` and `aurc` end."""
        return "" if ranking == self.uncertainty else suffix_of(ranking)


def _means_of_kept(histogram: Floats) -> list[Floats]:
    """Return each weight's mean over the most certain pixels, at each of `_KEPT_SHARES`.

    Args:
        histogram: (1 + weights, bins): a row that counts the pixels, and a row for each weight.
    """
    running = np.zeros((len(histogram), histogram.shape[1] + 1))
    histogram.cumsum(1, out=running[:, 1:])
    running_count, *running_weights = running
    pixel_count = running_count[-1] if running_count[-1] else np.nan
    kept = _KEPT_SHARES * pixel_count
    return [np.interp(kept, running_count, weight) / kept for weight in running_weights]


def _ause(error_curve: Floats, oracle_curve: Floats) -> float:
    """Return the area between two sparsification curves, over the error of all pixels."""
    area = _area_under(error_curve - oracle_curve, _KEPT_STEP)
    return ratio(area.clip(0), oracle_curve[0])


def _area_under(curve: Floats, step: float) -> Any:
    """Return the area under evenly spaced points, by the trapezoid rule."""
    return step * (curve.sum() - (curve[0] + curve[-1]) / 2)


def auroc(negatives: Floats, positives: Floats) -> float:
    """Return the chance that a positive lies in a later bin than a negative. A tie counts half."""
    negatives_below = negatives.cumsum() - negatives / 2
    return ratio((positives * negatives_below).sum(), negatives.sum() * positives.sum())


def _right_pixels(count: Floats, wrong: Floats) -> Floats:
    """Return the right pixels of each bin. Under half a pixel in all is rounding, and becomes 0."""
    right = count - wrong
    return right if right.sum() >= 0.5 else np.zeros_like(right)


def _aurc(count: Floats, wrong: Floats) -> float:
    """Return the mean, over k, of the share that is wrong among the k most certain pixels."""
    is_filled = count > 0
    if not is_filled.any():
        return math.nan
    count = count[is_filled]
    wrong = wrong[is_filled]
    count_before = count.cumsum() - count
    wrong_before = wrong.cumsum() - wrong
    # Inside a bin, that share is the bin's own error rate plus offset/k.
    offset = wrong_before - wrong / count * count_before
    # The sum of 1/k over a bin is a difference of digammas.
    harmonic_sums = np.diff(digamma(np.append(0, count_before + count) + 1))
    return ratio((wrong + offset * harmonic_sums).sum(), count.sum())


class _PoggiError(NamedTuple):
    """A depth error, by the names of values of the `Pixels`."""

    averaged: str
    """The value whose mean over the kept pixels is the error."""
    oracle_key: str
    """The value by which the oracle drops pixels."""
    power: float
    """The power of that mean: ½ for a root."""


_POGGI_ERRORS = {
    "abs_rel": _PoggiError(averaged="error", oracle_key="error", power=1.0),
    "rmse": _PoggiError(averaged="loss", oracle_key="loss", power=0.5),
    "delta1": _PoggiError(averaged="wrong", oracle_key="factor", power=1.0),
}
_POGGI_STEPS = 50


class Poggi(Measure):
    """AUSE and AURG as Poggi et al. (2020) define them for depth: by image, and not normalised.

    An image's curve is the error of the pixels that remain as the (H, W) total variance drops
    them, 2% at a time. For each of `abs_rel`, `rmse` and `delta1`, these are means over the images:

    - `poggi_ause_<error>`: the area under the curve, less that under the oracle's curve.
    - `poggi_aurg_<error>`: the error of all pixels, which a random ranking would keep, less the
      area under the curve.
    """

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if "total" not in pixels or not pixels.wants("poggi_*"):
            return {}
        areas = []
        for error in _POGGI_ERRORS.values():
            curve = _poggi_curve(pixels, error, key="total")
            oracle_curve = _poggi_curve(pixels, error, key=error.oracle_key)
            area = _area_under(curve, 1 / _POGGI_STEPS)
            ause = area - _area_under(oracle_curve, 1 / _POGGI_STEPS)
            aurg = curve[0] - area
            areas.append([ause, aurg])
        return {"poggi/areas": np.array(areas), "poggi_images": np.int64(bool(pixels.valid.any()))}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        if "poggi/areas" not in total:
            return {}
        values = {}
        for name, (ause, aurg) in zip(_POGGI_ERRORS, total["poggi/areas"], strict=True):
            values[f"poggi_ause_{name}"] = ratio(ause, total["poggi_images"])
            values[f"poggi_aurg_{name}"] = ratio(aurg, total["poggi_images"])
        return values


def _poggi_curve(pixels: Pixels, error: _PoggiError, key: str) -> Floats:
    """Return the error of the pixels at or under each percentile of a key: 100, 98 … 2, then 0."""
    order = pixels.order(key)
    percentile_ranks = (order.count - 1) * np.arange(_POGGI_STEPS, 0, -1) // _POGGI_STEPS
    kept = order.ties(percentile_ranks).stop
    sums = order.running_sum(pixels.masked(error.averaged)).before(kept)
    means = sums / np.maximum(kept, 1)
    return np.append(means**error.power, 0)
