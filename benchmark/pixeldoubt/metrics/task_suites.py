"""The suites of segmentation and of depth."""

from collections.abc import Collection, Sequence
from functools import cache

import torch
from torch import Tensor

from pixeldoubt.inference import DepthPrediction, SegmentationPrediction
from pixeldoubt.inference.prediction import ClassPrediction
from pixeldoubt.metrics.breakdowns import Breakdowns
from pixeldoubt.metrics.correlations import RankCorrelation
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.measures import ClassCalibration, Means
from pixeldoubt.metrics.pixels import Truth
from pixeldoubt.metrics.ranking import Poggi
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.strata import DepthStratifier, SegmentationStratifier
from pixeldoubt.metrics.suite import Suite
from pixeldoubt.metrics.sums import Statistics


class SegmentationSuite(Suite[ClassPrediction]):
    """Every metric of (C, H, W) class probabilities and their (H, W) maps of uncertainty.

    Args:
        metrics: The basic metrics, which know the classes.
        threshold: For `pavpu`, the mean total uncertainty on validation data.
        class_shares: For the breakdown by rarity, each class's share of the training pixels.
        only: The metrics that are wanted, by name. No work is done for the others.
    """

    metrics: SegmentationMetrics
    task = "segmentation"
    uncertainty = "total"
    power = 1.0

    def __init__(
        self,
        metrics: SegmentationMetrics,
        threshold: float | None = None,
        class_shares: Sequence[float] = (),
        only: Collection[str] = (),
    ) -> None:
        quantities = ["error", "aleatoric", "epistemic", "logit_sigma", "logit_variance"]
        stratifier = SegmentationStratifier(metrics.classes)
        super().__init__(
            metrics,
            pavpu_threshold=threshold,
            task_measures=[ClassCalibration(metrics.classes)],
            breakdowns=Breakdowns(quantities, stratifier, class_shares),
            only=only,
        )


class DepthSuite(Suite[DepthPrediction]):
    """Every metric of an (H, W) depth in metres and its (H, W) variances.

    Args:
        metrics: The basic metrics, which know the protocol's range and averaging.
        threshold: For `pavpu`, the mean of σ over the predicted depth on validation data.
        only: The metrics that are wanted, by name. No work is done for the others.
    """

    metrics: DepthMetrics
    task = "depth"
    uncertainty = "relative_sigma"
    power = 0.5

    def __init__(
        self, metrics: DepthMetrics, threshold: float | None = None, only: Collection[str] = ()
    ) -> None:
        quantities = [
            "error",
            "true_error",
            "aleatoric",
            "epistemic",
            "aleatoric_relative",
            "epistemic_relative",
        ]
        task_measures = [
            # Noise grows with distance, so this is what `noise_correlation` has to beat.
            RankCorrelation("noise_correlation_of_depth", "predicted", "noise"),
            Means("crps", "width_68", "width_95"),
            Poggi(),
        ]
        super().__init__(
            metrics,
            pavpu_threshold=threshold,
            task_measures=task_measures,
            breakdowns=Breakdowns(quantities, DepthStratifier()),
            only=only,
        )


class EceAndAuse:
    """`ece` and `ause` from plain tensors: a `SegmentationSuite` with only those two chosen."""

    def statistics(self, probabilities: Tensor, uncertainty: Tensor, target: Tensor) -> Statistics:
        """Return one image's statistics. The tensors may be on any device.

        Args:
            probabilities: (C, H, W).
            uncertainty: (H, W), the map by which `ause` ranks the pixels.
            target: (H, W) labels, with 255 for void.
        """
        if not probabilities.shape[1:] == uncertainty.shape == target.shape:
            raise ValueError(
                f"Pass (C, H, W), (H, W) and (H, W), not {tuple(probabilities.shape)}, "
                f"{tuple(uncertainty.shape)} and {tuple(target.shape)}"
            )
        zeros = torch.zeros_like(uncertainty)
        # The metrics find the likeliest class themselves, and rank by aleatoric plus epistemic.
        prediction = SegmentationPrediction(
            prediction=zeros, aleatoric=uncertainty, epistemic=zeros, probabilities=probabilities
        )
        return _ece_and_ause_suite(len(probabilities)).statistics(prediction, Truth(target))

    def values(self, total: Statistics) -> dict[str, float]:
        """Return the two metrics, from statistics summed over images."""
        # Neither metric depends on the number of classes any more.
        return _ece_and_ause_suite(class_count=1).values(total)


@cache
def _ece_and_ause_suite(class_count: int) -> SegmentationSuite:
    metrics = SegmentationMetrics([str(index) for index in range(class_count)])
    return SegmentationSuite(metrics, only=("ece", "ause"))
