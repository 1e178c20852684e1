"""The component metrics of SegmentMeIfYouCan (Chan et al. 2021): is each object found, as one?

A score is cut at the threshold with the best pixel F1 over the whole split, and the flagged pixels
form 8-connected predicted components. With k a true component, and P the union of the predicted
components that touch it:

- The sIoU of k is its intersection with P over their union, where the union leaves out P's pixels
  on other true components. `ood_siou` is the mean.
- The PPV of a predicted component is its share on true anomalies. `ood_ppv` is the mean.
- At τ = 0.25, 0.30 … 0.75, TP counts sIoU ≥ τ, FN the other true components, and FP counts
  PPV < τ. `ood_f1` is the mean over τ of 2·TP / (2·TP + FN + FP).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.threads import map_in_threads
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratio, ratios

Scores = NDArray[np.floating[Any]]
"""(H, W). Higher is more anomalous."""
Labels = NDArray[np.uint8]
"""(H, W): NORMAL, ANOMALY, or anything else for a pixel that is ignored."""
Gather = Callable[[list[Any]], list[Any]]
"""Joins a list from this rank to those of the other ranks."""
T = TypeVar("T")

NORMAL = 0
ANOMALY = 1
_TAU_PERCENT = np.arange(25, 76, 5)
"""Whole numbers, so that a share of exactly 0.3 is not lost to rounding."""
_COARSE_THRESHOLDS = 1024


class _Sweep(NamedTuple):
    """The pixels of all images that score at or above each of some rising thresholds."""

    true_positives: Floats
    false_positives: Floats


def best_threshold(images: Iterable[tuple[Scores, Labels]], gather: Gather = list) -> float:
    """Return the least score that is flagged when the pooled pixel F1 is greatest. It is exact.

    Only an anomaly's score can be that threshold. A few of those are tried first, and then all that
    lie where a better F1 is still possible.

    Args:
        images: This rank's images, which are read several times.
        gather: Joins a list from this rank to those of the others. Every rank must call this.
    """
    own_scores = [_thinned(np.sort(scores[labels == ANOMALY])) for scores, labels in images]
    thresholds = np.unique(_thinned(np.sort(np.concatenate(gather(own_scores)))))
    if len(thresholds) == 0:
        return np.inf
    coarse = _sweep(images, gather, thresholds)
    anomaly_pixels = coarse.true_positives[0]

    def f1(true_positives: Floats, false_positives: Floats) -> Floats:
        return 2 * true_positives / (true_positives + false_positives + anomaly_pixels)

    # Between two thresholds, F1 is at most that of the lower threshold's true positives and the
    # upper threshold's false positives.
    upper_bounds = f1(coarse.true_positives, np.append(coarse.false_positives[1:], 0))
    best_so_far = f1(coarse.true_positives, coarse.false_positives).max()
    promising = np.flatnonzero(upper_bounds >= best_so_far)
    # These are arrays of one value. NumPy 1 would round a scalar to the type of each map.
    low = thresholds[[promising[0]]]
    high = np.append(thresholds, np.inf)[[promising[-1] + 1]]

    own_scores = [
        np.unique(_between(scores[labels == ANOMALY], low, high)) for scores, labels in images
    ]
    thresholds = np.unique(np.concatenate(gather(own_scores)))
    fine = _sweep(images, gather, thresholds)
    return float(thresholds[f1(fine.true_positives, fine.false_positives).argmax()])


def _thinned(scores: Scores) -> Scores:
    """Return about a thousand of some sorted scores, evenly spaced and with the least of them."""
    step = max(len(scores) // _COARSE_THRESHOLDS, 1)
    return scores[::step].copy()


def _between(scores: Scores, low: Scores, high: Scores) -> Scores:
    return scores[(low <= scores) & (scores <= high)]


def _sweep(images: Iterable[tuple[Scores, Labels]], gather: Gather, thresholds: Scores) -> _Sweep:
    """Count the pixels of each label that reach each of some rising thresholds."""
    # For each label and threshold, the pixels that reach this threshold and not the next.
    own_counts = np.zeros((2, len(thresholds)), np.int64)
    for by_label in map_images(
        partial(_in_range, low=thresholds[:1], high=thresholds[-1:]), images
    ):
        for label, (scores, count_above) in by_label.items():
            _count_into(own_counts[label], scores, thresholds)
            own_counts[label, -1] += count_above
    counts = np.sum(gather([own_counts]), 0)
    flagged = counts[:, ::-1].cumsum(1, dtype=np.float64)[:, ::-1]
    return _Sweep(true_positives=flagged[ANOMALY], false_positives=flagged[NORMAL])


def _in_range(
    scores: Scores, labels: Labels, low: Scores, high: Scores
) -> dict[int, tuple[Scores, int]]:
    """Return for each label its sorted scores in [low, high), and how many are higher."""
    reaches_high = scores >= high
    is_between = (scores >= low) & ~reaches_high
    by_label = {}
    for label in (NORMAL, ANOMALY):
        has_label = labels == label
        count_above = int(np.count_nonzero(has_label & reaches_high))
        by_label[label] = np.sort(scores[has_label & is_between]), count_above
    return by_label


def map_images(
    function: Callable[[Scores, Labels], T], images: Iterable[tuple[Scores, Labels]]
) -> Iterator[T]:
    """Yield a function of each image's scores and labels. Large images are done side by side."""
    remaining = iter(images)
    first = next(remaining, None)
    if first is not None:
        every_image = chain([first], remaining)
        yield from map_in_threads(lambda image: function(*image), every_image, first[0].size)


