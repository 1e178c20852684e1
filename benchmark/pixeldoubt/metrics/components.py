"""The component metrics of SegmentMeIfYouCan (Chan et al. 2021): is each object found, as one?

They cut a score at the threshold with the best F1 over the whole split, so the maps are gone
through again once all are known.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pixeldoubt.metrics.sums import ratio, ratios

Map = NDArray[np.float64]
Labels = NDArray[np.uint8]
"""NORMAL, ANOMALY, or anything else for a pixel that is ignored."""
Gather = Callable[[list[Any]], list[Any]]

NORMAL, ANOMALY = 0, 1
_PERCENT = np.arange(25, 76, 5)
"""Whole numbers, so that a share of exactly 0.3 is not lost to rounding."""
_EDGES = 256
_NEIGHBOURS = np.ones((3, 3))


def best_threshold(images: Iterable[tuple[Map, Labels]], gather: Gather = list) -> float:
    """The least score that is flagged when the pooled pixel F1 is greatest. It is exact.

    Only an anomaly's score can be that. A few of those are tried first, and then all that lie
    where a better F1 is still possible.

    Args:
        images: This rank's, which are gone through several times.
        gather: Joins a list with one entry for each of them to those of the other ranks.
    """

    def tried(pick: Callable[[Map], Map]) -> tuple[Map, Map, Map]:
        picked = gather([pick(np.unique(score[labels == ANOMALY])) for score, labels in images])
        thresholds = np.unique(np.concatenate(picked))
        counts = np.zeros((2, len(thresholds)))
        for score, labels in images:
            for kind in NORMAL, ANOMALY:
                ordered = np.sort(score[labels == kind])
                counts[kind] += len(ordered) - ordered.searchsorted(thresholds)
        false_alarms, hits = np.sum(gather([counts]), 0)
        return thresholds, hits, false_alarms

    thresholds, hits, false_alarms = tried(lambda x: x[:: max(len(x) // _EDGES, 1)])
    if not len(thresholds):
        return np.inf
    anomalies = hits[0]

    def f1(hits: Map, false_alarms: Map) -> Map:
        return 2 * hits / (hits + false_alarms + anomalies)

    at_most = f1(hits, np.append(false_alarms[1:], 0))  # from each threshold up to the next
    (open_,) = (at_most >= f1(hits, false_alarms).max()).nonzero()
    low, high = thresholds[open_[0]], np.append(thresholds, np.inf)[open_[-1] + 1]
    thresholds, hits, false_alarms = tried(lambda x: x[(low <= x) & (x <= high)])
    return float(thresholds[f1(hits, false_alarms).argmax()])


def component_sums(flagged: NDArray[np.bool_], labels: Labels, least: Sequence[int]) -> Map:
    """(2, 2 + thresholds). For the true components by sIoU, and then the predicted ones by PPV:
    their count, the sum of that measure, and how many reach each threshold.

    Args:
        least: The pixels under which a predicted component is dropped, and a true one ignored.
    """
    is_normal = labels == NORMAL
    predicted = _components(flagged & (is_normal | (labels == ANOMALY)), least[0])
    true = _components(labels == ANOMALY, least[1])
    both = (predicted > 0) & (true > 0)
    of_true, of_predicted = true[both], predicted[both]
    trues, predictions = true.max() + 1, predicted.max() + 1

    outside = np.bincount(predicted[is_normal], minlength=predictions)
    pairs = np.unique(of_true.astype(np.int64) * predictions + of_predicted)
    spilled = np.bincount(pairs // predictions, outside[pairs % predictions], trues)
    inside = np.bincount(of_predicted, minlength=predictions)
    return np.stack(
        [
            _shares(np.bincount(of_true, minlength=trues), np.bincount(true.ravel()) + spilled),
            _shares(inside, inside + outside),
        ]
    )


def too_small(labels: Labels, least: Sequence[int]) -> int:
    """How many true components are ignored."""
    return int((np.bincount(_components(labels == ANOMALY, 1).ravel())[1:] < least[1]).sum())


def component_metrics(sums: Map) -> dict[str, float]:
    (trues, siou, *found), (predictions, ppv, *right) = sums
    hits, false_alarms = np.array(found), predictions - np.array(right)
    f1 = ratios(2 * hits, hits + trues + false_alarms)
    return {"siou": ratio(siou, trues), "ppv": ratio(ppv, predictions), "f1": float(f1.mean())}


def _components(mask: NDArray[np.bool_], least: int) -> NDArray[np.int32]:
    """Numbered from 1, with gaps where small ones were."""
    numbers, _ = ndimage.label(mask, _NEIGHBOURS)
    return numbers * (np.bincount(numbers.ravel()) >= least)[numbers]


def _shares(parts: NDArray[Any], wholes: NDArray[Any]) -> Map:
    """Entry 0 is the background, and one with no pixel is no component."""
    kept = np.flatnonzero(wholes[1:]) + 1
    parts, wholes = parts[kept], wholes[kept]
    reached = (100 * parts[:, None] >= _PERCENT * wholes[:, None]).sum(0)
    return np.array([len(kept), (parts / wholes).sum(), *reached])
