"""Sampled masks and the aleatoric map, against what several people drew on one image."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.pieces import piece_size
from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import VOID, has_label
from pixeldoubt.inference import SegmentationPrediction
from pixeldoubt.metrics.order import order_by
from pixeldoubt.metrics.pixels import ImageMeasure, Truth, names_under
from pixeldoubt.metrics.ranking import auroc
from pixeldoubt.metrics.reductions import to_numpy, total_of
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.sketches import Floats, Ranked
from pixeldoubt.metrics.sums import Statistics, ratio

_AMBIGUITY_MAPS = {"aleatoric": "", "logit_sigma": "_logit_sigma"}
"""The maps that claim to measure ambiguity, with their suffixes in the names of metrics."""
_RESOLUTIONS = 1024, 1024
"""Of a sketch's two weights: the pixels on which the raters agree, and those where they differ."""
_LARGEST_EXACT_FLOAT32 = 2**24


class Raters(ImageMeasure):
    """A method's (S, H, W) sampled masks and its (H, W) aleatoric map, against R raters' labels.

    Only the pixels of the region that all of an image's raters have labelled count.

    - `ged` (Kohl et al. 2018): 2·E d(s, r) − E d(s, s') − E d(r, r') over an image's sampled masks
      s and raters r, pairs of a mask with itself included; then the mean over the images. d is
      1 − IoU, averaged over the foreground classes, and 0 where both masks lack the class.
    - `ged_dice`: `ged` with d = 1 − Dice.
    - `rater_dice`: `dice` between pairs of raters, which is the level of a person.
    - `rater_ncc` (Kahl et al. 2024): Pearson's correlation of the aleatoric map with the raters'
      variance; then the mean over the images in which neither is constant.
    - `rater_auroc`: the aleatoric map as a detector of pixels on which the raters differ, pooled.

    The last three need two raters. The last two are also given for the learnt `logit_sigma`.
    """

    def __init__(self, metrics: SegmentationMetrics) -> None:
        self._metrics = metrics

    @override
    def statistics(self, prediction: SegmentationPrediction, truth: Truth) -> Statistics:
        if not truth.raters or "prediction" in prediction.missing or prediction.masks is None:
            return {}
        raters = torch.stack(list(truth.raters)).to(torch.uint8).flatten(1)
        counted = has_label(raters).all(0)
        if truth.region is not None:
            counted = counted & truth.region.flatten()

        sample_count = len(prediction.masks)
        masks = torch.cat([prediction.masks.flatten(1), raters]).masked_fill_(~counted, VOID)
        overlaps = _pairwise_overlaps(masks, self._metrics.foreground)
        foreground_overlaps = overlaps[self._metrics.foreground]
        sums = {
            "ged": _energy_distance(foreground_overlaps, sample_count, overlap_weight=1),
            "ged_dice": _energy_distance(foreground_overlaps, sample_count, overlap_weight=2),
            "ged_images": np.int64(bool(counted.any())),
        }
        if len(raters) < 2:
            return sums

        between_raters = overlaps[:, sample_count:, sample_count:]
        first, second = np.triu_indices(len(raters), k=1)
        sums["rater_overlaps"] = between_raters[:, first, second].sum(1)
        sums["rater_sizes"] = _pairwise_sizes(between_raters)[:, first, second].sum(1)

        variance = disagreement(raters)
        for name, plane in (prediction.uncertainty_maps | prediction.diagnostics).items():
            if name in _AMBIGUITY_MAPS:
                suffix = _AMBIGUITY_MAPS[name]
                values = plane.detach().flatten()
                sums[f"raters/ranked{suffix}"] = _dispute_sketch(values, variance, counted)
                sums[f"rater_ncc{suffix}"] = _correlation_and_weight(values, variance, counted)
        return sums

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        values = {
            "ged": ratio(total.get("ged"), total.get("ged_images")),
            "ged_dice": ratio(total.get("ged_dice"), total.get("ged_images")),
            "rater_dice": math.nan,
            "rater_ncc": math.nan,
            "rater_auroc": math.nan,
        }
        if "rater_sizes" in total:
            dice = self._metrics.mean_dice(total["rater_overlaps"], total["rater_sizes"])
            values["rater_dice"] = float(dice)
        for suffix, (agreed, disputed) in names_under("raters/ranked", total).items():
            correlation_sum, image_count = total[f"rater_ncc{suffix}"]
            values[f"rater_ncc{suffix}"] = ratio(correlation_sum, image_count)
            values[f"rater_auroc{suffix}"] = auroc(agreed, disputed)
        return values