def _count_into(counts: NDArray[np.int64], scores: Scores, thresholds: Scores) -> None:
    """Count each of some sorted scores at the greatest threshold that it reaches.

    The shorter array is looked up in the longer. Otherwise many small images would each pay for the
    thresholds of all.
    """
    if len(scores) < len(thresholds):
        np.add.at(counts, thresholds.searchsorted(scores, side="right") - 1, 1)
    else:
        counts += np.diff(scores.searchsorted(thresholds), append=len(scores))


def component_sums(
    flagged: NDArray[np.bool_], labels: Labels, least_sizes: Sequence[int]
) -> Floats:
    """Return one image's sums, from which `component_metrics` follow.

    There is a row for the sIoU of the true components, and one for the PPV of the predicted ones.
    Each holds the number of components, the sum of their values, and how many reach each τ.

    Args:
        flagged: (H, W), the pixels whose score reaches the threshold.
        least_sizes: The pixels under which a predicted component is dropped, and those under which
            a true one is ignored.
    """
    least_predicted, least_true = least_sizes
    is_anomaly = labels == ANOMALY
    predicted, predicted_sizes = _components(
        flagged & (is_anomaly | (labels == NORMAL)), least_predicted
    )
    true, true_sizes = _components(is_anomaly, least_true)
    predicted_count = len(predicted_sizes)
    true_count = len(true_sizes)

    # From here on, only the pixels of anomalies are looked at.
    predicted = predicted[is_anomaly]
    true = true[is_anomaly]
    overlap = (predicted_sizes[predicted] > 0) & (true_sizes[true] > 0)

    # For each predicted component, its pixels on true components and on normal ground.
    on_true = np.bincount(predicted[overlap], minlength=predicted_count)
    on_anomalies = np.bincount(predicted, minlength=predicted_count)
    on_normal = np.where(predicted_sizes > 0, predicted_sizes - on_anomalies, 0)

    # A true component's union adds the normal pixels of each predicted component that touches it.
    pairs = np.unique(true[overlap].astype(np.int64) * predicted_count + predicted[overlap])
    true_of_pair, predicted_of_pair = np.divmod(pairs, predicted_count)
    spilled = np.bincount(true_of_pair, weights=on_normal[predicted_of_pair], minlength=true_count)
    intersections = np.bincount(true[overlap], minlength=true_count)
    unions = true_sizes + spilled

    siou_sums = _sums_of_shares(intersections, unions)
    ppv_sums = _sums_of_shares(on_true, on_true + on_normal)
    return np.stack([siou_sums, ppv_sums])


def component_metrics(sums: Floats) -> dict[str, float]:
    """Return `siou`, `ppv` and `f1`, from the total of the images' `component_sums`."""
    of_true, of_predicted = sums
    true_count, siou_sum = of_true[:2]
    predicted_count, ppv_sum = of_predicted[:2]
    true_positives = of_true[2:]
    false_positives = predicted_count - of_predicted[2:]
    f1_by_tau = ratios(2 * true_positives, true_positives + true_count + false_positives)
    return {
        "siou": ratio(siou_sum, true_count),
        "ppv": ratio(ppv_sum, predicted_count),
        "f1": float(f1_by_tau.mean()),
    }


def count_small_anomalies(labels: Labels, least_sizes: Sequence[int]) -> int:
    """Return how many true components `component_sums` ignores for being too small."""
    _, least_true = least_sizes
    _, sizes = _components(labels == ANOMALY, least_size=1)
    return int((sizes[1:] < least_true).sum())


def _components(mask: NDArray[np.bool_], least_size: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return each pixel's 8-connected component, and each component's size.

    The background is component 0. It has the size 0, and so has a component that is too small.
    """
    _, components, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    sizes = statistics[:, cv2.CC_STAT_AREA].astype(np.int64)
    sizes[0] = 0
    sizes[sizes < least_size] = 0
    return components, sizes


def _sums_of_shares(parts: NDArray[Any], wholes: NDArray[Any]) -> Floats:
    """Return the number of components, the sum of their part/whole, and how many reach each τ.

    Entry 0 is the background, and an entry whose whole is 0 is no component.
    """
    components = np.flatnonzero(wholes[1:]) + 1
    parts = parts[components]
    wholes = wholes[components]
    reaching_tau = (100 * parts[:, None] >= _TAU_PERCENT * wholes[:, None]).sum(0)
    return np.array([len(components), (parts / wholes).sum(), *reaching_tau])
