"""Out-of-distribution detection. The pixels of what training never showed are the positives."""

import math
from typing import Any

import numpy as np

from pixeldoubt.metrics.pixels import Measure, Pixels, below, suffix_of
from pixeldoubt.metrics.ranking import auroc
from pixeldoubt.metrics.sketches import Floats, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

MEAN_MAPS = "aleatoric", "epistemic", "logit_variance", "logit_sigma"
"""Those whose means are compared between the two groups of pixels."""
_PARTS = 1024, 1024
_RECALL = 0.95 - 1e-12  # so that rounding cannot pass over a threshold that reaches it exactly


class OutOfDistribution(Measure):
    """The negatives are the other valid pixels. With no pixels marked, it has no metrics."""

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
                found[f"ood/{name}"] = Ranked.of(keys[order], weights, _PARTS)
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