def disagreement(raters: Tensor) -> Tensor:
    """Return the variance of (R, ...) labels as one-hot vectors, summed over the classes.

    That is the chance that two of the raters, drawn with replacement, differ.
    """
    differing_pairs = torch.stack([(raters != labels).sum(0) for labels in raters]).sum(0)
    return differing_pairs / len(raters) ** 2


def _pairwise_overlaps(masks: Tensor, is_foreground: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the (classes, M, M) pixels of each foreground class that two (M, N) masks share.

    A matrix product counts them, in pieces that are small enough for float32 to be exact.
    """
    overlaps = masks.new_zeros(len(is_foreground), len(masks), len(masks), dtype=torch.int64)
    pixels_per_piece = min(piece_size(masks) // len(masks), _LARGEST_EXACT_FLOAT32)
    for piece in masks.split(pixels_per_piece, dim=1):
        for label in np.flatnonzero(is_foreground).tolist():
            inside = (piece == label).float()
            overlaps[label] += (inside @ inside.T).long()
    return to_numpy(overlaps)


def _pairwise_sizes(overlaps: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the (classes, M, M) pixels of a class in one mask plus those in another."""
    sizes = overlaps.diagonal(axis1=1, axis2=2)
    return sizes[:, :, None] + sizes[:, None]


def _energy_distance(overlaps: NDArray[np.int64], sample_count: int, overlap_weight: int) -> Any:
    """Return the squared generalised energy distance of one image.

    Args:
        overlaps: (classes, M, M), of the sampled masks followed by the raters' masks.
        sample_count: How many of the M masks are sampled.
        overlap_weight: With 1, the distance of two masks is 1 − IoU. With 2, it is 1 − Dice.
    """
    in_one_only = _pairwise_sizes(overlaps) - 2 * overlaps
    distances = (in_one_only / (in_one_only + overlap_weight * overlaps).clip(1)).mean(0)
    samples = slice(sample_count)
    raters = slice(sample_count, None)
    within = distances[samples, samples].mean() + distances[raters, raters].mean()
    return 2 * distances[samples, raters].mean() - within


def _dispute_sketch(values: Tensor, variance: Tensor, counted: Tensor) -> Ranked:
    """Return the agreed and the disputed pixels, in the order of a map's (N,) values."""
    is_disputed = variance > 0
    weights = [counted & ~is_disputed, counted & is_disputed]
    return Ranked.of(order_by(values, counted), weights, _RESOLUTIONS)


def _correlation_and_weight(values: Tensor, variance: Tensor, counted: Tensor) -> Floats:
    """Return Pearson's correlation of two (N,) maps and 1, or two zeros if either is constant."""
    values = _centred(values, counted)
    variance = _centred(variance, counted)
    norm = math.sqrt(total_of(values * values) * total_of(variance * variance))
    if norm == 0:
        return np.zeros(2)
    return np.array([total_of(values * variance) / norm, 1])


def _centred(values: Tensor, counted: Tensor) -> Tensor:
    """Return the counted values less their mean, and 0 elsewhere.

    The least value is taken off first, so that a constant becomes exactly 0.
    """
    least = values.where(counted, math.inf).amin()
    shifted = (to_widest_float(values) - least).where(counted, 0)
    mean = shifted.sum() / counted.count_nonzero()
    return (shifted - mean).where(counted, 0)
