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

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratio, ratios

Scores = NDArray[np.float64]
"""(H, W). Higher is more anomalous."""
Labels = NDArray[np.uint8]
"""(H, W): NORMAL, ANOMALY, or anything else for a pixel that is ignored."""
Gather = Callable[[list[Any]], list[Any]]
"""Joins a list from this rank to those of the other ranks."""

NORMAL = 0
ANOMALY = 1
_TAU_PERCENT = np.arange(25, 76, 5)
"""Whole numbers, so that a share of exactly 0.3 is not lost to rounding."""
_COARSE_THRESHOLDS_PER_IMAGE = 256
_EIGHT_NEIGHBOURS = np.ones((3, 3))


class _Sweep(NamedTuple):
    """The pixels of all images that score at or above each of some rising thresholds."""

    thresholds: Floats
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
    coarse = _sweep(images, gather, pick=_thinned)
    if len(coarse.thresholds) == 0:
        return np.inf
    anomaly_pixels = coarse.true_positives[0]

    def f1(true_positives: Floats, false_positives: Floats) -> Floats:
        return 2 * true_positives / (true_positives + false_positives + anomaly_pixels)

    # Between two thresholds, F1 is at most that of the lower's hits with the upper's false alarms.
    upper_bounds = f1(coarse.true_positives, np.append(coarse.false_positives[1:], 0))
    best_so_far = f1(coarse.true_positives, coarse.false_positives).max()
    promising = np.flatnonzero(upper_bounds >= best_so_far)
    low = coarse.thresholds[promising[0]]
    high = np.append(coarse.thresholds, np.inf)[promising[-1] + 1]

    fine = _sweep(images, gather, pick=lambda scores: scores[(low <= scores) & (scores <= high)])
    return float(fine.thresholds[f1(fine.true_positives, fine.false_positives).argmax()])


def _thinned(scores: Floats) -> Floats:
    """Return a few hundred of some sorted scores, evenly spaced and with the least among them."""
    step = max(len(scores) // _COARSE_THRESHOLDS_PER_IMAGE, 1)
    return scores[::step]


def _sweep(
    images: Iterable[tuple[Scores, Labels]], gather: Gather, pick: Callable[[Floats], Floats]
) -> _Sweep:
    """Count the flagged pixels at thresholds that `pick` takes from each image's anomaly scores."""
    own_thresholds = [pick(np.unique(scores[labels == ANOMALY])) for scores, labels in images]
    thresholds = np.unique(np.concatenate(gather(own_thresholds)))

    own_flagged = np.zeros((2, len(thresholds)))
    for scores, labels in images:
        for label in (NORMAL, ANOMALY):
            ordered = np.sort(scores[labels == label])
            own_flagged[label] += len(ordered) - ordered.searchsorted(thresholds)
    flagged = np.sum(gather([own_flagged]), 0)
    return _Sweep(thresholds, true_positives=flagged[ANOMALY], false_positives=flagged[NORMAL])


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
    is_normal = labels == NORMAL
    is_anomaly = labels == ANOMALY
    predicted = _components(flagged & (is_normal | is_anomaly), least_predicted)
    true = _components(is_anomaly, least_true)
    predicted_count = predicted.max() + 1
    true_count = true.max() + 1
    overlap = (predicted > 0) & (true > 0)

    # For each predicted component, its pixels on true components and on normal ground.
    on_true = np.bincount(predicted[overlap], minlength=predicted_count)
    on_normal = np.bincount(predicted[is_normal], minlength=predicted_count)

    # A true component's union adds the normal pixels of each predicted component that touches it.
    pairs = np.unique(true[overlap].astype(np.int64) * predicted_count + predicted[overlap])
    true_of_pair, predicted_of_pair = np.divmod(pairs, predicted_count)
    spilled = np.bincount(true_of_pair, weights=on_normal[predicted_of_pair], minlength=true_count)
    intersections = np.bincount(true[overlap], minlength=true_count)
    unions = np.bincount(true.ravel()) + spilled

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
    components = _components(labels == ANOMALY, least_size=1)
    sizes = np.bincount(components.ravel())[1:]
    return int((sizes < least_true).sum())


def _components(mask: NDArray[np.bool_], least_size: int) -> NDArray[np.int32]:
    """Return each pixel's component, from 1. The background and small components are 0."""
    components, _ = ndimage.label(mask, _EIGHT_NEIGHBOURS)
    is_large = np.bincount(components.ravel()) >= least_size
    return np.where(is_large[components], components, 0)


def _sums_of_shares(parts: NDArray[Any], wholes: NDArray[Any]) -> Floats:
    """Return the number of components, the sum of their part/whole, and how many reach each τ.

    Entry 0 is the background, and an entry whose whole is 0 is no component.
    """
    components = np.flatnonzero(wholes[1:]) + 1
    parts = parts[components]
    wholes = wholes[components]
    reaching_tau = (100 * parts[:, None] >= _TAU_PERCENT * wholes[:, None]).sum(0)
    return np.array([len(components), (parts / wholes).sum(), *reaching_tau])
