"""What a method says about an image."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from pixeldoubt.likelihoods.families import Family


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

    @property
    def planes(self) -> dict[str, Tensor]:
        """The three maps by name, in the types in which they are stored."""
        return {name: getattr(self, name) for name in ("prediction", "aleatoric", "epistemic")}


@dataclass(frozen=True)
class SegmentationPrediction(Prediction):
    probabilities: Tensor
    """(C, H, W), the mean over the weight samples."""

    @property
    def expectation(self) -> Tensor:
        return self.probabilities

    @property
    def planes(self) -> dict[str, Tensor]:
        return super().planes | {"prediction": self.prediction.to(torch.uint8)}


@dataclass(frozen=True)
class DepthPrediction(Prediction):
    """With a target, it also holds the mixture of the samples' distributions at that target."""

    log_density: Tensor | None = None
    cdf: Tensor | None = None
    family: Family = field(default_factory=Family)
    """Of the samples' distributions."""
