"""Every metric of a task: its basic `Metrics`, and the measures that sort or stratify pixels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic

import numpy as np
import torch

from pixeldoubt.common.targets import Task
from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.metrics.base import Curve, Metrics, PredictionT
from pixeldoubt.metrics.breakdowns import BREAKDOWNS, Breakdowns
from pixeldoubt.metrics.correlations import RankCorrelation, ScoreCorrelations
from pixeldoubt.metrics.flagging import FlaggedAnomalies, KeptPixels
from pixeldoubt.metrics.glossary import MEANINGS, choice_of, is_of_task, meaning_of
from pixeldoubt.metrics.measures import NoiseError, PAvPU
from pixeldoubt.metrics.out_of_distribution import COMPARED_MAPS, OutOfDistribution
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import ImageMeasure, Measure, MetricChoice, Pixels, Truth
from pixeldoubt.metrics.ranking import Retention, Sparsification
from pixeldoubt.metrics.reductions import count_of
from pixeldoubt.metrics.sums import Statistics, pooled, ratio

_ONLY_SCORES = "scores/alone"
"""A statistic that marks the images of a method that gives scores and no prediction."""


def checked_choice(names: Collection[str], task: Task) -> MetricChoice:
    """Return the choice of these metrics. Refuse an unknown name, or a list with none of the task.

    Some may be of the other task, so that one list can serve both.
    """
    if isinstance(names, str):
        names = [names]
    for name in names:
        is_metric = name.isidentifier() and meaning_of(name) is not None
        if not is_metric and name != BREAKDOWNS:
            raise unknown_name_error("metric", name, [*MEANINGS, BREAKDOWNS])
    require(
        not names or any(is_of_task(name, task) for name in names),
        f"There is no {', '.join(names)} in {task}. Choose another metric.",
    )
    return MetricChoice(names)


class Suite(Generic[PredictionT]):
    """Every metric of a task.

    Call `statistics` for each image. Then pass them all to `estimate`, or their sum to `values`.
    Each measure's class defines its metrics. The suite itself adds `epistemic_share`, which is
    `epistemic_mean` over the sum of that and `aleatoric_mean`.

    Args:
        metrics: The task's basic metrics.
        pavpu_threshold: The mean of `uncertainty` on validation data.
        task_measures: The measures that only this task has.
        breakdowns: The task's means within strata.
        only: The metrics that are wanted, by name. No work is done for the others.
    """

    task: ClassVar[Task]
    uncertainty: ClassVar[str]
    """The value of the `Pixels` that should be high where a pixel is wrong."""
    power: ClassVar[float]
    """Takes a loss or an uncertainty to the target's units: ½ for depth, whose are squared."""

    def __init__(
        self,
        metrics: Metrics[PredictionT],
        *,
        pavpu_threshold: float | None = None,
        task_measures: Sequence[Measure] = (),
        breakdowns: Breakdowns | None = None,
        only: Collection[str] = (),
    ) -> None:
        self.metrics = metrics
        self.wants = checked_choice(only, self.task)
        self.sparsification = Sparsification(self.power, self.uncertainty)
        self._detectors: list[Measure] = [OutOfDistribution()]
        """The measures that tell out-of-distribution pixels from the others."""
        self._breakdowns = breakdowns

        self.measures: list[Measure] = [
            self.sparsification,
            PAvPU(pavpu_threshold, self.uncertainty),
            RankCorrelation("kind_correlation", "aleatoric", "epistemic"),
            ScoreCorrelations(),
            RankCorrelation("noise_correlation", "aleatoric", "noise"),
            NoiseError(self.power),
            *task_measures,
        ]
        """What is measured for each rater of an image. Add any more before the first image."""
        if breakdowns is not None:
            self.measures.append(breakdowns)
        self.measures += self._detectors

        self.image_measures: list[ImageMeasure] = []
        """What is measured once for each image. Add any before the first image."""

    @property
    def needs_probabilities(self) -> bool:
        """Whether a measure needs every class probability, which a `ReducedPrediction` lacks."""
        return any(measure.needs_probabilities for measure in self.measures)

    def add_threshold(self, map_name: str, value: float) -> None:
        """Add the metrics of a fixed threshold on a map. Call this before the first image."""
        detector = FlaggedAnomalies(map_name, value)
        self._detectors.append(detector)
        self.measures += [KeptPixels(map_name, value), detector]

    def prepared(self, truth: Truth) -> Truth:
        """Return the truth with its strata, which a loader can find ahead of `statistics`."""
        if truth.strata or self._breakdowns is None or not self.wants(BREAKDOWNS):
            return truth
        stratifier = self._breakdowns.stratifier
        return replace(truth, strata=[stratifier.strata_of(rater) for rater in truth.by_rater])

    @torch.no_grad()
    def statistics(self, prediction: PredictionT, truth: Truth) -> Statistics:
        """Return one image's statistics. The work is done on the prediction's device."""
        truth = self.prepared(truth).to(prediction.prediction.device)
        by_rater = [self._rater_statistics(prediction, rater) for rater in truth.by_rater]
        return Packed({**pooled(by_rater), **self._image_statistics(prediction, truth)})

    def in_distribution(self, prediction: PredictionT, truth: Truth) -> Statistics:
        """Return the statistics of an image that serves only as negatives for `ood_*` metrics."""
        no_positives = torch.zeros_like(truth.target, dtype=torch.bool)
        truth = Truth(truth.target, truth.region, unseen=no_positives, raters=truth.raters)
        by_rater = [
            statistics_of(self._detectors, self._map_pixels(prediction, rater))
            for rater in truth.by_rater
        ]
        of_image = self._image_statistics(prediction, replace(truth, raters=()))
        return Packed({**pooled(by_rater), **of_image})

    def completed(
        self, images: list[Statistics], gather: Callable[[list[Any]], list[Any]]
    ) -> list[Statistics]:
        """Return the images' statistics, with any that need every image to be known first.

        Args:
            images: The statistics from all ranks.
            gather: Joins a list from this rank to those of the others. Every rank must call this.
        """
        return images

    def values(self, total: Statistics) -> dict[str, float]:
        """Return the wanted metrics, from statistics summed over images. NaN means undefined."""
        return self.chosen(self._all_values(total))

    def chosen(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the entries of the metrics that are wanted, and those of any plug-in."""
        if not self.wants.names:
            return values
        chosen = {}
        for name, value in values.items():
            choice = choice_of(name)
            if choice is None or choice in self.wants.names:
                chosen[name] = value
        return chosen

    def curves(self, total: Statistics) -> tuple[list[Curve], list[Retention]]:
        """Return the reliability curves and the sparsification curves."""
        return self.metrics.curves(total), self.sparsification.curves(total)

    def _rater_statistics(self, prediction: PredictionT, truth: Truth) -> Statistics:
        """Return an image's statistics against one target."""
        sums: dict[str, Any]
        if "prediction" in prediction.missing:
            pixels = self._map_pixels(prediction, truth)
            sums = {"pixels": count_of(pixels.valid), _ONLY_SCORES: np.int64(1)}
            measures = self._measures_of_scores()
        else:
            pixels = self.metrics.pixels(prediction, truth, self.wants)
            pixels.check()
            sums = self.metrics.sums(pixels)
            measures = self.measures
        return sums | statistics_of(measures, pixels)

    def _image_statistics(self, prediction: PredictionT, truth: Truth) -> Statistics:
        sums: dict[str, Any] = {}
        for measure in self.image_measures:
            sums |= measure.statistics(prediction, truth)
        return sums

    def _map_pixels(self, prediction: PredictionT, truth: Truth) -> Pixels:
        """Return the method's maps as `Pixels`, without any value that needs a prediction."""
        valid = self.metrics.counted(truth.target, truth.region)
        return Pixels(prediction, truth, valid, self.wants)

    def _measures_of_scores(self) -> list[Measure]:
        return [measure for measure in self.measures if not measure.needs_prediction]

    def _all_values(self, total: Statistics) -> dict[str, float]:
        """Return every metric that the statistics allow, whether or not it is wanted."""
        if _ONLY_SCORES in total:
            return values_of(self._measures_of_scores(), total)
        values = self.metrics.values(total)
        values |= values_of([*self.measures, *self.image_measures], total)

        # Images without targets are described by their uncertainty alone.
        if total["pixels"] == 0:
            for name in COMPARED_MAPS:
                if f"{name}_unseen" in values:
                    values[f"{name}_mean"] = values[f"{name}_unseen"]

        epistemic = values["epistemic_mean"]
        values["epistemic_share"] = ratio(epistemic, values["aleatoric_mean"] + epistemic)
        return values


def statistics_of(measures: Sequence[Measure], pixels: Pixels) -> dict[str, Any]:
    """Return one image's statistics for several measures."""
    sums: dict[str, Any] = {}
    for measure in measures:
        sums |= measure.statistics(pixels)
    return sums


def values_of(measures: Sequence[Measure | ImageMeasure], total: Statistics) -> dict[str, float]:
    """Return the metrics of several measures, from statistics summed over images."""
    values: dict[str, float] = {}
    for measure in measures:
        values |= measure.values(total)
    return values
