"""Every metric of a task: its own cheap `Metrics`, and the measures that sort or stratify."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.inference import DepthPrediction, SegmentationPrediction
from pixeldoubt.metrics.base import Curve, Metrics, PredictionT
from pixeldoubt.metrics.breakdowns import (
    Breakdowns,
    Map,
    by_boundary,
    by_class,
    by_depth,
    by_noise,
    by_rarity,
    by_size,
    depth_boundaries,
    label_boundaries,
)
from pixeldoubt.metrics.depth import DepthMetrics, relative_sigma
from pixeldoubt.metrics.measures import (
    ClassCalibration,
    NoiseError,
    PAvPU,
    Poggi,
    RankCorrelation,
    ScoreCorrelations,
)
from pixeldoubt.metrics.pixels import ImageMeasure, Measure, Pixels, Truth
from pixeldoubt.metrics.ranking import MEAN_MAPS, OutOfDistribution, Retention, Sparsification
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.sums import Packed, Statistics, bin_index, pooled, ratio

_WIDTHS = {"width_68": 0.68, "width_95": 0.95}


class Suite(ABC, Generic[PredictionT]):
    """Use it as a `Metrics`: `statistics` for each image, and then `estimate`."""

    doubt: ClassVar[str]
    """The entry of `Pixels.values` that is set against a pixel's being wrong."""

    def __init__(
        self,
        metrics: Metrics[PredictionT],
        power: float,
        threshold: float | None,
        own: Sequence[Measure],
    ) -> None:
        self.metrics, self.sparsification = metrics, Sparsification(power, self.doubt)
        self._ood = OutOfDistribution()
        self.measures = [
            self.sparsification,
            PAvPU(threshold, self.doubt),
            RankCorrelation("kind_correlation", "aleatoric", "epistemic"),
            ScoreCorrelations(),
            RankCorrelation("noise_correlation", "aleatoric", "noise"),
            NoiseError(power),
            *own,
            self._ood,
        ]
        """More may be added, before any image has been seen. So they may to the next."""
        self.image_measures: list[ImageMeasure] = []

    def statistics(self, prediction: PredictionT, truth: Truth) -> Statistics:
        found = pooled([self._of_one_rater(prediction, each) for each in truth.by_rater])
        return self._with_those_of_the_image(found, prediction, truth)

    def in_distribution(self, prediction: PredictionT, truth: Truth) -> Statistics:
        """Of an image that serves only as the negatives of the `ood_*` metrics."""
        plain = Truth(truth.target, truth.region, np.zeros(truth.target.shape, bool))
        parts = (self._pixels(prediction, replace(plain, target=x.target)) for x in truth.by_rater)
        found = pooled(list(map(self._ood.statistics, parts)))
        return self._with_those_of_the_image(found, prediction, plain)

    def _of_one_rater(self, prediction: PredictionT, truth: Truth) -> Statistics:
        pixels = self._pixels(prediction, truth)
        if "prediction" in prediction.missing:
            return {"pixels": pixels.valid.sum(), **self._ood.statistics(pixels)}
        found = dict(self.metrics.statistics(prediction, truth.target, truth.region))
        for measure in self.measures:
            found |= measure.statistics(pixels)
        return found

    def _with_those_of_the_image(
        self, found: Statistics, prediction: PredictionT, truth: Truth
    ) -> Statistics:
        for measure in self.image_measures:
            found = {**found, **measure.statistics(prediction, truth)}
        return Packed(found)

    def completed(
        self, images: list[Statistics], gather: Callable[[list[Any]], list[Any]]
    ) -> list[Statistics]:
        """Every rank's statistics, with any that can be had only when all images are known."""
        return images

    def values(self, total: Statistics) -> dict[str, float]:
        if not _has_errors(total):
            return self._ood.values(total)
        values = self.metrics.values(total)
        for measure in self.measures:
            values |= measure.values(total)
        for of_images in self.image_measures:
            values |= of_images.values(total)
        if not total["pixels"]:  # images without targets are described by their uncertainty alone
            unseen = [f"{name}_unseen" for name in MEAN_MAPS if f"{name}_unseen" in values]
            values |= {name.replace("_unseen", "_mean"): values[name] for name in unseen}
        epistemic = values["epistemic_mean"]
        return values | {"epistemic_share": ratio(epistemic, values["aleatoric_mean"] + epistemic)}

    def curves(self, total: Statistics) -> tuple[list[Curve], list[Retention]]:
        if not _has_errors(total):
            return [], []
        return self.metrics.curves(total), self.sparsification.curves(total)

    @abstractmethod
    def _per_pixel(self, prediction: PredictionT, truth: Truth, valid: Tensor) -> dict[str, Tensor]:
        """The task's own entries of `Pixels.values`."""

    def _pixels(self, prediction: PredictionT, truth: Truth) -> Pixels:
        counted = self.metrics.counted(truth.target, truth.region)
        planes = prediction.planes | prediction.diagnostics
        planes.pop("prediction", None)
        maps = {name: plane.detach().cpu().double().numpy() for name, plane in planes.items()}
        if not prediction.missing:
            maps["total"] = maps["aleatoric"] + maps["epistemic"]

        valid = counted.cpu().numpy()
        values = {name: plane[valid] for name, plane in maps.items()}
        if truth.noise is not None:
            values["noise"] = truth.noise[valid].astype(np.float64)
        own = (
            {}
            if "prediction" in prediction.missing
            else self._per_pixel(prediction, truth, counted)
        )
        values |= {name: value.detach().cpu().numpy() for name, value in own.items()}
        return Pixels(prediction, truth, truth.target.cpu().numpy(), valid, maps, values)


