"""Does uncertainty put first the pixels that are wrong, and those that are out of distribution?

All pixels of a split are ranked together. Histograms run from the most certain bin to the least.
Within a bin, and so within a tie, every pixel counts with the bin's mean error.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma

from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.metrics.pixels import Measure, Pixels, Reduced, flat, names_under, suffix_of
from pixeldoubt.metrics.reductions import Addends, later, total_of
from pixeldoubt.metrics.sketches import Floats, Order, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

_KEPT = np.arange(100, 0, -1) / 100
PARTS = 512, 256, 256
MEAN_MAPS = "aleatoric", "epistemic", "logit_variance", "logit_sigma"
"""Those whose means are compared between the two groups of pixels."""
_OOD_PARTS = 1024, 1024
_OOD_METRICS = "auroc", "ap", "fpr95", "siou", "ppv", "f1"
_RECALL = 0.95 - 1e-12  # so that rounding cannot pass over a threshold that reaches it exactly


@dataclass(frozen=True)
class Retention:
    """How good the pixels are that remain when the most uncertain are dropped."""

    ranking: str
    """A kind of uncertainty, a score, or `oracle` for the true error."""
    kept: Floats
    error: Floats
    """The Brier score, or the RMSE in metres."""
    precision: Floats
    """The share that is right: of the true class, or within a factor of 1.25."""


class Sparsification(Measure):
    """`ause` (Gustafsson et al. 2020), `error_auroc` and `aurc`.

    Args:
        power: Turns a mean `loss` into the error: 1 for the Brier score, ½ for the RMSE.
        doubt: What the last two rank by, among the `Pixels`.
    """

    def __init__(self, power: float, doubt: str) -> None:
        self.power, self.doubt = power, doubt

    def statistics(self, pixels: Pixels) -> Reduced:
        wants, keys = pixels.wants, {}
        for ranking in (*pixels.rankings, self.doubt):
            suffix = "" if ranking == self.doubt else suffix_of(ranking)
            has_ause = ranking in pixels.rankings and wants(f"ause{suffix_of(ranking)}")
            if (has_ause or wants(f"error_auroc{suffix}", f"aurc{suffix}")) and ranking in pixels:
                keys[ranking] = ranking
        if wants("ause*"):
            keys["oracle"] = "loss"
        weights = [None, pixels.addends("loss"), pixels.addends("wrong")] if keys else []
        return {f"ranked/{k}": Ranked.of(pixels.order(x), weights, PARTS) for k, x in keys.items()}

    def values(self, total: Statistics) -> dict[str, float]:
        errors, values = {curve.ranking: curve.error for curve in self.curves(total)}, {}
        if (best := errors.pop("oracle", None)) is not None:
            values = {f"ause{suffix_of(name)}": ause(x, best) for name, x in errors.items()}
        for ranking, (count, _, wrong) in names_under("ranked/", total).items():
            if ranking == self.doubt or ranking.startswith(SCORE):
                suffix = "" if ranking == self.doubt else suffix_of(ranking)
                values[f"error_auroc{suffix}"] = auroc(_exact_rest(count, wrong), wrong)
                values[f"aurc{suffix}"] = _aurc(count, wrong)
        return values

    def curves(self, total: Statistics) -> list[Retention]:
        curves = []
        for ranking, histogram in names_under("ranked/", total).items():
            if ranking == "relative_sigma":  # it ranks by a ratio, and these errors are in metres
                continue
            loss, wrong = means_of_kept(histogram)
            curves.append(Retention(ranking, _KEPT, loss**self.power, 1 - wrong))
        return curves


def means_of_kept(histogram: Floats) -> list[Floats]:
    """From a row of counts and rows of sums: each sum's mean as ever fewer pixels are kept."""
    running = np.zeros((len(histogram), histogram.shape[1] + 1))
    histogram.cumsum(1, out=running[:, 1:])
    count, *sums = running
    kept = _KEPT * (count[-1] or np.nan)
    return [np.interp(kept, count, each) / kept for each in sums]


