"""A method's prediction for one image, with its maps of uncertainty."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.likelihoods.families import Family

UNCERTAINTY_KINDS = {"total": "", "aleatoric": "_aleatoric", "epistemic": "_epistemic"}
"""The kinds of uncertainty, each with its suffix in the names of metrics."""
SCORE_PREFIX = "score_"
"""The prefix of the name of a score's map."""
MASKS = "masks"
"""The key of the masks that a method has sampled itself."""
MAPS = "prediction", "aleatoric", "epistemic"
"""The names of the three maps of every `Prediction`."""


@dataclass(frozen=True)
class Prediction:
    """One image's maps, of shape (H, W).

    Uncertainty is an entropy in nats for segmentation, and a variance in square metres for depth.
    """

    prediction: Tensor
    """The class index, or depth in metres."""
    aleatoric: Tensor
    epistemic: Tensor
    diagnostics: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """For segmentation: `logit_variance` over the samples, and the learnt `logit_sigma`. Both are
    means over the classes."""
    bounds: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """At a conformal level: `lower` and `upper` in metres, or the boolean `sets`, (C, H, W)."""
    scores: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """Out-of-distribution maps by name, in any unit. Higher is more uncertain."""
    missing: tuple[str, ...] = field(default=(), kw_only=True)
    """The names in `MAPS` that the method does not give. Those fields hold meaningless values."""

    @staticmethod
    def from_planes(planes: Mapping[str, Tensor]) -> "Prediction":
        """Return the prediction that has these `planes`. Unknown names are ignored."""
        shape = next(iter(planes.values())).shape
        placeholder = torch.tensor(torch.nan).expand(shape)
        return Prediction(
            prediction=planes.get("prediction", placeholder),
            aleatoric=planes.get("aleatoric", placeholder),
            epistemic=planes.get("epistemic", placeholder),
            scores={
                name.removeprefix(SCORE_PREFIX): plane
                for name, plane in planes.items()
                if name.startswith(SCORE_PREFIX)
            },
            missing=tuple(name for name in MAPS if name not in planes),
        )

    @property
    def total(self) -> Tensor:
        """The sum of the aleatoric and the epistemic uncertainty."""
        return self.aleatoric + self.epistemic

    @property
    def expectation(self) -> Tensor:
        """The expected target, (channels, H, W): the depth, or each class's probability."""
        return self.prediction[None]

    @property
    def planes(self) -> dict[str, Tensor]:
        """The maps that the method gives, with the names and the types that they have in a file."""
        planes = {name: getattr(self, name) for name in MAPS if name not in self.missing}
        for name, score in self.scores.items():
            planes[SCORE_PREFIX + name] = score
        return planes

    @property
    def uncertainty_maps(self) -> dict[str, Tensor]:
        """The maps by which pixels and images are ranked: the kinds of uncertainty, and scores."""
        maps = {}
        if not self.missing:
            maps["total"] = self.total
        maps.update(self.planes)
        maps.pop("prediction", None)
        return maps

    @property
    def is_finite(self) -> bool:
        """Whether none of the `planes` holds infinity or NaN."""
        checks = []
        for plane in self.planes.values():
            least, greatest = plane.aminmax()  # both are NaN if any value is
            checks += [least.isfinite(), greatest.isfinite()]
        return bool(torch.stack(checks).all())


@dataclass(frozen=True)
class ClassPrediction(Prediction, ABC):
    """A prediction of classes, with or without their probabilities."""

    @property
    @abstractmethod
    def class_count(self) -> int:
        """The number of classes, C."""

    @property
    @override
    def planes(self) -> dict[str, Tensor]:
        planes = super().planes
        if "prediction" in planes:
            planes["prediction"] = planes["prediction"].to(torch.uint8)
        return planes


@dataclass(frozen=True)
class SegmentationPrediction(ClassPrediction):
    """A prediction of classes, with their probabilities."""

    probabilities: Tensor
    """(C, H, W), the mean over the weight samples."""
    masks: Tensor | None = field(default=None, kw_only=True)
    """(S, H, W) of uint8: the sampled masks, which are kept only to be compared with raters."""

    @property
    @override
    def class_count(self) -> int:
        return len(self.probabilities)

    @property
    @override
    def expectation(self) -> Tensor:
        return self.probabilities


class LabelledPlanes(NamedTuple):
    """What an image's class probabilities say of its labels."""

    probability: Tensor
    """(H, W): the probability of each pixel's label."""
    brier: Tensor
    """(H, W): the squared distance of the probabilities from the one-hot label."""
    histogram: NDArray[np.int64]
    """The counts of every class's probability at every labelled pixel, in equal bins."""


@dataclass(frozen=True)
class ReducedPrediction(ClassPrediction):
    """A prediction of classes that has kept only what the metrics need of their probabilities."""

    classes: int
    confidence: Tensor
    """The probability of the predicted class."""
    labelled: LabelledPlanes | None
    """None if the image had no labels."""

    @property
    @override
    def class_count(self) -> int:
        return self.classes

    @property
    @override
    def expectation(self) -> Tensor:
        """(1, H, W): of the probabilities, only the predicted class's is left."""
        return self.confidence[None]


@dataclass(frozen=True)
class DepthPrediction(Prediction):
    """A prediction of depth, whose distribution is the mixture of the weight samples' own."""

    log_density: Tensor | None = None
    """The mixture's log density at the target, if a target was given."""
    cdf: Tensor | None = None
    """The mixture's distribution function at the target, if a target was given."""
    family: Family = field(default_factory=Family)
    """The family of the samples' distributions."""
