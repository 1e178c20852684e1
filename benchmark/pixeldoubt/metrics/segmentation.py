"""Accuracy and calibration of class probabilities."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.targets import VOID, background_in, has_label
from pixeldoubt.errors import require
from pixeldoubt.inference import SegmentationPrediction
from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.sums import Statistics, bin_index, exact_sum, ratio, ratios

TOP_CLASS_BINS = 15
ALL_CLASS_BINS = 20
_CENTRES = (np.arange(ALL_CLASS_BINS) + 0.5) / ALL_CLASS_BINS
_LEAST_PROBABILITY = 1e-12
_DIAGNOSTICS = "logit_variance", "logit_sigma"


class SegmentationMetrics(Metrics[SegmentationPrediction]):
    """Accuracy, and the likelihood and calibration of the probabilities.

    Args:
        unscored: Classes that no label can have. They get no IoU, even if predicted.
        bins: Of `ece`.
    """

    headline = "miou", "nll", "ece"
    error_name, image_error_name = "1 − miou", "1 − dice"

    def __init__(
        self, classes: Sequence[str], unscored: Collection[str] = (), bins: int = TOP_CLASS_BINS
    ) -> None:
        require(bins >= 1, f"ece needs at least one bin, not {bins}.")
        self.classes, self.bins = list(classes), bins
        self._scored = np.array([name not in unscored for name in classes])
        self.foreground = self._scored & (np.arange(len(classes)) != background_in(classes))
        """Which classes count in `dice` and `ged`."""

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

    def mean_doubt(self, total: Statistics) -> float:
        return ratio(total["aleatoric"] + total["epistemic"], total["pixels"])

    def valid(self, target: Tensor) -> Tensor:
        return has_label(target)

    def curves(self, total: Statistics) -> list[Curve]:
        top, every = total["top_count"], total["class_count"]
        return [
            Curve(
                "top_class",
                ratios(total["top_confidence"], top),
                ratios(total["top_hits"], top),
                top,
            ),
            Curve("all_classes", _CENTRES, ratios(total["class_hits"], every), every),
        ]

    def _sums(
        self, prediction: SegmentationPrediction, target: Tensor, valid: Tensor
    ) -> dict[str, Tensor]:
        count = len(self.classes)
        places = valid.flatten().nonzero()[:, 0]
        labels = target[valid].long()  # uint8 would overflow in the confusion matrix's index
        probabilities = prediction.probabilities.flatten(1).index_select(1, places)
        require(
            len(probabilities) == count and bool(((labels >= 0) & (labels < count)).all()),
            f"With {count} classes there must be {count} probabilities for each pixel, and labels "
            f"from 0 to {count - 1}, or {VOID} for void.",
        )
        require(
            bool((probabilities >= 0).all() and ((probabilities.sum(0) - 1).abs() < 0.01).all()),
            "Probabilities must be at least 0 and sum to 1. If these are logits, apply softmax.",
        )
        confidence, predicted = probabilities.max(0)
        of_label = probabilities.gather(0, labels[None])[0].double()
        confusion = _histogram(labels * count + predicted, count * count).view(count, count)
        top_bin = bin_index(confidence, self.bins)

        # A class at a time, so that no float64 copy of all the probabilities is made.
        class_count, squares = labels.new_zeros(ALL_CLASS_BINS), of_label.new_zeros(())
        for plane in probabilities:
            class_count += _histogram(bin_index(plane, ALL_CLASS_BINS), ALL_CLASS_BINS)
            squares += plane.double().square().sum()

        return {
            "class_correct": confusion.diagonal().clone(),
            "class_labelled": confusion.sum(1),
            "class_predicted": confusion.sum(0),
            "nll": -of_label.clamp(min=_LEAST_PROBABILITY).log().sum(),
            "brier": squares - 2 * of_label.sum() + len(labels),
            "top_count": _histogram(top_bin, self.bins),
            "top_hits": _histogram(top_bin[predicted == labels], self.bins),
            "top_confidence": of_label.new_zeros(self.bins).index_add_(
                0, top_bin, confidence.double()
            ),
            "class_count": class_count,
            "class_hits": _histogram(bin_index(of_label, ALL_CLASS_BINS), ALL_CLASS_BINS),
        } | {name: exact_sum(values[valid]) for name, values in prediction.diagnostics.items()}

    def _arrays(self, total: Statistics) -> dict[str, NDArray[Any]]:
        pixels, correct, labelled = total["pixels"], total["class_correct"], total["class_labelled"]
        union = (labelled + total["class_predicted"] - correct) * self._scored
        iou = ratios(correct, union)
        # With one class in the labels, a constant prediction would have a mean of 1.
        counted = np.count_nonzero(union, axis=-1) * (np.count_nonzero(labelled, axis=-1) > 1)
        dice = 2 * iou / (1 + iou)
        gaps = ratios(total["class_hits"], total["class_count"]) - _CENTRES
        return {
            "miou": ratios(np.nansum(iou, -1), counted),
            "dice": self.mean_dice(correct, labelled + total["class_predicted"]),
            "accuracy": ratios(correct.sum(-1), pixels),
            "nll": ratios(total["nll"], pixels),
            "brier": ratios(total["brier"], pixels),
            "ece": ratios(np.abs(total["top_hits"] - total["top_confidence"]).sum(-1), pixels),
            "calibration_mse": ratios(np.nansum(np.square(gaps), -1), np.isfinite(gaps).sum(-1)),
            **{f"{name}_mean": ratios(total.get(name, np.nan), pixels) for name in _DIAGNOSTICS},
            **{f"iou/{name}": value for name, value in zip(self.classes, iou.T, strict=True)},
            **{f"dice/{name}": value for name, value in zip(self.classes, dice.T, strict=True)},
        }


def _histogram(indices: Tensor, bins: int) -> Tensor:
    return torch.bincount(indices, minlength=bins)
