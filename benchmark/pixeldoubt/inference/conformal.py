"""Depth intervals and class sets, by conformal risk control (Angelopoulos et al. 2024).

The pixels of an image are not exchangeable, so the image is the unit, and its loss is the share of
its valid pixels that their sets miss. For a new image that is exchangeable with the n calibration
images, the expected coverage is then at least the level, and at most about 2/(n + 1) above it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import Task
from pixeldoubt.inference.prediction import DepthPrediction, Prediction, SegmentationPrediction

PredictionT = TypeVar("PredictionT", bound=Prediction)

THRESHOLDS = np.geomspace(1e-7, 1e5, 8192)
"""Those that are tried, 0.34% apart. A fixed grid lets every pixel count, in flat memory."""


def miss_rates(scores: Tensor) -> NDArray[np.float64]:
    """At each of the thresholds, the share of one image's scores, (N,), that lie above it."""
    ordered = np.sort(scores.cpu().numpy())
    return 1 - np.searchsorted(ordered, THRESHOLDS, side="right") / len(ordered)


def thresholds_for(
    images: Sequence[NDArray[np.float64]], levels: Sequence[float]
) -> list[float | None]:
    """For each level, the least threshold that keeps the promise. None if there is none.

    Args:
        images: The `miss_rates` of each calibration image.
    """
    risk = (np.sum(images, axis=0) + 1) / (len(images) + 1)  # as if the new image missed all
    allowed = (THRESHOLDS[risk <= 1 - level + 1e-12] for level in levels)
    return [float(each[0]) if len(each) else None for each in allowed]


def images_needed(level: float) -> int:
    return math.ceil(level / (1 - level) - 1e-9)


@dataclass(frozen=True)
class Conformal(ABC, Generic[PredictionT]):
    """A pixel's set holds every value whose score is at most the threshold."""

    threshold: float
    measures: ClassVar[tuple[str, ...]]
    """The names of the `sizes`."""

    @staticmethod
    @abstractmethod
    def scores(prediction: PredictionT, target: Tensor) -> Tensor:
        """How badly the target conforms at each pixel. Where there is none, this is anything."""

    @abstractmethod
    def bounds(self, prediction: PredictionT) -> dict[str, Tensor]:
        """The sets, as maps."""

    @abstractmethod
    def sizes(self, prediction: PredictionT) -> tuple[Tensor, ...]:
        """(H, W) measures of how much the sets say."""


class ClassSets(Conformal[SegmentationPrediction]):
    """The predicted class, and any other whose probability is high enough (Sadinle et al. 2019).

    Without the first, a set would be empty just where the model is least sure.
    """

    measures = "set_size", "empty"

    @staticmethod
    def scores(prediction: SegmentationPrediction, target: Tensor) -> Tensor:
        labels = target.long().clamp(0, len(prediction.probabilities) - 1)
        scores = -to_widest_float(prediction.probabilities.gather(0, labels[None])[0]).log()
        return scores.masked_fill(labels == prediction.prediction, 0)

    def bounds(self, prediction: SegmentationPrediction) -> dict[str, Tensor]:
        least = math.exp(-self.threshold)
        sets = torch.stack([to_widest_float(plane) >= least for plane in prediction.probabilities])
        return {"sets": sets.scatter_(0, prediction.prediction[None], True)}

    def sizes(self, prediction: SegmentationPrediction) -> tuple[Tensor, ...]:
        count = self.bounds(prediction)["sets"].sum(0)
        return count, count == 0


class DepthIntervals(Conformal[DepthPrediction]):
    """So many total standard deviations on either side: of log depth, if that is modelled."""

    measures = ("width",)

    @staticmethod
    def scores(prediction: DepthPrediction, target: Tensor) -> Tensor:
        depth, truth = to_widest_float(prediction.prediction), to_widest_float(target)
        gap = depth * (truth / depth).log() if prediction.family.logarithmic else truth - depth
        return gap.abs() / to_widest_float(prediction.total).sqrt().clamp(
            min=torch.finfo(gap.dtype).tiny
        )

    def bounds(self, prediction: DepthPrediction) -> dict[str, Tensor]:
        depth, half = prediction.prediction, self.threshold * prediction.total.sqrt()
        if prediction.family.logarithmic:
            return {"lower": depth * (-half / depth).exp(), "upper": depth * (half / depth).exp()}
        return {"lower": (depth - half).clamp(min=0), "upper": (depth + half).clamp(min=0)}

    def sizes(self, prediction: DepthPrediction) -> tuple[Tensor, ...]:
        bounds = self.bounds(prediction)
        return (bounds["upper"] - bounds["lower"],)


CONFORMAL: dict[Task, type[Conformal[Any]]] = {"segmentation": ClassSets, "depth": DepthIntervals}
