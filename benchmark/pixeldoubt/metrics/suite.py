"""Every metric of a task: its own cheap `Metrics`, and the measures that sort or stratify."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.targets import Task
from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.inference import DepthPrediction, SegmentationPrediction
from pixeldoubt.metrics.base import Curve, Metrics, PredictionT
from pixeldoubt.metrics.breakdowns import BREAKDOWNS, Breakdowns
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.glossary import MEANINGS, choice_of, is_of_task, meaning_of
from pixeldoubt.metrics.measures import (
    ClassCalibration,
    Means,
    NoiseError,
    PAvPU,
    Poggi,
    RankCorrelation,
    ScoreCorrelations,
)
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import ImageMeasure, Measure, MetricChoice, Pixels, Reduced, Truth
from pixeldoubt.metrics.ranking import MEAN_MAPS, OutOfDistribution, Retention, Sparsification
from pixeldoubt.metrics.reductions import Later, later, on_host
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.strata import (
    Map,
    by_boundary,
    by_class,
    by_depth,
    by_noise,
    by_size,
    cells_of,
    depth_boundaries,
    label_boundaries,
)
from pixeldoubt.metrics.sums import Statistics, pooled, ratio

_SCORES_ALONE = "scores/alone"


def checked_choice(names: Collection[str], task: Task) -> MetricChoice:
    """Some may be of the other task, so that one list can serve both."""
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name != BREAKDOWNS and not (name.isidentifier() and meaning_of(name)):
            raise unknown_name_error("metric", name, [*MEANINGS, BREAKDOWNS])
    require(
        not names or any(is_of_task(name, task) for name in names),
        f"There is no {', '.join(names)} in {task}. Choose another metric.",
    )
    return MetricChoice(names)


class Suite(Generic[PredictionT]):
    """Use it as a `Metrics`: `statistics` for each image, and then `estimate`.

    Args:
        only: The metrics that are wanted, by name. No work is done for the others.
    """

    task: ClassVar[Task]
    doubt: ClassVar[str]
    """The value of the `Pixels` that is set against a pixel's being wrong."""

    def __init__(
        self,
        metrics: Metrics[PredictionT],
        power: float,
        threshold: float | None,
        own: Sequence[Measure],
        breakdowns: Breakdowns,
        only: Collection[str],
    ) -> None:
        self.metrics, self.sparsification = metrics, Sparsification(power, self.doubt)
        self.wants = checked_choice(only, self.task)
        self._ood, self._breakdowns = OutOfDistribution(), breakdowns
        self.measures = [
            self.sparsification,
            PAvPU(threshold, self.doubt),
            RankCorrelation("kind_correlation", "aleatoric", "epistemic"),
            ScoreCorrelations(),
            RankCorrelation("noise_correlation", "aleatoric", "noise"),
            NoiseError(power),
            *own,
            breakdowns,
            self._ood,
        ]
        """More may be added, before any image has been seen. So they may to the next."""
        self.image_measures: list[ImageMeasure] = []

    def prepared(self, truth: Truth) -> Truth:
        """With its strata. A loader can find them while the image before is being predicted."""
        if truth.cells or not self.wants(BREAKDOWNS):
            return truth
        return replace(truth, cells=[cells_of(x, self._breakdowns.strata) for x in truth.by_rater])

    def statistics(self, prediction: PredictionT, truth: Truth) -> Statistics:
        truth = self.prepared(truth).to(prediction.prediction.device)
        return on_host(self.reduced(prediction, truth))

    @torch.no_grad()
    def reduced(self, prediction: PredictionT, truth: Truth) -> Later:
        """All the work on pixels. The truth is prepared, and on the prediction's device."""
        return self._joined(partial(self._of_one_rater, prediction), prediction, truth)

    def in_distribution(self, prediction: PredictionT, truth: Truth) -> Statistics:
        """Of an image that serves only as the negatives of the `ood_*` metrics."""
        nothing = torch.zeros_like(truth.target, dtype=torch.bool)
        plain = Truth(truth.target, truth.region, nothing, raters=truth.raters)

        def of_rater(truth: Truth) -> Reduced:
            return self._ood.statistics(self._maps_alone(prediction, truth))

        return on_host(self._joined(of_rater, prediction, plain, with_raters=False))

    def _joined(
        self,
        of_rater: Callable[[Truth], Any],
        prediction: PredictionT,
        truth: Truth,
        with_raters: bool = True,
    ) -> Later:
        def packed(parts: list[Statistics], *others: Statistics) -> Statistics:
            return Packed({k: x for each in (pooled(parts), *others) for k, x in each.items()})

        whole = truth if with_raters else replace(truth, raters=())
        others = (measure.statistics(prediction, whole) for measure in self.image_measures)
        return later(packed, list(map(of_rater, truth.by_rater)), *others)

    def _of_one_rater(self, prediction: PredictionT, truth: Truth) -> Reduced | Later:
        if "prediction" in prediction.missing:
            pixels = self._maps_alone(prediction, truth)
            sums: Reduced = {"pixels": pixels.valid.count_nonzero(), _SCORES_ALONE: np.int64(1)}
            for measure in self._measures_of_scores():
                sums |= measure.statistics(pixels)
            return sums
        pixels = self.metrics.pixels(prediction, truth, self.wants)
        checks, found = pixels.checks(), self.metrics.sums(pixels)
        for measure in self.measures:
            found |= measure.statistics(pixels)
        return later(lambda _, sums: sums, checks, found)

    def _measures_of_scores(self) -> list[Measure]:
        return [measure for measure in self.measures if not measure.needs_prediction]

    def _maps_alone(self, prediction: PredictionT, truth: Truth) -> Pixels:
        return Pixels(
            prediction, truth, self.metrics.counted(truth.target, truth.region), self.wants
        )

    def completed(
        self, images: list[Statistics], gather: Callable[[list[Any]], list[Any]]
    ) -> list[Statistics]:
        """Every rank's statistics, with any that can be had only when all images are known."""
        return images

    def values(self, total: Statistics) -> dict[str, float]:
        return self.chosen(self._values(total))

    def chosen(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those that are wanted, and any that are not ours."""
        if not (names := self.wants.names):
            return values
        return {k: x for k, x in values.items() if choice_of(k) in (None, *names)}

    def _values(self, total: Statistics) -> dict[str, float]:
        if _SCORES_ALONE in total:
            of_scores: dict[str, float] = {}
            for measure in self._measures_of_scores():
                of_scores |= measure.values(total)
            return of_scores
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
        return self.metrics.curves(total), self.sparsification.curves(total)


class SegmentationSuite(Suite[SegmentationPrediction]):
    """Every metric of class probabilities.

    Args:
        threshold: For `pavpu`, the mean total uncertainty on validation data.
        class_shares: For the breakdown by rarity, each class's share of the training pixels.
    """

    metrics: SegmentationMetrics
    task = "segmentation"
    doubt = "total"

    def __init__(
        self,
        metrics: SegmentationMetrics,
        threshold: float | None = None,
        class_shares: Sequence[float] = (),
        only: Collection[str] = (),
    ) -> None:
        def labels(truth: Any) -> Map:
            return _first(truth.true_labels, truth.target)

        strata = {
            "boundary": by_boundary(lambda truth: label_boundaries(labels(truth))),
            "size": by_size(labels),
            "depth": by_depth(lambda truth: truth.true_depth),
            "class": by_class(metrics.classes),
        }
        quantities = "error", "aleatoric", "epistemic", "logit_sigma", "logit_variance"
        breakdowns = Breakdowns(quantities, strata, class_shares)
        super().__init__(
            metrics, 1.0, threshold, [ClassCalibration(metrics.classes)], breakdowns, only
        )


class DepthSuite(Suite[DepthPrediction]):
    """`threshold`, for `pavpu`, is the mean relative σ on validation data."""

    metrics: DepthMetrics
    task = "depth"
    doubt = "relative_sigma"

    def __init__(
        self, metrics: DepthMetrics, threshold: float | None = None, only: Collection[str] = ()
    ) -> None:
        def depth(truth: Any) -> Map:
            return _first(truth.true_depth, np.where(np.isfinite(truth.target), truth.target, 0))

        strata = {
            "boundary": by_boundary(lambda truth: depth_boundaries(depth(truth))),
            "size": by_size(lambda truth: truth.true_labels),
            "depth": by_depth(depth),
            "noise": by_noise(),
        }
        quantities = ["error", "true_error", "aleatoric", "epistemic"]
        quantities += ["aleatoric_relative", "epistemic_relative"]
        own = [
            # Noise grows with distance, so this is what `noise_correlation` has to beat.
            RankCorrelation("noise_correlation_of_depth", "predicted", "noise"),
            Means("crps", "width_68", "width_95"),
            Poggi(),
        ]
        super().__init__(metrics, 0.5, threshold, own, Breakdowns(quantities, strata), only)


class EceAndAuse:
    """The `SegmentationSuite` with those two chosen, for plain tensors."""

    def statistics(self, probabilities: Tensor, uncertainty: Tensor, target: Tensor) -> Statistics:
        """From (C, H, W) probabilities, and an uncertainty and labels of (H, W), on any device."""
        if not probabilities.shape[1:] == uncertainty.shape == target.shape:
            shapes = (tuple(x.shape) for x in (probabilities, uncertainty, target))
            raise ValueError("Pass (C, H, W), (H, W) and (H, W), not {}, {} and {}".format(*shapes))
        unused = torch.zeros_like(uncertainty)
        prediction = SegmentationPrediction(unused, uncertainty, unused, probabilities)
        return _of_two(len(probabilities)).statistics(prediction, Truth(target))

    def values(self, total: Statistics) -> dict[str, float]:
        return _of_two(1).values(total)  # neither depends on the classes


@cache
def _of_two(classes: int) -> SegmentationSuite:
    metrics = SegmentationMetrics(list(map(str, range(classes))))
    return SegmentationSuite(metrics, only=("ece", "ause"))


def _first(known: Any, otherwise: Map) -> Map:
    return otherwise if known is None else known
