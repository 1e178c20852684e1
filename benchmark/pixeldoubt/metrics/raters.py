"""Sampled masks and the aleatoric map, against what several people drew on one image."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.targets import has_label
from pixeldoubt.inference import SegmentationPrediction
from pixeldoubt.metrics.pixels import ImageMeasure, Truth, below
from pixeldoubt.metrics.ranking import auroc
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.sketches import Floats, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio

_MAPS = {"aleatoric": "", "logit_sigma": "_logit_sigma"}
"""Those that claim to measure ambiguity, with their suffixes in the names of metrics."""
_PARTS = 1024, 1024
_AT_ONCE = 2**22
"""Labels in a piece of the masks. Its counts are exact in float32."""


class Raters(ImageMeasure):
    """On the pixels of the region that all of an image's raters have labelled."""

    def __init__(self, metrics: SegmentationMetrics) -> None:
        self._metrics = metrics

    def statistics(self, prediction: SegmentationPrediction, truth: Truth) -> Statistics:
        if not truth.raters or "prediction" in prediction.missing:
            return {}
        raters = torch.stack(list(truth.raters)).to(torch.uint8)
        common = has_label(raters).all(0) & (True if truth.region is None else truth.region)
        if not common.any() or prediction.masks is None:
            return {}
        count, raters = len(prediction.masks), raters[:, common]
        masks = torch.cat([prediction.masks[:, common], raters])
        overlaps = _overlaps(masks, self._metrics.foreground)
        sizes = overlaps.diagonal(axis1=1, axis2=2)
        sizes = sizes[:, :, None] + sizes[:, None]
        found: dict[str, Any] = {
            "ged": _energy(overlaps, sizes - overlaps, self._metrics.foreground, count),
            "ged_dice": _energy(2 * overlaps, sizes, self._metrics.foreground, count),
            "ged_images": np.int64(1),
        }
        if len(raters) < 2:
            return found

        one, other = count + np.array(np.triu_indices(len(raters), 1))
        found["rater_overlaps"] = overlaps[:, one, other].sum(1)
        found["rater_sizes"] = sizes[:, one, other].sum(1)
        variance, planes = disagreement(raters).cpu().numpy(), prediction.doubts
        for name, plane in (planes | prediction.diagnostics).items():
            if name in _MAPS:
                found |= _following(plane[common].double().cpu().numpy(), variance, _MAPS[name])
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        names = "ged", "ged_dice"
        values = {name: ratio(total.get(name), total.get("ged_images")) for name in names}
        values |= dict.fromkeys(["rater_dice", "rater_ncc", "rater_auroc"], np.nan)
        if "rater_sizes" in total:
            dice = self._metrics.mean_dice(total["rater_overlaps"], total["rater_sizes"])
            values["rater_dice"] = float(dice)
        for suffix, (agreed, disputed) in below("raters/ranked", total).items():
            values[f"rater_ncc{suffix}"] = ratio(*total[f"rater_ncc{suffix}"])
            values[f"rater_auroc{suffix}"] = auroc(agreed, disputed)
        return values


def disagreement(raters: Tensor) -> Tensor:
    """The variance of the one-hot labels of (R, ...), summed over the classes.

    That is the chance that two of the raters, drawn with replacement, differ.
    """
    return torch.stack([(raters != labels).sum(0) for labels in raters]).sum(0) / len(raters) ** 2


def _overlaps(masks: Tensor, counted: NDArray[np.bool_]) -> Floats:
    """(classes, M, M): the pixels of a class that two of the (M, N) masks share."""
    is_shared = (masks == masks[0]).all(0)
    shared = torch.bincount(masks[0, is_shared], minlength=len(counted)).double()
    overlaps = shared[:, None, None].repeat(1, len(masks), len(masks))
    for piece in masks[:, ~is_shared].split(_AT_ONCE // len(masks), dim=1):
        for label in np.flatnonzero(counted).tolist():
            inside = (piece == label).float()
            overlaps[label] += inside @ inside.T
    return overlaps.cpu().numpy()


def _energy(shared: Floats, whole: Floats, counted: NDArray[np.bool_], samples: int) -> Any:
    """The generalised energy distance of Kohl et al. (2018), squared, with d = 1 − shared/whole.

    The first masks are the samples, and the others the raters'.
    """
    distances = ((whole - shared) / whole.clip(1))[counted].mean(0)
    ours, theirs = slice(samples), slice(samples, None)
    within = distances[ours, ours].mean() + distances[theirs, theirs].mean()
    return 2 * distances[ours, theirs].mean() - within


def _following(values: Floats, variance: NDArray[Any], suffix: str) -> dict[str, Any]:
    """How well a map follows the raters' variance. A constant has no correlation."""
    order, varies = values.argsort(), np.ptp(values) > 0 and np.ptp(variance) > 0
    disputed = variance[order] > 0
    correlation = np.corrcoef(values, variance)[0, 1] if varies else 0
    return {
        f"rater_ncc{suffix}": np.array([correlation, varies], np.float64),
        f"raters/ranked{suffix}": Ranked.of(values[order], [~disputed, disputed], _PARTS),
    }
