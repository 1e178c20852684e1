"""Does uncertainty put first the pixels that are wrong, and those that are out of distribution?

All pixels of a split are ranked together. Histograms run from the most certain bin to the least.
Within a bin, and so within a tie, every pixel counts with the bin's mean error.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.integrate import trapezoid
from scipy.special import digamma

from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.metrics.pixels import Measure, Pixels, below, suffix_of
from pixeldoubt.metrics.sketches import Floats, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

_KEPT = np.arange(100, 0, -1) / 100
PARTS = 512, 256, 256
MEAN_MAPS = "aleatoric", "epistemic", "logit_variance", "logit_sigma"
"""Those whose means are compared between the two groups of pixels."""
_OOD_PARTS = 1024, 1024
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
        doubt: What the last two rank by, among `Pixels.values`.
    """

    def __init__(self, power: float, doubt: str) -> None:
        self.power, self.doubt = power, doubt

    def statistics(self, pixels: Pixels) -> Statistics:
        found, values = {}, pixels.values
        keys = {name: name for name in (*pixels.rankings, self.doubt) if name in values}
        for ranking, key in (keys | {"oracle": "loss"}).items():
            order = pixels.order(key)
            weights = np.ones_like(order, bool), values["loss"][order], values["wrong"][order]
            found[f"ranked/{ranking}"] = Ranked.of(values[key][order], weights, PARTS)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        errors = {curve.ranking: curve.error for curve in self.curves(total)}
        best = errors.pop("oracle")
        values = {f"ause{suffix_of(name)}": ause(error, best) for name, error in errors.items()}
        for ranking, (count, _, wrong) in below("ranked/", total).items():
            if ranking == self.doubt or ranking.startswith(SCORE):
                suffix = "" if ranking == self.doubt else suffix_of(ranking)
                values[f"error_auroc{suffix}"] = auroc(_exact_rest(count, wrong), wrong)
                values[f"aurc{suffix}"] = _aurc(count, wrong)
        return values

    def curves(self, total: Statistics) -> list[Retention]:
        curves = []
        for ranking, histogram in below("ranked/", total).items():
            if ranking == "relative_sigma":  # it ranks by a ratio, and these errors are in metres
                continue
            loss, wrong = means_of_kept(histogram)
            curves.append(Retention(ranking, _KEPT, loss**self.power, 1 - wrong))
        return curves


def means_of_kept(histogram: Floats) -> list[Floats]:
    """From a row of counts and rows of sums: each sum's mean as ever fewer pixels are kept."""
    count, *sums = np.insert(histogram.cumsum(1), 0, 0, axis=1)
    kept = _KEPT * count[-1]
    return [ratios(np.interp(kept, count, running), kept) for running in sums]


def ause(error: Floats, best: Floats) -> float:
    return ratio(trapezoid(error - best, dx=0.01).clip(0), best[0])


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
    harmonic = digamma(before + count + 1) - digamma(before + 1)
    return ratio((wrong + offset * harmonic).sum(), count.sum())


class OutOfDistribution(Measure):
    """The unseen pixels are the positives, and other valid ones the negatives. It may have none."""

    def statistics(self, pixels: Pixels) -> Statistics:
        truth = pixels.truth
        if truth.unseen is None:
            return {}
        unseen = truth.unseen if truth.region is None else truth.unseen & truth.region.cpu().numpy()
        counted = unseen | pixels.valid
        groups = ~unseen[counted], unseen[counted]
        found: dict[str, Any] = {"ood_pixels": np.array([x.sum() for x in groups])}
        for name, plane in pixels.maps.items():
            keys = plane[counted]
            found[f"ood_sums/{name}"] = np.array([keys[group].sum() for group in groups])
            if name in pixels.rankings:
                order = keys.argsort()
                weights = [group[order] for group in groups]
                found[f"ood/{name}"] = Ranked.of(keys[order], weights, _OOD_PARTS)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        if "ood_pixels" not in total:
            return {}
        values = {}
        for metric, function in ("auroc", auroc), ("ap", _average_precision), ("fpr95", _fpr95):
            for ranking, (negatives, positives) in below("ood/", total).items():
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
