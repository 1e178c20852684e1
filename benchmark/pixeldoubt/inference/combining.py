"""From an image's weight samples to its prediction. Every method, meter and predictor ends here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample_without_antialiasing, size_of
from pixeldoubt.common.targets import Task
from pixeldoubt.inference.accumulators import COMBINE, RunningMean
from pixeldoubt.inference.postprocessing import NO_POSTPROCESSING, Postprocessing, postprocess
from pixeldoubt.inference.prediction import SCORE_PREFIX, Prediction, SegmentationPrediction
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.likelihoods import ClassDistribution


def combine_samples(
    samples: Iterable[WeightSample],
    task: Task,
    size: Size,
    *,
    postprocessing: Postprocessing = NO_POSTPROCESSING,
    target: Tensor | None = None,
    image_id: str = "",
    missing: tuple[str, ...] = (),
    keep_masks: bool = False,
) -> Prediction:
    """Return the maps of one image at `size`. Only one sample is in memory at a time.

    Args:
        target: The (H, W) ground truth, to align a depth to and to evaluate its density at.
        image_id: Names the image in an error.
        missing: The maps that these samples cannot give, as `Prediction.missing` lists them.
        keep_masks: Keep a label map of each sample, to be compared with several raters.
    """
    scores = RunningScores(size)
    masks = _SampledMasks(size)

    if "prediction" in missing:
        for sample in samples:
            scores.add(sample.scores)
        return Prediction.from_planes(scores.planes)

    def decoded() -> Iterator[Any]:
        for sample in samples:
            scores.add(sample.scores)
            distribution = sample.distribution(size)
            if keep_masks:
                masks.add(sample.masks, distribution)
            yield distribution
            del sample, distribution  # before the next ones are made

    distributions = postprocess(decoded(), postprocessing, target, image_id)
    prediction = COMBINE[task](distributions, target)
    if keep_masks:
        assert isinstance(prediction, SegmentationPrediction)
        prediction = replace(prediction, masks=masks.stacked())
    return replace(prediction, scores=scores.means, missing=missing)


class RunningScores:
    """The mean of each score's map over the samples.

    Args:
        size: The size of the means. By default each score keeps the size of its first map.
    """

    def __init__(self, size: Size | None) -> None:
        self._size = size
        self._running: defaultdict[str, RunningMean] = defaultdict(RunningMean)

    def add(self, scores: Mapping[str, Tensor]) -> None:
        """Add one sample's (1, 1, h, w) maps."""
        for name, score in scores.items():
            running = self._running[name]
            size = self._size or size_of(running.mean if running.count else score)
            running.add(resample_without_antialiasing(score, size))

    @property
    def means(self) -> dict[str, Tensor]:
        """The (H, W) maps, by the name of their score."""
        return {name: running.mean[0, 0] for name, running in self._running.items()}

    @property
    def planes(self) -> dict[str, Tensor]:
        """The (H, W) maps, by the names that they have in a file, such as `score_knn`."""
        return {SCORE_PREFIX + name: mean for name, mean in self.means.items()}


class _SampledMasks:
    """The masks that a method has drawn or, if it draws none, each sample's likeliest classes."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._drawn: list[Tensor] = []
        self._likeliest: list[Tensor] = []

    def add(self, drawn: Tensor | None, distribution: ClassDistribution) -> None:
        if drawn is not None:
            self._drawn.append(F.interpolate(drawn, self._size, mode="nearest-exact")[0])
        elif not self._drawn:
            self._likeliest.append(distribution.probabilities.max(1).indices.to(torch.uint8))

    def stacked(self) -> Tensor:
        """Return the masks as (S, H, W) of uint8."""
        return torch.cat(self._drawn or self._likeliest)
