"""A split under a protocol: its frames, with the ground truth at the pixels that count."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import MISSING
from pixeldoubt.data import Frame, Protocol, Sample, Split
from pixeldoubt.data.checks.survey import Survey, reading_of, survey_of
from pixeldoubt.data.shifts import at_most
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation.suites import metrics_for
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics import Statistics, Truth
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.sums import pooled


class ScoredSample(NamedTuple):
    """A frame that has been read. Its tensors are (H, W), on the rank's device."""

    sample: Sample
    target: Tensor
    """The target, with a void label or a hole at every pixel that does not count."""
    valid: Tensor
    """The pixels that count."""


class ScoredSplit:
    """A split, the protocol that says which of its pixels count, and the ranks that share it."""

    def __init__(self, split: Split, protocol: Protocol, world: World) -> None:
        self.split = split
        self.protocol = protocol
        self.world = world
        self.metrics = metrics_for(split.spec, protocol)
        """The task's basic metrics, which are cheap enough for validation during training."""

    def limited(self, limit: int | None) -> "ScoredSplit":
        """Return the split with at most so many frames, at even steps."""
        return ScoredSplit(at_most(self.split, limit), self.protocol, self.world)

    @property
    def own_frames(self) -> list[Frame]:
        """This rank's share of the frames."""
        return self.world.share(self.split.frames)

    @cached_property
    def survey(self) -> Survey:
        """A survey of every frame, so that a bad file stops a long job at its start.

        Every rank must ask for it.
        """
        spec = self.split.spec
        frames = self.own_frames
        samples = prefetched(lambda frame: frame.read(), frames)
        readings = []
        for frame, sample in zip(frames, samples, strict=True):
            self.truth(frame, sample)  # refuses a frame that the protocol's crop does not fit
            readings.append(reading_of(spec, frame, sample))
        return survey_of(self.split, self.world.gather(readings))

    def read(self, frame: Frame) -> ScoredSample:
        """Read a frame, and find the pixels that count."""
        sample = frame.read()
        truth = self.truth(frame, sample)
        on_device = Truth(truth.target, truth.region).to(self.world.device)
        valid = self.metrics.counted(on_device.target, on_device.region)
        return ScoredSample(sample, self.scored_target(on_device), valid)

    def truth(self, frame: Frame, sample: Sample) -> Truth:
        """Return all the ground truth of a frame, on the CPU."""
        spec = self.split.spec
        target = torch.from_numpy(sample.target)
        is_cropped = self.protocol.rows or self.protocol.columns
        if is_cropped and spec.size and size_of(target) != spec.size:
            raise UserError(
                f"Frame '{frame.id}' is {target.shape[1]}×{target.shape[0]}, but the crop of the "
                f"{self.protocol.name} protocol is for {spec.size[1]}×{spec.size[0]}. "
                f"Use a copy of {spec.name} at its own size."
            )
        region = self.region(sample)
        return Truth(
            target,
            None if region.all() else region,
            sample.unseen,
            sample.noise,
            sample.true_labels,
            sample.true_depth,
            [torch.from_numpy(labels) for labels in sample.raters.values()],
        )

    def region(self, sample: Sample) -> Tensor:
        """Return the (H, W) pixels that both the protocol and the data set let count, on the CPU.

        Unlike `ScoredSample.valid`, they include pixels without a target.
        """
        region = torch.zeros(sample.target.shape, dtype=torch.bool)
        region[self.protocol.region] = True
        if sample.region is not None:
            region &= torch.from_numpy(sample.region)
        return region

    def scored_target(self, truth: Truth) -> Tensor:
        """Return the target with a void label or a hole at every pixel that does not count."""
        valid = self.metrics.counted(truth.target, truth.region)
        return truth.target.masked_fill(~valid, MISSING[self.split.spec.task])

    def basic_statistics(self, prediction: Prediction, truth: Truth) -> Statistics:
        """Return one image's sums for the basic `metrics`, pooled over its raters."""
        per_rater = [
            self.metrics.statistics(prediction, rater.target, rater.region)
            for rater in truth.by_rater
        ]
        return per_rater[0] if len(per_rater) == 1 else Packed(pooled(per_rater))
