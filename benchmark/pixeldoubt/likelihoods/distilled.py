"""The likelihoods of a student, whose one pass stands in for a teacher's weight samples."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood
from pixeldoubt.likelihoods.distributions import (
    ClassDistribution,
    LocationScale,
    entropy,
    with_moments,
)
from pixeldoubt.likelihoods.families import Family
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood

_SHARE_WEIGHT = 0.1
"""Of the share's loss. The divergence of the probabilities beside it is small, and matters more."""
_LEAST_ENTROPY, _LEAST_SHARE = 1e-30, 1e-4
_STEEPEST = 3.0
_LOG_VARIANCE_BOUNDS = 2 * LOG_SCALE_BOUNDS[0], 2 * LOG_SCALE_BOUNDS[1]


class Lesson(NamedTuple):
    """A teacher's maps of a batch, in nats or in metres and square metres."""

    expectation: Tensor
    """(B, C, H, W) probabilities, or (B, 1, H, W) depth."""
    aleatoric: Tensor
    epistemic: Tensor

    def packed(self) -> Tensor:
        return torch.cat([self.expectation, self.aleatoric[:, None], self.epistemic[:, None]], 1)

    @classmethod
    def unpacked(cls, planes: Tensor) -> Self:
        return cls(planes[:, :-2], planes[:, -2], planes[:, -1])


class Distilled(Likelihood[Any], ABC):
    """It is scored on targets as any likelihood is, but trained on packed lessons."""

    has_epistemic = True
    own_channels: ClassVar[int]
    """So many come last. The others mean what the teacher's first channels do."""

    @staticmethod
    def taught(lessons: Tensor) -> Tensor:
        """Which pixels have a lesson, (B, H, W). The others are NaN."""
        return ~lessons[:, -1].isnan()

    def summed_imitation(self, output: Tensor, lessons: Tensor) -> tuple[Tensor, Tensor]:
        """The loss summed over the pixels that have a lesson, and their count."""
        taught = self.taught(lessons)
        lesson = Lesson.unpacked(lessons.masked_fill(~taught[:, None], 1))
        with torch.autocast(output.device.type, enabled=False):
            losses = self._imitation(self._checked(output), lesson)
        return losses.masked_fill(~taught, 0).sum(), taught.sum()

    @abstractmethod
    def typical_output(self, lesson: Lesson) -> Tensor:
        """A (channels,) output to start from. Only the last `own_channels` matter."""

    @abstractmethod
    def _imitation(self, output: Tensor, lesson: Lesson) -> Tensor:
        """(B, H, W) losses, which are 0 where the maps are the teacher's."""


def _deviance(log_ratio: Tensor) -> Tensor:
    """The gamma deviance, given log(target / estimate).

    It weighs every scale alike, as a ranking does, and is least at the mean of noisy targets.
    A squared error of logarithms would be least below it. Past a ratio of 20 it gets no steeper,
    or a few pixels would throw the network off.
    """
    near = log_ratio.clamp(max=_STEEPEST)
    return near.exp() * (1 + log_ratio - near) - 1 - log_ratio


class DistilledSoftmax(Distilled, SegmentationLikelihood):
    """C logits, and then the logit of the share of their entropy that is epistemic."""

    family = "distilled softmax"
    own_channels = 1

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.channels = classes + 1

    def typical_output(self, lesson: Lesson) -> Tensor:
        share = lesson.epistemic.sum() / (lesson.aleatoric + lesson.epistemic).sum()
        return F.pad(share.logit(1e-4)[None], (self.classes, 0))

    def _share(self, output: Tensor, size: Size) -> Tensor:
        return resample(output[:, -1:].sigmoid(), size)[:, 0]

    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        found = super()._distribution(output, size)
        return replace(found, epistemic=self._share(output, size) * entropy(found.probabilities))

    def _imitation(self, output: Tensor, lesson: Lesson) -> Tensor:
        size, theirs = size_of(lesson.epistemic), lesson.expectation
        ours = resample(self._probabilities(output), size)
        divergence = -(theirs * (ours + 1e-30).log()).sum(1) - entropy(theirs)
        share = lesson.epistemic / (lesson.aleatoric + lesson.epistemic + _LEAST_ENTROPY)
        ratio = (share + _LEAST_SHARE) / (self._share(output, size) + _LEAST_SHARE)
        return divergence + _SHARE_WEIGHT * _deviance(ratio.log())


class DistilledDepth(Distilled, DepthLikelihood):
    """The location, and the logarithms of the aleatoric and of the epistemic variance."""

    channels, own_channels = 3, 2

    @property
    def family(self) -> str:
        return f"distilled {Family(self.shape, self.log_depth).name}"

    def typical_output(self, lesson: Lesson) -> Tensor:
        return self._ideal_output(lesson).transpose(0, 1).flatten(1).median(1).values

    def _ideal_output(self, lesson: Lesson) -> Tensor:
        depth, variances = lesson.expectation, torch.stack(lesson[1:], dim=1)
        variances = variances / depth.square() if self.log_depth else variances
        return torch.cat([self._modelled(depth), _log_variances(variances.log())], dim=1)

    def _of_modelled(self, output: Tensor) -> LocationScale:
        variances = _log_variances(output[:, 1:]).exp()
        found = with_moments(Family(self.shape), output[:, 0], variances.sum(1), variances[:, 1])
        assert isinstance(found, LocationScale)
        return found

    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        errors = replace(self._of_modelled(output), location=torch.zeros_like(residual))
        return -errors.log_density(residual)

    def _imitation(self, output: Tensor, lesson: Lesson) -> Tensor:
        ideal = self._ideal_output(lesson)
        output = self._resampled(output, size_of(ideal))
        divergence = (output[:, 0] - ideal[:, 0]).square() / (2 * ideal[:, 1:].exp().sum(1))
        deviances = _deviance(ideal[:, 1:] - _log_variances(output[:, 1:]))
        return divergence + deviances.sum(1)


def _log_variances(raw: Tensor) -> Tensor:
    return bounded(raw, *_LOG_VARIANCE_BOUNDS)


class DistilledGaussian(DistilledDepth):
    shape = "gaussian"


class DistilledLaplace(DistilledDepth):
    shape = "laplace"
