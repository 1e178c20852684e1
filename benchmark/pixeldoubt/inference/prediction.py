"""What a method says about an image."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pixeldoubt.likelihoods.families import Family

KINDS = {"total": "", "aleatoric": "_aleatoric", "epistemic": "_epistemic"}
"""The kinds of uncertainty, each with its suffix in the names of metrics."""
SCORE = "score_"
"""How the name of a score's map begins."""
NOVELTY = "novelty"
"""The name of a run's default score."""
MASKS = "masks"
"""The key of the masks that a method has sampled itself."""
MAPS = "prediction", "aleatoric", "epistemic"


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
    scores: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """By name, in any unit. Higher is more doubtful."""
    missing: tuple[str, ...] = field(default=(), kw_only=True)
    """Those of the three maps that the method does not give. They mean nothing."""

    @staticmethod
    def of(planes: Mapping[str, Tensor]) -> "Prediction":
        """From its `planes`, which may have others beside them."""
        scores = {k.removeprefix(SCORE): x for k, x in planes.items() if k.startswith(SCORE)}
        nothing = torch.tensor(torch.nan).expand(next(iter(planes.values())).shape)
        missing = tuple(name for name in MAPS if name not in planes)
        return Prediction(*(planes.get(x, nothing) for x in MAPS), scores=scores, missing=missing)

    @property
    def total(self) -> Tensor:
        return self.aleatoric + self.epistemic

    @property
    def expectation(self) -> Tensor:
        """Of the target, as planes: the depth, or each class's probability."""
        return self.prediction[None]

    @property
    def planes(self) -> dict[str, Tensor]:
        """The maps that the method gives, by the names and in the types of a file."""
        planes = {name: getattr(self, name) for name in MAPS if name not in self.missing}
        return planes | {SCORE + name: score for name, score in self.scores.items()}

    @property
    def uncertainty_maps(self) -> dict[str, Tensor]:
        """Those by which pixels and images are ranked: the kinds of uncertainty, and the scores."""
        planes = ({} if self.missing else {"total": self.total}) | self.planes
        return {name: plane for name, plane in planes.items() if name != "prediction"}

    @property
    def is_finite(self) -> bool:
        ends = [end.isfinite() for plane in self.planes.values() for end in plane.aminmax()]
        return bool(torch.stack(ends).all())


@dataclass(frozen=True)
class SegmentationPrediction(Prediction):
    probabilities: Tensor
    """(C, H, W), the mean over the weight samples."""
    masks: Tensor | None = field(default=None, kw_only=True)
    """(S, H, W) of uint8: the sampled masks, which are kept only to be set against raters."""

    @property
    def expectation(self) -> Tensor:
        return self.probabilities

    @property
    def planes(self) -> dict[str, Tensor]:
        return {k: x.to(torch.uint8) if k == "prediction" else x for k, x in super().planes.items()}


@dataclass(frozen=True)
class DepthPrediction(Prediction):
    """With a target, it also holds the mixture of the samples' distributions at that target."""

    log_density: Tensor | None = None
    cdf: Tensor | None = None
    family: Family = field(default_factory=Family)
    """Of the samples' distributions."""
