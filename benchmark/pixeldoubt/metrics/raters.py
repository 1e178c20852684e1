"""Sampled masks and the aleatoric map, against what several people drew on one image."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.pieces import piece_size
from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import VOID, has_label
from pixeldoubt.inference import SegmentationPrediction
from pixeldoubt.metrics.pixels import ImageMeasure, Reduced, Truth, names_under
from pixeldoubt.metrics.ranking import auroc
from pixeldoubt.metrics.reductions import Addends, later, total_of
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.sketches import Floats, Order, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio

_MAPS = {"aleatoric": "", "logit_sigma": "_logit_sigma"}
"""Those that claim to measure ambiguity, with their suffixes in the names of metrics."""
_PARTS = 1024, 1024
_EXACT_COUNT = 2**24
"""The greatest in float32."""


class Raters(ImageMeasure):
    """On the pixels of the region that all of an image's raters have labelled."""

    def __init__(self, metrics: SegmentationMetrics) -> None:
        self._metrics = metrics

    def statistics(self, prediction: SegmentationPrediction, truth: Truth) -> Reduced:
        if not truth.raters or "prediction" in prediction.missing or prediction.masks is None:
            return {}
        raters = torch.stack(list(truth.raters)).to(torch.uint8).flatten(1)
        common = has_label(raters).all(0) & (
            True if truth.region is None else truth.region.flatten()
        )
        masks = torch.cat([prediction.masks.flatten(1), raters]).masked_fill_(~common, VOID)
        overlaps = _overlaps(masks, self._metrics.foreground)
        count, is_judged = len(prediction.masks), common.any().long()
        found: Reduced = {
            "ged": later(partial(self._energy, count, 1), overlaps),
            "ged_dice": later(partial(self._energy, count, 2), overlaps),
            "ged_images": is_judged,
        }
        if len(raters) < 2:
            return found

        one, other = count + np.array(np.triu_indices(len(raters), 1))
        found["rater_overlaps"] = later(lambda x: x[:, one, other].sum(1), overlaps)
        found["rater_sizes"] = later(lambda x: _sizes(x)[:, one, other].sum(1), overlaps)
        variance = disagreement(raters)
        for name, plane in (prediction.uncertainty_maps | prediction.diagnostics).items():
            if name in _MAPS:
                found |= _following(plane.detach().flatten(), variance, common, _MAPS[name])
        return found

    def _energy(self, samples: int, weight: int, overlaps: NDArray[Any]) -> Any:
        """The generalised energy distance of Kohl et al. (2018), squared.

        Args:
            samples: How many of the masks are. The raters' follow them.
            weight: Of the overlap. With 1, d = 1 − IoU; with 2, d = 1 − Dice.
        """
        apart = _sizes(overlaps) - 2 * overlaps
        distances = (apart / (apart + weight * overlaps).clip(1))[self._metrics.foreground].mean(0)
        ours, theirs = slice(samples), slice(samples, None)
        within = distances[ours, ours].mean() + distances[theirs, theirs].mean()
        return 2 * distances[ours, theirs].mean() - within

    def values(self, total: Statistics) -> dict[str, float]:
        names = "ged", "ged_dice"
        values = {name: ratio(total.get(name), total.get("ged_images")) for name in names}
        values |= dict.fromkeys(["rater_dice", "rater_ncc", "rater_auroc"], np.nan)
        if "rater_sizes" in total:
            dice = self._metrics.mean_dice(total["rater_overlaps"], total["rater_sizes"])
            values["rater_dice"] = float(dice)
        for suffix, (agreed, disputed) in names_under("raters/ranked", total).items():
            values[f"rater_ncc{suffix}"] = ratio(*total[f"rater_ncc{suffix}"])
            values[f"rater_auroc{suffix}"] = auroc(agreed, disputed)
        return values


def disagreement(raters: Tensor) -> Tensor:
    """The variance of the one-hot labels of (R, ...), summed over the classes.

    That is the chance that two of the raters, drawn with replacement, differ.
    """
    return torch.stack([(raters != labels).sum(0) for labels in raters]).sum(0) / len(raters) ** 2


def _overlaps(masks: Tensor, counted: NDArray[np.bool_]) -> Tensor:
    """(classes, M, M): the pixels of a counted class that two of the (M, N) masks share."""
    overlaps = masks.new_zeros(len(counted), len(masks), len(masks), dtype=torch.int64)
    for piece in masks.split(min(piece_size(masks) // len(masks), _EXACT_COUNT), dim=1):
        for label in np.flatnonzero(counted).tolist():
            inside = (piece == label).float()
            overlaps[label] += (inside @ inside.T).long()
    return overlaps


def _sizes(overlaps: NDArray[Any]) -> NDArray[Any]:
    """Of each two masks together."""
    sizes = overlaps.diagonal(axis1=1, axis2=2)
    return sizes[:, :, None] + sizes[:, None]


def _following(values: Tensor, variance: Tensor, counted: Tensor, suffix: str) -> Reduced:
    """How well a map follows the raters' variance. A constant has no correlation."""
    order, is_disputed = Order(values, counted), variance > 0
    weights = [Addends.of(x, counted) for x in (~is_disputed, is_disputed)]
    one, other = (_centred(x, counted) for x in (values, variance))
    moments = [total_of(x) for x in (one * other, one * one, other * other)]

    def pearson(product: Any, *squares: Any) -> Floats:
        spread = math.sqrt(math.prod(squares))
        return np.array([product / spread, 1] if spread else [0, 0], np.float64)

    return {
        f"rater_ncc{suffix}": later(pearson, *moments),
        f"raters/ranked{suffix}": Ranked.of(order, weights, _PARTS),
    }


def _centred(values: Tensor, counted: Tensor) -> Tensor:
    """A constant becomes exactly 0."""
    values = (to_widest_float(values) - values.where(counted, math.inf).amin()).where(counted, 0)
    return (values - values.sum() / counted.count_nonzero()).where(counted, 0)
