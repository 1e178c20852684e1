"""The one loop: each frame of a split is read, predicted, and reduced to its statistics."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.overlap import ahead
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import MISSING, Task
from pixeldoubt.data import Frame, Photo, Protocol, Sample, Spec, Split
from pixeldoubt.data.survey import Survey, reading_of, survey_of
from pixeldoubt.distributed import World
from pixeldoubt.errors import DivergedError, UserError
from pixeldoubt.evaluation.examples import thinned
from pixeldoubt.evaluation.gallery import Gallery
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics import (
    DepthMetrics,
    DepthSuite,
    Metrics,
    SegmentationMetrics,
    SegmentationSuite,
    Statistics,
    Suite,
    Truth,
)
from pixeldoubt.metrics.anomalies import AnomalySuite
from pixeldoubt.metrics.base import Faults
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.sums import pooled

Predict = Callable[[Photo, str, Tensor], Prediction]
"""From an image, its id and its target, as a method is called."""
Reduce = Callable[[Any, Truth], Statistics]

_SUITES: dict[Task, Callable[..., Suite[Any]]] = {
    "segmentation": lambda spec, _, threshold, shares, only: SegmentationSuite(
        SegmentationMetrics(spec.classes, spec.void_classes), threshold, shares, only
    ),
    "depth": lambda _, rules, threshold, __, only: DepthSuite(
        DepthMetrics(rules.depth_range, rules.average, rules.clamp), threshold, only
    ),
}


def suite_for(
    spec: Spec,
    protocol: Protocol,
    threshold: float | None = None,
    shares: Sequence[float] = (),
    only: Collection[str] = (),
) -> Suite[Any]:
    if protocol.least_components:
        return AnomalySuite(protocol.least_components, only)
    return _SUITES[spec.task](spec, protocol, threshold, shares, only)


def metrics_for(spec: Spec, protocol: Protocol) -> Metrics[Any]:
    return suite_for(spec, protocol).metrics


class Scorer:
    """Scores a split under a protocol. Each rank takes its share, and all get all the results."""

    def __init__(self, split: Split, protocol: Protocol, world: World) -> None:
        self.split, self.protocol, self.world = split, protocol, world
        self.metrics = metrics_for(split.spec, protocol)

    def score(
        self,
        predict: Predict,
        reduce: Reduce | None = None,
        gallery: Gallery | None = None,
        prepare: Callable[[Truth], Truth] = lambda truth: truth,
    ) -> list[Statistics]:
        """The statistics of every frame.

        Args:
            reduce: By default, to the statistics of the task's own `Metrics`.
            gallery: It is offered each of this rank's frames.
            prepare: Work on the ground truth, for the thread that reads the next frame.
        """
        frames, reduce = self.split.frames, reduce or self._own_statistics

        def load(frame: Frame) -> tuple[Sample, Truth]:
            sample = frame.read()
            return sample, prepare(self._truth(frame, sample))

        with progress_bar() as progress:
            mine = self.world.share(frames)
            tracked = progress.track(mine, description=f"Scoring {self.split.name}")
            results = [
                self._score(predict, reduce, frame, *loaded, gallery)
                for frame, loaded in zip(tracked, ahead(load, mine), strict=True)
            ]
        results = self.world.gather(results)
        if failed := [x.id for x, result in zip(frames, results, strict=True) if result is None]:
            raise DivergedError(
                f"The prediction for '{failed[0]}' is not finite, so training "
                "has diverged. Train again with a lower train.learning_rate."
            )
        return [result for result in results if result is not None]

    def _own_statistics(self, prediction: Prediction, truth: Truth) -> Statistics:
        parts = [self.metrics.statistics(prediction, x.target, x.region) for x in truth.by_rater]
        return Packed(pooled(parts)) if parts[1:] else parts[0]

    def _score(
        self,
        predict: Predict,
        reduce: Reduce,
        frame: Frame,
        sample: Sample,
        truth: Truth,
        gallery: Gallery | None,
    ) -> Statistics | None:
        scored, _ = self._scored(truth := truth.to(self.world.device))
        prediction = predict(sample.image, frame.id, scored)
        if not prediction.is_finite:
            return None
        statistics = reduce(prediction, truth)
        if self.split.spec.is_anomaly:  # what it predicts is of other classes than these
            prediction = replace(prediction, missing=("prediction", *prediction.missing))
        if gallery:
            raters = dict(zip(sample.raters, truth.raters, strict=True))
            faults = self.metrics.faults(prediction, truth) if gallery.extremes else Faults()
            example = partial(thinned, frame.id, sample.image, prediction, scored, raters)
            gallery.offer(frame.id, faults, example)
        return statistics

    @cached_property
    def survey(self) -> Survey:
        """Read every frame, so that a bad file stops a long job at its start."""
        frames = self.world.share(self.split.frames)
        mine = [reading_of(self.split.spec, frame, self.read(frame)[0]) for frame in frames]
        return survey_of(self.split, self.world.gather(mine))

    def read(self, frame: Frame) -> tuple[Sample, Tensor, Tensor]:
        """A frame, its target at the pixels that count, and their mask, on this rank's device."""
        sample = frame.read()
        truth = self._truth(frame, sample)
        return sample, *self._scored(Truth(truth.target, truth.region).to(self.world.device))

    def region(self, sample: Sample) -> Tensor:
        """What both the protocol and the data set let count, with a target or without."""
        return self._region(sample).to(self.world.device)

    def _region(self, sample: Sample) -> Tensor:
        region = torch.zeros(sample.target.shape, dtype=torch.bool)
        region[self.protocol.region] = True
        return region if sample.region is None else region & torch.from_numpy(sample.region)

    def _truth(self, frame: Frame, sample: Sample) -> Truth:
        """On the host."""
        target, spec, protocol = torch.from_numpy(sample.target), self.split.spec, self.protocol
        if spec.size and size_of(target) != spec.size and (protocol.rows or protocol.columns):
            raise UserError(
                f"Frame '{frame.id}' is {target.shape[1]}×{target.shape[0]}, but the crop of the "
                f"{protocol.name} protocol is for {spec.size[1]}×{spec.size[0]}. "
                f"Use a copy of {spec.name} at its own size."
            )
        known = sample.unseen, sample.noise, sample.true_labels, sample.true_depth
        region, raters = self._region(sample), list(map(torch.from_numpy, sample.raters.values()))
        return Truth(target, None if region.all() else region, *known, raters)

    def _scored(self, truth: Truth) -> tuple[Tensor, Tensor]:
        valid = self.metrics.counted(truth.target, truth.region)
        return truth.target.masked_fill(~valid, MISSING[self.split.spec.task]), valid
