"""Running a model over the frames of a split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.console import progress_bar
from pixeldoubt.data import Frame, Photo, Protocol, Sample, Spec, Split
from pixeldoubt.data.fingerprint import Fingerprint, combined, fingerprint_of
from pixeldoubt.data.sample import evenly
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.inference import Prediction, Predictor
from pixeldoubt.metrics import DepthMetrics, Metrics, SegmentationMetrics, Statistics
from pixeldoubt.resampling import size_of
from pixeldoubt.runs import Model
from pixeldoubt.targets import Task

_METRICS: dict[Task, Callable[[Spec, Protocol], Metrics[Any]]] = {
    "segmentation": lambda spec, _: SegmentationMetrics(spec.classes, spec.void_classes),
    "depth": lambda _, rules: DepthMetrics(rules.depth_range, rules.average, rules.clamp),
}


def metrics_for(spec: Spec, protocol: Protocol) -> Metrics[Any]:
    return _METRICS[spec.task](spec, protocol)


class NotFiniteError(UserError):
    """Every rank raises it together, so a caller may go on."""


@dataclass(frozen=True)
class Example:
    """An image with its maps, to be looked at."""

    id: str
    image: Photo
    prediction: Prediction
    target: Tensor | None = None


@dataclass(frozen=True)
class Scored:
    statistics: Statistics
    example: Example | None


class Scorer:
    """Scores a split under a protocol. Each rank takes its share, and all get all the results."""

    def __init__(self, split: Split, protocol: Protocol, world: World) -> None:
        self.split, self.protocol, self.world = split, protocol, world
        self.metrics = metrics_for(split.spec, protocol)

    def score(self, model: Model, predictor: Predictor, examples: int = 0) -> list[Scored]:
        """The statistics of every frame, and the maps of some at even steps through the split."""
        frames = self.split.frames
        shown = {frame.id for frame in evenly(self.split.frames, examples)}
        with progress_bar() as progress:
            mine = progress.track(
                self.world.share(frames), description=f"Scoring {self.split.name}"
            )
            results = [self._score(model, predictor, frame, frame.id in shown) for frame in mine]
        results = self.world.gather(results)
        if None in results:
            raise NotFiniteError(
                f"The prediction for '{frames[results.index(None)].id}' is not finite, so training "
                "has diverged. Train again with a lower train.learning_rate."
            )
        return [result for result in results if result]

    def _score(self, model: Model, predictor: Predictor, frame: Frame, show: bool) -> Scored | None:
        sample, target, region = self.read(frame)
        prediction = predictor(model.input(sample.image), frame.id, target)
        if not (prediction.prediction + prediction.total).isfinite().all():
            return None
        unseen = None if sample.unseen is None else region.new_tensor(sample.unseen)
        statistics = self.metrics.statistics(prediction, target, region, unseen)
        if not show:
            return Scored(statistics, None)
        maps = prediction.maps(size_of(target))
        return Scored(statistics, Example(frame.id, sample.image, maps, target.cpu()))

    def check_files(self) -> Fingerprint:
        """Read every frame, so that a bad file stops a long job at its start."""
        frames = self.world.share(self.split.frames)
        return combined(self.world.gather([fingerprint_of(f.id, self.read(f)[0]) for f in frames]))

    def read(self, frame: Frame) -> tuple[Sample, Tensor, Tensor]:
        """A frame, with its target and the mask of the pixels that count, on this rank's device."""
        sample = frame.read()
        target = torch.from_numpy(sample.target).to(self.world.device)
        spec, protocol = self.split.spec, self.protocol
        if spec.size and size_of(target) != spec.size and (protocol.rows or protocol.columns):
            raise UserError(
                f"Frame '{frame.id}' is {target.shape[1]}×{target.shape[0]}, but the crop of the "
                f"{protocol.name} protocol is for {spec.size[1]}×{spec.size[0]}. "
                f"Use a copy of {spec.name} at its own size."
            )
        region = torch.zeros_like(target, dtype=torch.bool)
        region[protocol.region] = True
        return sample, target, region & self.metrics.valid(target)
