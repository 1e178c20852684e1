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
from typing_extensions import override

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.targets import Task
from pixeldoubt.inference.prediction import DepthPrediction, Prediction, SegmentationPrediction

PredictionT = TypeVar("PredictionT", bound=Prediction)

THRESHOLDS = np.geomspace(1e-7, 1e5, 8192)
"""The candidate thresholds, 0.34% apart. A fixed grid lets every pixel count, in flat memory."""


def miss_rates(scores: Tensor) -> NDArray[np.float64]:
    """Return the share of one image's (N,) scores that lie above each of the `THRESHOLDS`."""
    ordered = np.sort(scores.cpu().numpy())
    return 1 - np.searchsorted(ordered, THRESHOLDS, side="right") / len(ordered)


def thresholds_for(
    images: Sequence[NDArray[np.float64]], levels: Sequence[float]
) -> list[float | None]:
    """Return the least threshold that guarantees each level of coverage, or None if none does.

    Args:
        images: The `miss_rates` of each calibration image.
    """
    risks = (np.sum(images, axis=0) + 1) / (len(images) + 1)  # as if the new image missed all
    thresholds: list[float | None] = []
    for level in levels:
        sufficient = THRESHOLDS[risks <= 1 - level + 1e-12]  # a tie must survive rounding
        thresholds.append(float(sufficient[0]) if len(sufficient) > 0 else None)
    return thresholds


def images_needed(level: float) -> int:
    """Return the fewest calibration images that can guarantee a level: 1/(n + 1) ≤ 1 − level."""
    return math.ceil(level / (1 - level) - 1e-9)  # a whole number must survive rounding


@dataclass(frozen=True)
class Conformal(ABC, Generic[PredictionT]):
    """Prediction sets. A pixel's set holds every value whose score is at most the threshold."""

    threshold: float
    measures: ClassVar[tuple[str, ...]]
    """The names of the maps that `sizes` returns."""

    @staticmethod
    @abstractmethod
    def scores(prediction: PredictionT, target: Tensor) -> Tensor:
        """Return the (H, W) nonconformity scores of a target. They mean nothing at its holes."""

    @abstractmethod
    def bounds(self, prediction: PredictionT) -> dict[str, Tensor]:
        """Return the sets as maps, in the form of `Prediction.bounds`."""

    @abstractmethod
    def sizes(self, prediction: PredictionT) -> tuple[Tensor, ...]:
        """Return (H, W) measures of how large the sets are."""


class ClassSets(Conformal[SegmentationPrediction]):
    """Sets of the predicted class, and any other that is likely enough (Sadinle et al. 2019).

    A class's score is −log p. The predicted class scores 0, or a set would be empty just where the
    model is least sure.
    """

    measures = "set_size", "empty"

    @staticmethod
    @override
    def scores(prediction: SegmentationPrediction, target: Tensor) -> Tensor:
        labels = target.long().clamp(0, len(prediction.probabilities) - 1)
        probabilities = prediction.probabilities.gather(0, labels[None])[0]
        scores = -to_widest_float(probabilities).log()
        return scores.masked_fill(labels == prediction.prediction, 0)

    @override
    def bounds(self, prediction: SegmentationPrediction) -> dict[str, Tensor]:
        least_probability = math.exp(-self.threshold)
        sets = torch.stack(
            [to_widest_float(plane) >= least_probability for plane in prediction.probabilities]
        )
        return {"sets": sets.scatter_(0, prediction.prediction[None], True)}

    @override
    def sizes(self, prediction: SegmentationPrediction) -> tuple[Tensor, ...]:
        """Return each pixel's set size, and whether its set is empty."""
        set_size = self.bounds(prediction)["sets"].sum(0)
        return set_size, set_size == 0


class DepthIntervals(Conformal[DepthPrediction]):
    """Intervals of `threshold` total standard deviations on either side of the predicted depth.

    If log depth is modelled, they are symmetric in log depth, whose deviation is σ / depth.
    """

    measures = ("width",)

    @staticmethod
    @override
    def scores(prediction: DepthPrediction, target: Tensor) -> Tensor:
        depth = to_widest_float(prediction.prediction)
        truth = to_widest_float(target)
        error = depth * (truth / depth).log() if prediction.family.logarithmic else truth - depth
        std = to_widest_float(prediction.total).sqrt()
        return error.abs() / std.clamp(min=torch.finfo(error.dtype).tiny)

    @override
    def bounds(self, prediction: DepthPrediction) -> dict[str, Tensor]:
        depth = prediction.prediction
        half_width = self.threshold * prediction.total.sqrt()
        if prediction.family.logarithmic:
            lower = depth * (-half_width / depth).exp()
            upper = depth * (half_width / depth).exp()
        else:
            lower = (depth - half_width).clamp(min=0)
            upper = (depth + half_width).clamp(min=0)
        return {"lower": lower, "upper": upper}

    @override
    def sizes(self, prediction: DepthPrediction) -> tuple[Tensor, ...]:
        bounds = self.bounds(prediction)
        return (bounds["upper"] - bounds["lower"],)


CONFORMAL: dict[Task, type[Conformal[Any]]] = {"segmentation": ClassSets, "depth": DepthIntervals}
