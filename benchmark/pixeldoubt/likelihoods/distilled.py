"""The likelihoods of a distilled student, whose one pass stands in for a teacher's many."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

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

_SHARE_LOSS_WEIGHT = 0.1
"""The weight of the epistemic share's loss. The KL term beside it is small, and matters more."""
_TINY = 1e-30
"""Added to a probability or an entropy, to keep its logarithm or its reciprocal finite."""
_MIN_SHARE = 1e-4
_MAX_CURVED_LOG_RATIO = 3.0
"""Past this log ratio, which is a ratio of 20, the gamma deviance goes on as a straight line."""
_LOG_VARIANCE_BOUNDS = (2 * LOG_SCALE_BOUNDS[0], 2 * LOG_SCALE_BOUNDS[1])


class TeacherMaps(NamedTuple):
    """A teacher's maps of a batch, which are its student's targets."""

    expectation: Tensor
    """(B, C, H, W) probabilities, or (B, 1, H, W) depth in metres."""
    aleatoric: Tensor
    """(B, H, W), in nats or in square metres."""
    epistemic: Tensor
    """(B, H, W), in nats or in square metres."""

    def packed(self) -> Tensor:
        """Return the maps as one (B, C + 2, H, W) tensor, to stand for a batch's targets."""
        return torch.cat([self.expectation, self.aleatoric[:, None], self.epistemic[:, None]], 1)

    @classmethod
    def unpacked(cls, packed: Tensor) -> Self:
        """Return the maps that `packed` put into one tensor."""
        return cls(expectation=packed[:, :-2], aleatoric=packed[:, -2], epistemic=packed[:, -1])


