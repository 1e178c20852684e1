"""How well an uncertainty tells out-of-distribution pixels from the others."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from typing_extensions import override

from pixeldoubt.metrics.order import Orders
from pixeldoubt.metrics.pixels import Measure, Pixels, flat, names_under, suffix_of
from pixeldoubt.metrics.reductions import count_of, total_of
from pixeldoubt.metrics.sketches import Floats, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

COMPARED_MAPS = "aleatoric", "epistemic", "logit_variance", "logit_sigma"
"""The maps whose means in and out of distribution are compared."""
_RESOLUTIONS = 1024, 1024
"""Of a sketch's two weights: the negatives and the positives."""
_METRICS_OF_A_SKETCH = "auroc", "ap", "fpr95", "siou", "ppv", "f1"
"""The last three are of components, and are computed for each map that has a sketch."""
_RECALL = 0.95 - 1e-12  # so that rounding cannot pass over a threshold that reaches it exactly


class _Detection(NamedTuple):
    """How well one ranking finds the positives."""

    auroc: float
    ap: float
    fpr95: float


_UNDEFINED = _Detection(math.nan, math.nan, math.nan)


class OutOfDistribution(Measure):
    """Each (H, W) map of uncertainty as a detector of out-of-distribution pixels.

    The positives are the pixels of `Truth.unseen`, and the negatives are the other valid pixels.
    An image may lack either. All pixels of all images are ranked together.

    - `ood_auroc`: the chance that a positive is more uncertain than a negative.
    - `ood_ap`: the average precision, Σ (Rₙ − Rₙ₋₁)·Pₙ as in scikit-learn, without trapezoids.
    - `ood_fpr95`: the false positive rate at the first threshold whose recall is at least 0.95.
    - `<map>_unseen` and `<map>_seen`: a map's mean over the positives, and over the negatives.
      `<map>_ratio` is the first over the second.
    """

    needs_prediction = False

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        positives = flat(pixels.truth.unseen)
        is_wanted = pixels.wants("*ood_*", "*seen", "*_ratio", "*_mean", "epistemic_share")
        if positives is None or not is_wanted:
            return {}
        if pixels.truth.region is not None:
            positives = positives & pixels.truth.region.flatten()
        masks = [pixels.valid & ~positives, positives]
        counted = pixels.valid | positives

        sums = {"ood_pixels": np.array([count_of(mask) for mask in masks])}
        for name in COMPARED_MAPS:
            if name in pixels.maps:
                totals = [total_of(pixels[name], mask) for mask in masks]
                sums[f"ood_sums/{name}"] = np.array(totals)

        rankings = [ranking for ranking in pixels.rankings if _is_wanted(ranking, pixels)]
        orders = Orders(counted)
        sketch = partial(Ranked.of, weights=masks, resolutions=_RESOLUTIONS)
        sketches = orders.map(sketch, orders.by_each([pixels[ranking] for ranking in rankings]))
        return sums | {f"ood/{name}": one for name, one in zip(rankings, sketches, strict=True)}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        if "ood_pixels" not in total:
            return {}
        return _detection_metrics(total) | _compared_means(total)


def _is_wanted(ranking: str, pixels: Pixels) -> bool:
    """Return whether any wanted metric needs a sketch of this map."""
    return pixels.wants(*(f"ood_{metric}{suffix_of(ranking)}" for metric in _METRICS_OF_A_SKETCH))


def _detection_metrics(total: Statistics) -> dict[str, float]:
    """Return each ranking's AUROC, AP and FPR95. They need both positives and negatives."""
    has_both = total["ood_pixels"].all()
    detections = {
        ranking: _detection(histogram) if has_both else _UNDEFINED
        for ranking, histogram in names_under("ood/", total).items()
    }
    values = {}
    for metric in _Detection._fields:
        for ranking, detection in detections.items():
            values[f"ood_{metric}{suffix_of(ranking)}"] = getattr(detection, metric)
    return values


def _detection(histogram: Floats) -> _Detection:
    """Return one ranking's metrics, from its (2, bins) counts of negatives and of positives."""
    # Each bin is a threshold, and they are taken from the highest down.
    negatives, positives = np.ascontiguousarray(histogram[:, ::-1])
    false_positives = negatives.cumsum()
    true_positives = positives.cumsum()
    negative_count = false_positives[-1]
    positive_count = true_positives[-1]

    # A negative is outranked by the positives of the earlier bins, and by half of its own bin's.
    pairs_in_order = negatives @ true_positives - negatives @ positives / 2
    flagged = np.maximum(true_positives + false_positives, np.finfo(np.float64).tiny)
    threshold_bin = true_positives.searchsorted(_RECALL * positive_count)
    return _Detection(
        auroc=min(ratio(pairs_in_order, negative_count * positive_count), 1.0),
        ap=min(ratio(positives @ (true_positives / flagged), positive_count), 1.0),
        fpr95=ratio(false_positives[threshold_bin], negative_count),
    )


def _compared_means(total: Statistics) -> dict[str, float]:
    """Return each map's mean out of distribution, its mean in distribution, and their ratio."""
    values = {}
    for name in COMPARED_MAPS:
        if f"ood_sums/{name}" in total:
            means = ratios(total[f"ood_sums/{name}"], total["ood_pixels"])
            negative_mean, positive_mean = means.tolist()
            values[f"{name}_unseen"] = positive_mean
            values[f"{name}_seen"] = negative_mean
            values[f"{name}_ratio"] = ratio(positive_mean, negative_mean)
    return values
