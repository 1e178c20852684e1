"""What a method says about an image."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from pixeldoubt.likelihoods.families import Family
from pixeldoubt.resampling import Size, resample


@dataclass(frozen=True)
class Prediction:
    """Maps of shape (H, W). Uncertainty is entropy in nats, or variance in square metres."""

    prediction: Tensor
    """The class index, or depth in metres."""
    aleatoric: Tensor
    epistemic: Tensor
    diagnostics: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """For segmentation, `logit_variance` over the samples and the learnt `logit_sigma`, as means
    over the classes."""
    bounds: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """At a conformal level: `lower` and `upper` in metres, or the boolean `sets`, (C, H, W)."""

    @property
    def total(self) -> Tensor:
        return self.aleatoric + self.epistemic

    @property
    def expectation(self) -> Tensor:
        """Of the target, as planes: the depth, or each class's probability."""
        return self.prediction[None]

    def maps(self, size: Size) -> "Prediction":
        """The maps alone, on the CPU and on a grid of this size. Their units do not change."""
        return Prediction(
            self._resized_prediction(size).cpu(),
            resized(self.aleatoric, size).cpu(),
            resized(self.epistemic, size).cpu(),
        )

    def _resized_prediction(self, size: Size) -> Tensor:
        return resized(self.prediction, size)


@dataclass(frozen=True)
class SegmentationPrediction(Prediction):
    probabilities: Tensor
    """(C, H, W), the mean over the weight samples."""

    @property
    def expectation(self) -> Tensor:
        return self.probabilities

    def _resized_prediction(self, size: Size) -> Tensor:
        # A class at a time, since all the probabilities of a camera's photo fill gigabytes.
        best = self.probabilities.new_zeros(size)
        labels = torch.zeros_like(best, dtype=torch.uint8)
        for label, plane in enumerate(self.probabilities):
            probability = resized(plane, size)
            labels.masked_fill_(probability > best, label)
            best = torch.maximum(best, probability)
        return labels


@dataclass(frozen=True)
class DepthPrediction(Prediction):
    """With a target, it also holds the mixture of the samples' distributions at that target."""

    log_density: Tensor | None = None
    cdf: Tensor | None = None
    family: Family = field(default_factory=Family)
    """Of the samples' distributions."""


def resized(plane: Tensor, size: Size) -> Tensor:
    return resample(plane[None, None], size)[0, 0]