def ause(error: Floats, best: Floats) -> float:
    return ratio(area_under(error - best, 0.01).clip(0), best[0])


def area_under(curve: Floats, step: float) -> Any:
    """By the trapezoid rule."""
    return step * (curve.sum() - (curve[0] + curve[-1]) / 2)


def auroc(negatives: Floats, positives: Floats) -> float:
    """The chance that a positive lies in a later bin than a negative. A tie counts half."""
    beaten = negatives.cumsum() - negatives / 2
    return ratio((positives * beaten).sum(), negatives.sum() * positives.sum())


def _exact_rest(whole: Floats, part: Floats) -> Floats:
    """The difference, which is nothing at all where only rounding keeps it from 0."""
    rest = whole - part
    return rest if rest.sum() >= 0.5 else np.zeros_like(rest)


def _aurc(count: Floats, wrong: Floats) -> float:
    """The mean, over k, of the share that is wrong among the k most certain pixels."""
    if not (filled := count > 0).any():
        return math.nan
    count, wrong = count[filled], wrong[filled]
    before, wrong_before = count.cumsum() - count, wrong.cumsum() - wrong
    # Inside a bin that share is rate + offset/k, and a sum of 1/k is a difference of digammas.
    offset = wrong_before - wrong / count * before
    harmonic = np.diff(digamma(np.append(0, before + count) + 1))
    return ratio((wrong + offset * harmonic).sum(), count.sum())


class OutOfDistribution(Measure):
    """The unseen pixels are the positives, and other valid ones the negatives. It may have none."""

    needs_prediction = False

    def statistics(self, pixels: Pixels) -> Reduced:
        unseen, region, wants = flat(pixels.truth.unseen), flat(pixels.truth.region), pixels.wants
        if unseen is None or not wants("*ood_*", "*seen", "*_ratio", "*_mean", "epistemic_share"):
            return {}
        unseen = unseen if region is None else unseen & region
        groups = pixels.valid & ~unseen, unseen
        found: Reduced = {"ood_pixels": later(np.array, [x.count_nonzero() for x in groups])}
        weights, counted = [Addends.of(group) for group in groups], pixels.valid | unseen
        for name in filter(pixels.maps.__contains__, MEAN_MAPS):
            found[f"ood_sums/{name}"] = later(np.array, [total_of(pixels[name], x) for x in groups])
        for name in pixels.rankings:
            if wants(*(f"ood_{metric}{suffix_of(name)}" for metric in _OOD_METRICS)):
                found[f"ood/{name}"] = Ranked.of(Order(pixels[name], counted), weights, _OOD_PARTS)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        if "ood_pixels" not in total:
            return {}
        values = {}
        for metric, function in ("auroc", auroc), ("ap", _average_precision), ("fpr95", _fpr95):
            for ranking, (negatives, positives) in names_under("ood/", total).items():
                has_both = total["ood_pixels"].all()
                found = function(negatives, positives) if has_both else math.nan
                values[f"ood_{metric}{suffix_of(ranking)}"] = found
        for name in MEAN_MAPS:
            if (sums := total.get(f"ood_sums/{name}")) is not None:
                seen, unseen = ratios(sums, total["ood_pixels"]).tolist()
                values |= {f"{name}_unseen": unseen, f"{name}_seen": seen}
                values[f"{name}_ratio"] = ratio(unseen, seen)
        return values


def _average_precision(negatives: Floats, positives: Floats) -> float:
    hits, alarms = positives[::-1].cumsum(), (positives + negatives)[::-1].cumsum()
    return ratio(np.nansum(positives[::-1] * ratios(hits, alarms)), hits[-1])


def _fpr95(negatives: Floats, positives: Floats) -> float:
    """The share of negatives that is flagged by the highest threshold that finds 95%."""
    hits, false_alarms = positives[::-1].cumsum(), negatives[::-1].cumsum()
    return ratio(false_alarms[hits.searchsorted(_RECALL * hits[-1])], false_alarms[-1])