class Distilled(Likelihood[Any], ABC):
    """A student's likelihood: trained on a teacher's maps, but scored on targets as any other."""

    has_epistemic = True
    own_channels: ClassVar[int]
    """The number of last channels that are new. The others are the teacher's first channels."""

    @staticmethod
    def has_teacher_maps(packed_maps: Tensor) -> Tensor:
        """Return the (B, H, W) mask of the pixels that have a teacher's maps. Others hold NaN."""
        return ~packed_maps[:, -1].isnan()

    def summed_distillation_loss(
        self, output: Tensor, packed_maps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the distillation loss summed over the pixels that have maps, and their number."""
        valid = self.has_teacher_maps(packed_maps)
        # Masking the loss is not enough: a NaN map would reach the gradient as 0 × NaN.
        teacher = TeacherMaps.unpacked(packed_maps.masked_fill(~valid[:, None], 1))
        with torch.autocast(output.device.type, enabled=False):
            losses = self._distillation_losses(self._checked(output), teacher)
        return losses.masked_fill(~valid, 0).sum(), valid.sum()

    @abstractmethod
    def typical_output(self, teacher: TeacherMaps) -> Tensor:
        """Return a (channels,) output to start from. Only the last `own_channels` matter."""

    @abstractmethod
    def _distillation_losses(self, output: Tensor, teacher: TeacherMaps) -> Tensor:
        """Return the (B, H, W) losses, which are 0 where the student's maps are the teacher's."""


class DistilledSoftmax(Distilled, SegmentationLikelihood):
    """A student of segmentation, which predicts how much of its entropy is epistemic.

        loss = KL(teacher's p ‖ p) + 0.1·D(teacher's s / s)

    The channels are C logits, whose softmax is p, and then the logit of s, the epistemic share of
    the entropy. D(r) = r − 1 − log r is the gamma deviance.
    """

    family = "distilled softmax"
    own_channels = 1

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.channels = classes + 1

    @override
    def typical_output(self, teacher: TeacherMaps) -> Tensor:
        share = teacher.epistemic.sum() / (teacher.aleatoric + teacher.epistemic).sum()
        share_logit = share.logit(eps=_MIN_SHARE)
        return F.pad(share_logit[None], (self.classes, 0))

    def _epistemic_share(self, output: Tensor, size: Size) -> Tensor:
        """Return the (B, H, W) share of the entropy that is epistemic, from 0 to 1."""
        return resample(output[:, -1:].sigmoid(), size)[:, 0]

    @override
    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        distribution = super()._distribution(output, size)
        epistemic = self._epistemic_share(output, size) * entropy(distribution.probabilities)
        return replace(distribution, epistemic=epistemic)

    @override
    def _distillation_losses(self, output: Tensor, teacher: TeacherMaps) -> Tensor:
        size = size_of(teacher.epistemic)
        probabilities = resample(self._probabilities(output), size)
        cross_entropy = -(teacher.expectation * (probabilities + _TINY).log()).sum(1)
        divergence = cross_entropy - entropy(teacher.expectation)

        teacher_share = teacher.epistemic / (teacher.aleatoric + teacher.epistemic + _TINY)
        student_share = self._epistemic_share(output, size)
        ratio = (teacher_share + _MIN_SHARE) / (student_share + _MIN_SHARE)
        return divergence + _SHARE_LOSS_WEIGHT * _gamma_deviance(ratio.log())


class DistilledDepth(Distilled, DepthLikelihood):
    """A student of depth, which predicts both of its teacher's variances.

        loss = (μ − μ*)² / 2(a* + e*) + D(a*/a) + D(e*/e)

    The channels are the location μ, the logarithm of the aleatoric variance a, and the logarithm
    of the epistemic variance e. A star marks the teacher's values. D(r) = r − 1 − log r is the
    gamma deviance. Against ground truth, the loss is the negative log density at variance a + e.
    """

    channels = 3
    own_channels = 2

    @property
    @override
    def family(self) -> str:
        return f"distilled {Family(self.shape, self.log_depth).name}"

    @override
    def typical_output(self, teacher: TeacherMaps) -> Tensor:
        by_channel = self._ideal_output(teacher).transpose(0, 1).flatten(1)
        return by_channel.median(1).values

    def _ideal_output(self, teacher: TeacherMaps) -> Tensor:
        """Return the (B, 3, H, W) output that would give exactly the teacher's maps."""
        depth = teacher.expectation
        variances = torch.stack([teacher.aleatoric, teacher.epistemic], dim=1)
        if self.log_depth:
            variances = variances / depth.square()  # by the delta method
        return torch.cat([self._modelled(depth), _bounded_log_variances(variances.log())], dim=1)

    @override
    def _of_modelled(self, output: Tensor) -> LocationScale:
        variances = _bounded_log_variances(output[:, 1:]).exp()
        distribution = with_moments(
            Family(self.shape),
            mean=output[:, 0],
            variance=variances.sum(1),
            epistemic=variances[:, 1],
        )
        assert isinstance(distribution, LocationScale)
        return distribution

    @override
    def _loss(self, residual: Tensor, output: Tensor) -> Tensor:
        centred = replace(self._of_modelled(output), location=torch.zeros_like(residual))
        return -centred.log_density(residual)

    @override
    def _distillation_losses(self, output: Tensor, teacher: TeacherMaps) -> Tensor:
        ideal = self._ideal_output(teacher)
        output = self._resampled(output, size_of(ideal))
        teacher_variance = ideal[:, 1:].exp().sum(1)
        location_loss = (output[:, 0] - ideal[:, 0]).square() / (2 * teacher_variance)
        variance_losses = _gamma_deviance(ideal[:, 1:] - _bounded_log_variances(output[:, 1:]))
        return location_loss + variance_losses.sum(1)


class DistilledGaussian(DistilledDepth):
    """A student of depth that gives a Gaussian. `DistilledDepth` has its loss and channels."""

    shape = "gaussian"


class DistilledLaplace(DistilledDepth):
    """A student of depth that gives a Laplace. `DistilledDepth` has its loss and channels."""

    shape = "laplace"


def _gamma_deviance(log_ratio: Tensor) -> Tensor:
    """Return r − 1 − log r, given log r, where r = target / estimate.

    The deviance weighs every scale alike, as a ranking does, and is least at the mean of noisy
    targets. A squared error of logarithms would be least below that mean. Past r = 20 the deviance
    follows its tangent, or a few pixels would throw the network off.
    """
    clamped = log_ratio.clamp(max=_MAX_CURVED_LOG_RATIO)
    ratio = clamped.exp() * (1 + log_ratio - clamped)
    return ratio - 1 - log_ratio


def _bounded_log_variances(log_variances: Tensor) -> Tensor:
    return bounded(log_variances, *_LOG_VARIANCE_BOUNDS)
