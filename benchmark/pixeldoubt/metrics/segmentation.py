"""Accuracy and calibration of class probabilities."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import VOID, background_in, has_label
from pixeldoubt.errors import require
from pixeldoubt.inference import SegmentationPrediction
from pixeldoubt.likelihoods.distributions import at_least_float32
from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.pixels import Pixels, Reduced
from pixeldoubt.metrics.reductions import (
    Addends,
    Later,
    bin_index,
    check,
    is_within,
    total_of,
)
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

TOP_CLASS_BINS = 15
ALL_CLASS_BINS = 20
_CENTRES = (np.arange(ALL_CLASS_BINS) + 0.5) / ALL_CLASS_BINS
_LEAST_PROBABILITY = 1e-12
_DIAGNOSTICS = "logit_variance", "logit_sigma"


class ClassPixels(Pixels):
    def __init__(
        self, metrics: "SegmentationMetrics", prediction: SegmentationPrediction, *rest: Any
    ) -> None:
        super().__init__(prediction, *rest)
        self.classes, self.bins = len(metrics.classes), metrics.bins
        self.probabilities = (
            at_least_float32(prediction.probabilities.detach()).flatten(1).contiguous()
        )
        self._fault = (
            f"With {self.classes} classes there must be {self.classes} probabilities for each "
            f"pixel, and labels from 0 to {self.classes - 1}, or {VOID} for void."
        )
        require(len(self.probabilities) == self.classes, self._fault)
        self._given = self.target.long() * self.valid
        self.labels = self._given.clamp(0, self.classes - 1)

    def checks(self) -> list[Later]:
        least, sums = self.probabilities.amin(0), self.probabilities.sum(0)
        is_normal = is_within(sums.where(self.valid, 1), 0.99, 1.01)
        return [
            check(is_within(self._given, 0, self.classes - 1), self._fault),
            check(
                is_normal & (least.where(self.valid, 0).amin() >= 0),
                "Probabilities must be at least 0 and sum to 1. If they are logits, apply softmax.",
            ),
        ]

    @cached_property
    def confidence(self) -> Tensor:
        return self._likeliest[0]

    @cached_property
    def predicted(self) -> Tensor:
        """Of equal probabilities, the first class."""
        return self._likeliest[1]

    @cached_property
    def _likeliest(self) -> tuple[Tensor, Tensor]:
        if not self.probabilities.is_cpu:
            return self.probabilities.max(0)
        as_channels = self.probabilities[None, :, None].permute(0, 3, 1, 2)  # five times as fast
        greatest, index = F.max_pool2d(as_channels, (self.classes, 1), return_indices=True)
        return greatest.flatten(), index.flatten()

    @cached_property
    def wrong(self) -> Tensor:
        return self.predicted != self.labels

    @property
    def error(self) -> Tensor:
        return self.wrong

    @cached_property
    def of_label(self) -> Tensor:
        return self.probabilities.flatten().index_select(0, self._places)

    @cached_property
    def loss(self) -> Tensor:
        """The Brier score."""
        squares = self.probabilities.square()
        squares.view(-1).scatter_(0, self._places, (1 - self.of_label).square_())
        return squares.sum(0)

    @cached_property
    def _places(self) -> Tensor:
        """Of each label's probability, among all."""
        count = len(self.labels)
        return torch.arange(count, device=self.labels.device).add_(self.labels, alpha=count)

    @cached_property
    def by_confidence(self) -> tuple[Tensor, Tensor, Addends]:
        """By predicted class and bin of confidence: the count, the hits, and the sum of that."""
        shape, confidence = (self.classes, self.bins), self.addends("confidence")
        cells = bin_index(self.confidence, self.bins).add(self.predicted, alpha=self.bins)
        sums = confidence.by(cells, size := self.classes * self.bins).view(shape)
        wrong, count = (self.addends(x).by(cells, size).view(shape) for x in ("wrong", "valid"))
        return count, count - wrong, Addends(sums, confidence.unit)

    def count_all_probabilities(self) -> Tensor:
        """By bin. Three classes are counted at once, in a table with an axis for each."""
        bins, counts = ALL_CLASS_BINS, self.labels.new_zeros(ALL_CLASS_BINS)
        for some in self.probabilities.split(3):
            cells = torch.zeros_like(self.labels, dtype=torch.int32)
            for plane in some:
                cells = bin_index(plane, bins).add_(cells, alpha=bins)
            table = self.addends("valid").by(cells.long(), bins ** len(some))
            for axis in range(len(some)):
                counts += table.view(bins**axis, bins, -1).sum((0, 2))
        return counts