class SegmentationSuite(Suite[SegmentationPrediction]):
    """Every metric of class probabilities.

    Args:
        threshold: For `pavpu`, the mean total uncertainty on validation data.
        class_shares: For the breakdown by rarity, each class's share of the training pixels.
    """

    metrics: SegmentationMetrics
    doubt = "total"

    def __init__(
        self,
        metrics: SegmentationMetrics,
        threshold: float | None = None,
        class_shares: Sequence[float] = (),
    ) -> None:
        def labels(pixels: Pixels) -> Map:
            return _first(pixels.truth.true_labels, pixels.target)

        breakdowns = {
            "boundary": by_boundary(lambda x: label_boundaries(labels(x))),
            "size": by_size(labels),
            "depth": by_depth(lambda pixels: pixels.truth.true_depth),
            **({"rarity": by_rarity(class_shares)} if len(class_shares) else {}),
            "class": by_class(metrics.classes),
        }
        quantities = "error", "aleatoric", "epistemic", "logit_sigma", "logit_variance"
        own = ClassCalibration(metrics.classes, metrics.bins), Breakdowns(quantities, breakdowns)
        super().__init__(metrics, 1.0, threshold, own)

    def _per_pixel(
        self, prediction: SegmentationPrediction, truth: Truth, valid: Tensor
    ) -> dict[str, Tensor]:
        labels = truth.target.long()
        brier = torch.zeros_like(labels, dtype=torch.float64)
        for label, plane in enumerate(prediction.probabilities):  # no float64 copy of them all
            gap = plane.double() - (labels == label).double()
            brier.addcmul_(gap, gap)
        confidence, predicted = (x.masked_select(valid) for x in prediction.probabilities.max(0))
        wrong = predicted != labels.masked_select(valid)
        return {
            "loss": brier.masked_select(valid),
            "wrong": wrong,
            "error": wrong,
            "prediction": predicted,
            "confidence": confidence.double(),
            "confidence_bin": bin_index(confidence, self.metrics.bins),
        }


class DepthSuite(Suite[DepthPrediction]):
    """`threshold`, for `pavpu`, is the mean relative σ on validation data."""

    metrics: DepthMetrics
    doubt = "relative_sigma"

    def __init__(self, metrics: DepthMetrics, threshold: float | None = None) -> None:
        def depth(pixels: Pixels) -> Map:
            measured = np.where(np.isfinite(pixels.target), pixels.target, 0)
            return _first(pixels.truth.true_depth, measured)

        breakdowns = {
            "boundary": by_boundary(lambda x: depth_boundaries(depth(x))),
            "size": by_size(lambda pixels: pixels.truth.true_labels),
            "depth": by_depth(depth),
            "noise": by_noise(),
        }
        quantities = ["error", "true_error", "aleatoric", "epistemic"]
        quantities += ["aleatoric_relative", "epistemic_relative"]
        own = [
            # Noise grows with distance, so this is what `noise_correlation` has to beat.
            RankCorrelation("noise_correlation_of_depth", "prediction", "noise"),
            _Means(["crps", *_WIDTHS]),
            Poggi(),
            Breakdowns(quantities, breakdowns),
        ]
        super().__init__(metrics, 0.5, threshold, own)

    def _per_pixel(
        self, prediction: DepthPrediction, truth: Truth, valid: Tensor
    ) -> dict[str, Tensor]:
        estimate, target, factor = self.metrics.compared(prediction, truth.target, valid)
        values = {
            "loss": (estimate - target).square(),
            "wrong": factor >= 1.25,
            "error": (estimate - target).abs() / target,
            "factor": factor,
            "prediction": estimate,
        }
        if not prediction.missing:
            mean, variance = prediction.prediction.double(), prediction.total.double()
            maps = {name: prediction.family.width(p, mean, variance) for name, p in _WIDTHS.items()}
            maps["relative_sigma"] = relative_sigma(prediction)
            values |= {name: plane.masked_select(valid) for name, plane in maps.items()}
            for kind in "aleatoric", "epistemic":
                values[f"{kind}_relative"] = (
                    getattr(prediction, kind).masked_select(valid) / target**2
                )
            mean, variance = mean.masked_select(valid), variance.masked_select(valid)
            values["crps"] = _gaussian_crps(target - mean, variance.sqrt())
        if truth.true_depth is not None:
            noiseless = torch.tensor(truth.true_depth, device=valid.device).masked_select(valid)
            # The sky has no depth, but its edge may be measured as what lies beside it.
            noiseless = noiseless.where(noiseless.isfinite(), target)
            values["true_error"] = (estimate - noiseless).abs()
        return values


class _Means(Measure):
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def statistics(self, pixels: Pixels) -> Statistics:
        return {name: pixels.values[name].sum() for name in self.names if name in pixels.values}

    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["pixels"]) for name in self.names if name in total}


def _has_errors(total: Statistics) -> bool:
    """Or else the method gave scores alone."""
    return "ranked/oracle" in total


def _gaussian_crps(residual: Tensor, sigma: Tensor) -> Tensor:
    """Gneiting and Raftery (2007), section 4.2. At σ = 0 it is the absolute error."""
    z = residual / sigma.clamp(min=1e-100)
    density = torch.exp(-z.square() / 2) / math.sqrt(math.tau)
    return residual * torch.erf(z / math.sqrt(2)) + sigma * (2 * density - 1 / math.sqrt(math.pi))


def _first(known: Any, otherwise: Map) -> Map:
    return otherwise if known is None else known
