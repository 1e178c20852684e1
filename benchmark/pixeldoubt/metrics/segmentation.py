"""The basic metrics of segmentation: accuracy, and the calibration of class probabilities."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.binning import bin_index
from pixeldoubt.common.targets import VOID, background_index, has_label
from pixeldoubt.errors import require
from pixeldoubt.inference.class_planes import (
    PROBABILITY_BINS,
    against_labels,
    probability_histogram,
    top_class,
)
from pixeldoubt.inference.prediction import (
    ClassPrediction,
    ReducedPrediction,
    SegmentationPrediction,
)
from pixeldoubt.likelihoods.distributions import at_least_float32
from pixeldoubt.metrics.base import Curve, Faults, Metrics
from pixeldoubt.metrics.pixels import MetricChoice, Pixels, Truth
from pixeldoubt.metrics.reductions import count_of, total_of, zero_outside
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

TOP_CLASS_BINS = 15
"""The default number of bins of `ece`."""
_BIN_CENTRES = (np.arange(PROBABILITY_BINS) + 0.5) / PROBABILITY_BINS
_LEAST_PROBABILITY = 1e-12
_SUM_TOLERANCE = 0.01
"""How far from 1 the probabilities of a pixel may sum."""
_CONFIDENT_ABOVE = 0.9
_LARGEST_CALIBRATED_ECE = 0.15
_DIAGNOSTICS = "logit_variance", "logit_sigma"


class ConfidenceTable(NamedTuple):
    """Sums over the valid pixels, each (classes, bins): by predicted class and by confidence."""

    pixels: NDArray[np.int64]
    correct: NDArray[np.int64]
    confidence: NDArray[np.float64]


class ClassPixels(Pixels):
    """The per-pixel values of a segmentation, each (H·W,).

    Args:
        class_count: The number of classes, C.
        confidence_bins: The number of bins of `confidence_table`.
    """

    def __init__(
        self,
        prediction: ClassPrediction,
        truth: Truth,
        valid: Tensor,
        wants: MetricChoice,
        class_count: int,
        confidence_bins: int,
    ) -> None:
        super().__init__(prediction, truth, valid, wants)
        self.class_count = class_count
        self.confidence_bins = confidence_bins
        self._require_fits_classes(prediction.class_count == class_count)
        self._given_labels = zero_outside(self.target, self.valid)
        self.labels = self._given_labels.clamp(0, class_count - 1).int()
        """The labels as indices that are safe at every pixel. A pixel that is not valid has 0."""

    @override
    def check(self) -> None:
        least, greatest = self._given_labels.aminmax()
        self._require_fits_classes(bool((least >= 0) & (greatest < self.class_count)))
        if isinstance(self.prediction, ReducedPrediction):  # Its samples have been checked.
            return
        least = self._probabilities.amin(0).where(self.valid, 0).amin()
        sums = self._probabilities.sum(0).where(self.valid, 1)
        sum_to_one = (sums.amin() >= 1 - _SUM_TOLERANCE) & (sums.amax() <= 1 + _SUM_TOLERANCE)
        require(
            bool(sum_to_one & (least >= 0)),
            "Probabilities must be at least 0 and sum to 1. If they are logits, apply softmax.",
        )

    def _require_fits_classes(self, condition: bool) -> None:
        count = self.class_count
        require(
            condition,
            f"With {count} classes there must be {count} probabilities for each pixel, and labels "
            f"from 0 to {count - 1}, or {VOID} for void.",
        )

    @property
    def confidence(self) -> Tensor:
        """The probability of the predicted class."""
        return self._top_class[0]

    @property
    def predicted(self) -> Tensor:
        """The likeliest class. Of classes with equal probabilities, the first."""
        return self._top_class[1]

    @cached_property
    def _probabilities(self) -> Tensor:
        """(C, H·W), of a prediction that has kept them."""
        assert isinstance(self.prediction, SegmentationPrediction)
        return at_least_float32(self.prediction.probabilities.detach()).flatten(1)

    @cached_property
    def _top_class(self) -> tuple[Tensor, Tensor]:
        if isinstance(self.prediction, ReducedPrediction):
            confidence = self.prediction.confidence.flatten()
            classes = self.prediction.prediction.flatten()
        else:
            confidence, classes = top_class(self._probabilities)
        return confidence, classes.int()

    @cached_property
    def wrong(self) -> Tensor:
        """Whether the predicted class differs from the label."""
        return self.predicted != self.labels

    @property
    def error(self) -> Tensor:
        """The error that breakdowns average, which for segmentation is `wrong`."""
        return self.wrong

    @property
    def label_probability(self) -> Tensor:
        """The probability of the true class."""
        return self._against_labels[0]

    @property
    def loss(self) -> Tensor:
        """The Brier score: the squared distance of the probabilities from the one-hot label."""
        return self._against_labels[1]

    @cached_property
    def _against_labels(self) -> tuple[Tensor, Tensor]:
        if isinstance(self.prediction, ReducedPrediction):
            labelled = self.prediction.labelled
            assert labelled is not None
            return labelled.probability.flatten(), labelled.brier.flatten()
        return against_labels(self._probabilities, self.labels)

    @cached_property
    def confidence_table(self) -> ConfidenceTable:
        """The sums from which `ece` and `ece_by_class` follow."""
        shape = self.class_count, self.confidence_bins
        size = self.class_count * self.confidence_bins
        bins = bin_index(self.confidence, self.confidence_bins)
        cells = bins.add_(self.predicted, alpha=self.confidence_bins)
        counts = self.counts_by_bin(cells, size).reshape(shape)
        wrong = self.sums_by_bin("wrong", cells, size).reshape(shape)
        confidence = self.sums_by_bin("confidence", cells, size).reshape(shape)
        return ConfidenceTable(counts, counts - wrong, confidence)

    def confusion_matrix(self) -> NDArray[np.int64]:
        """Return the (C, C) counts of valid pixels, by label and then by predicted class."""
        cells = self.predicted.add(self.labels, alpha=self.class_count)
        return self.counts_by_bin(cells, self.class_count**2).reshape(self.class_count, -1)

    def probability_histogram(self) -> NDArray[np.int64]:
        """Return how many probabilities, of every class at every valid pixel, are in each bin."""
        if isinstance(self.prediction, ReducedPrediction):
            assert self.prediction.labelled is not None
            return self.prediction.labelled.histogram
        return probability_histogram(self._probabilities, self.valid)


class SegmentationMetrics(Metrics[ClassPrediction]):
    """Accuracy, and the likelihood and calibration of class probabilities.

    `statistics` takes a prediction with (C, H, W) probabilities p, and (H, W) labels y from 0 to
    C − 1, or 255 for void. `values` returns these, pooled over the valid pixels of all images:

    - `iou/<class>` = TP / (TP + FP + FN). `miou` is the mean over the classes that occur in the
      labels or the predictions.
    - `dice/<class>` = 2·TP / (2·TP + FP + FN). `dice` is the mean likewise, without the background.
    - `accuracy`: the share of pixels whose likeliest class is y.
    - `nll`: the mean of −log p[y], with p floored at 1e-12.
    - `brier`: the mean of Σ_c (p[c] − [c = y])².
    - `ece` = Σ_b (n_b / n)·|accuracy_b − confidence_b|, over equal bins (low, high] of max p.
    - `calibration_mse` (Kendall and Gal 2017): every class's probability goes into one of 20 equal
      bins. It is the unweighted mean of (frequency − bin centre)² over the bins that hold any.
    - `logit_variance_mean` and `logit_sigma_mean`: the means of those diagnostics.

    Args:
        classes: The names of the C classes.
        unscored: Classes that no label can have. They get no IoU, even if they are predicted.
        bins: The number of bins of `ece`.
    """

    headline = "miou", "nll", "ece"
    error_name = "1 − miou"
    image_error_name = "1 − dice"

    def __init__(
        self, classes: Sequence[str], unscored: Collection[str] = (), bins: int = TOP_CLASS_BINS
    ) -> None:
        require(bins >= 1, f"ece needs at least one bin, not {bins}.")
        self.classes = list(classes)
        self.bins = bins
        self._is_scored = np.array([name not in unscored for name in classes])
        self.foreground = self._is_scored & (np.arange(len(classes)) != background_index(classes))
        """(C,): whether each class counts in `dice` and `ged`."""

    @property
    def dice_classes(self) -> list[str]:
        """The names of the classes that count in `dice` and `ged`."""
        return [self.classes[index] for index in np.flatnonzero(self.foreground)]

    def mean_dice(self, overlaps: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
        """Return the mean Dice of two masks, over the foreground classes that either one has.

        Args:
            overlaps: (..., C), the pixels of each class that the masks share.
            sizes: (..., C), the pixels of each class in one mask plus those in the other.
        """
        sizes = sizes * self.foreground
        by_class = ratios(2 * overlaps, sizes)
        return ratios(np.nansum(by_class, -1), np.count_nonzero(sizes, axis=-1))

    @override
    def valid(self, target: Tensor) -> Tensor:
        return has_label(target)

    @override
    def curves(self, total: Statistics) -> list[Curve]:
        curves = []
        if "top_count" in total:
            counts = total["top_count"]
            confidence = ratios(total["top_confidence"], counts)
            accuracy = ratios(total["top_hits"], counts)
            curves.append(Curve("top_class", confidence, accuracy, counts))
        if "class_count" in total:
            counts = total["class_count"]
            frequency = ratios(total["class_hits"], counts)
            curves.append(Curve("all_classes", _BIN_CENTRES, frequency, counts))
        return curves

    @override
    def mean_uncertainty(self, total: Statistics) -> float:
        return ratio(total["aleatoric"] + total["epistemic"], total["pixels"])

    @override
    def error(self, values: dict[str, float]) -> float:
        return 1 - values["miou"]

    def image_errors(self, images: Statistics) -> NDArray[np.float64]:
        """Return 1 − Dice of each image. One that rightly has only background has no error."""
        errors = np.nan_to_num(1 - self._task_values(images)["dice"])
        return np.where(images["pixels"], errors, np.nan)

    @override
    def best_constant(self, targets: Tensor) -> Tensor:
        return targets.long().bincount().argmax()

    @override
    def looks_calibrated(self, values: dict[str, float]) -> bool:
        return values["ece"] <= _LARGEST_CALIBRATED_ECE

    @override
    def _task_pixels(
        self, prediction: ClassPrediction, truth: Truth, valid: Tensor, wants: MetricChoice
    ) -> ClassPixels:
        return ClassPixels(prediction, truth, valid, wants, len(self.classes), self.bins)

    @override
    def _task_faults(self, pixels: ClassPixels) -> Faults:
        count = count_of(pixels.valid)
        is_confidently_wrong = pixels.wrong & (pixels.confidence > _CONFIDENT_ABOVE)
        return Faults(
            error=ratio(pixels.sum("wrong"), count),
            confident=ratio(total_of(is_confidently_wrong, pixels.valid), count),
        )

    @override
    def _task_sums(self, pixels: ClassPixels) -> dict[str, Any]:
        sums: dict[str, Any] = {}
        if pixels.wants("miou", "dice", "accuracy", "ece_by_class", "image_aurc*"):
            confusion = pixels.confusion_matrix()
            sums["class_correct"] = confusion.diagonal().copy()
            sums["class_labelled"] = confusion.sum(1)
            sums["class_predicted"] = confusion.sum(0)
        if pixels.wants("nll"):
            floored = pixels.label_probability.clamp(min=_LEAST_PROBABILITY)
            sums["nll"] = -total_of(floored.log_(), pixels.valid)
        if pixels.wants("brier"):
            sums["brier"] = pixels.sum("loss")
        if pixels.wants("ece"):
            table = pixels.confidence_table
            sums["top_count"] = table.pixels.sum(0)
            sums["top_hits"] = table.correct.sum(0)
            sums["top_confidence"] = table.confidence.sum(0)
        if pixels.wants("calibration_mse"):
            label_bins = bin_index(pixels.label_probability, PROBABILITY_BINS)
            sums["class_count"] = pixels.probability_histogram()
            sums["class_hits"] = pixels.counts_by_bin(label_bins, PROBABILITY_BINS)
        for name in _DIAGNOSTICS:
            if name in pixels and pixels.wants(f"{name}_mean"):
                sums[name] = pixels.sum(name)
        return sums

    @override
    def _task_values(self, total: Statistics) -> dict[str, NDArray[Any]]:
        pixel_count = total["pixels"]
        values = {}
        by_class = {}
        if "class_correct" in total:
            iou = self._iou_by_class(total)
            sizes = total["class_labelled"] + total["class_predicted"]
            values["miou"] = _mean_iou(iou, total["class_labelled"])
            values["dice"] = self.mean_dice(total["class_correct"], sizes)
            values["accuracy"] = ratios(total["class_correct"].sum(-1), pixel_count)
            by_class = self._named("iou", iou) | self._named("dice", 2 * iou / (1 + iou))
        for name in ("nll", "brier"):
            if name in total:
                values[name] = ratios(total[name], pixel_count)
        if "top_hits" in total:
            gaps = np.abs(total["top_hits"] - total["top_confidence"])
            values["ece"] = ratios(gaps.sum(-1), pixel_count)
        if "class_hits" in total:
            gaps = ratios(total["class_hits"], total["class_count"]) - _BIN_CENTRES
            values["calibration_mse"] = ratios(np.nansum(gaps**2, -1), np.isfinite(gaps).sum(-1))
        for name in _DIAGNOSTICS:
            values[f"{name}_mean"] = ratios(total.get(name, np.nan), pixel_count)
        return values | by_class

    def _iou_by_class(self, total: Statistics) -> NDArray[np.float64]:
        """Return the (..., C) IoUs. That of an unscored or absent class is NaN."""
        intersection = total["class_correct"]
        union = total["class_labelled"] + total["class_predicted"] - intersection
        return ratios(intersection, np.where(self._is_scored, union, 0))

    def _named(self, metric: str, by_class: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return (..., C) values under names such as `iou/road`."""
        columns = zip(self.classes, by_class.T, strict=True)
        return {f"{metric}/{name}": column for name, column in columns}


def _mean_iou(iou: NDArray[np.float64], labelled: NDArray[Any]) -> NDArray[np.float64]:
    """Return the mean of the (..., C) IoUs that are defined.

    It is NaN if the labels hold a single class, since a constant prediction would then score 1.
    """
    mean = ratios(np.nansum(iou, -1), np.isfinite(iou).sum(-1))
    return np.where(np.count_nonzero(labelled, axis=-1) > 1, mean, np.nan)