class SegmentationMetrics(Metrics[SegmentationPrediction]):
    """Accuracy, and the likelihood and calibration of the probabilities.

    Args:
        unscored: Classes that no label can have. They get no IoU, even if predicted.
        bins: Of `ece`.
    """

    headline = "miou", "nll", "ece"
    error_name, image_error_name = "1 − miou", "1 − dice"
    _pixels = ClassPixels

    def __init__(
        self, classes: Sequence[str], unscored: Collection[str] = (), bins: int = TOP_CLASS_BINS
    ) -> None:
        require(bins >= 1, f"ece needs at least one bin, not {bins}.")
        self.classes, self.bins = list(classes), bins
        self._scored = np.array([name not in unscored for name in classes])
        self.foreground = self._scored & (np.arange(len(classes)) != background_in(classes))
        """Which classes count in `dice` and `ged`."""

    @property
    def dice_classes(self) -> list[str]:
        """The names of the classes that count in `dice` and `ged`."""
        return [self.classes[index] for index in np.flatnonzero(self.foreground)]

    def error(self, values: dict[str, float]) -> float:
        return 1 - values["miou"]

    def image_errors(self, images: Statistics) -> NDArray[np.float64]:
        """An image that rightly has nothing but background has none."""
        errors = np.nan_to_num(1 - self._arrays(images)["dice"])
        return np.where(images["pixels"], errors, np.nan)

    def mean_dice(self, overlaps: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
        """From the pixels of each class that two masks share, and those that they have in all."""
        sizes = sizes * self.foreground
        return ratios(np.nansum(ratios(2 * overlaps, sizes), -1), np.count_nonzero(sizes, axis=-1))

    def best_constant(self, targets: Tensor) -> Tensor:
        return targets.long().bincount().argmax()

    def looks_calibrated(self, values: dict[str, float]) -> bool:
        return values["ece"] <= 0.15

    def mean_uncertainty(self, total: Statistics) -> float:
        return ratio(total["aleatoric"] + total["epistemic"], total["pixels"])

    def valid(self, target: Tensor) -> Tensor:
        return has_label(target)

    def curves(self, total: Statistics) -> list[Curve]:
        curves = []
        if (top := total.get("top_count")) is not None:
            expected, observed = (ratios(total[x], top) for x in ("top_confidence", "top_hits"))
            curves.append(Curve("top_class", expected, observed, top))
        if (every := total.get("class_count")) is not None:
            curves.append(Curve("all_classes", _CENTRES, ratios(total["class_hits"], every), every))
        return curves

    def _faults(self, pixels: ClassPixels) -> list[Tensor]:
        return [pixels.wrong, pixels.wrong & (pixels.confidence > 0.9)]

    def _sums(self, pixels: ClassPixels) -> Reduced:
        sums: Reduced = {}
        wants, valid = pixels.wants, pixels.addends("valid")
        if wants("miou", "dice", "accuracy", "ece_by_class", "image_aurc*"):
            count = len(self.classes)
            cells = pixels.predicted.add(pixels.labels, alpha=count)
            confusion = valid.by(cells, count**2).view(count, count)
            sums["class_correct"] = confusion.diagonal().clone()
            sums |= {"class_labelled": confusion.sum(1), "class_predicted": confusion.sum(0)}
        if wants("nll"):
            losses = -to_widest_float(pixels.of_label).clamp(min=_LEAST_PROBABILITY).log()
            sums["nll"] = total_of(losses, pixels.valid)
        if wants("brier"):
            sums["brier"] = pixels.addends("loss").total()
        if wants("ece"):
            counts, hits, confidence = pixels.by_confidence
            sums |= {"top_count": counts.sum(0), "top_hits": hits.sum(0)}
            sums["top_confidence"] = confidence.scaled(confidence.values.sum(0))
        if wants("calibration_mse"):
            sums["class_count"] = pixels.count_all_probabilities()
            bins = bin_index(pixels.of_label, ALL_CLASS_BINS).long()
            sums["class_hits"] = valid.by(bins, ALL_CLASS_BINS)
        found = (x for x in _DIAGNOSTICS if x in pixels and wants(f"{x}_mean"))
        return sums | {name: pixels.addends(name).total() for name in found}

    def _arrays(self, total: Statistics) -> dict[str, NDArray[Any]]:
        pixels, overall, by_class = total["pixels"], {}, dict[str, NDArray[Any]]()
        if "class_correct" in total:
            correct, labelled = total["class_correct"], total["class_labelled"]
            union = (labelled + total["class_predicted"] - correct) * self._scored
            iou = ratios(correct, union)
            # With one class in the labels, a constant prediction would have a mean of 1.
            counted = np.count_nonzero(union, axis=-1) * (np.count_nonzero(labelled, axis=-1) > 1)
            overall["miou"] = ratios(np.nansum(iou, -1), counted)
            overall["dice"] = self.mean_dice(correct, labelled + total["class_predicted"])
            overall["accuracy"] = ratios(correct.sum(-1), pixels)
            for name, values in ("iou", iou), ("dice", 2 * iou / (1 + iou)):
                by_class |= {f"{name}/{k}": x for k, x in zip(self.classes, values.T, strict=True)}
        overall |= {x: ratios(total[x], pixels) for x in ("nll", "brier") if x in total}
        if "top_hits" in total:
            gaps = np.abs(total["top_hits"] - total["top_confidence"])
            overall["ece"] = ratios(gaps.sum(-1), pixels)
        if "class_hits" in total:
            gaps = ratios(total["class_hits"], total["class_count"]) - _CENTRES
            overall["calibration_mse"] = ratios(np.nansum(gaps**2, -1), np.isfinite(gaps).sum(-1))
        overall |= {f"{x}_mean": ratios(total.get(x, np.nan), pixels) for x in _DIAGNOSTICS}
        return overall | by_class
