"""From an image's weight samples to its prediction. Every method, meter and predictor ends here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample_without_antialiasing, size_of
from pixeldoubt.common.targets import Task, has_label
from pixeldoubt.inference.accumulators import RunningMean, combine_classes, combine_depths
from pixeldoubt.inference.bands import JoinedBands, bands
from pixeldoubt.inference.class_planes import (
    PROBABILITY_BINS,
    against_labels,
    probability_histogram,
)
from pixeldoubt.inference.postprocessing import NO_POSTPROCESSING, Postprocessing, postprocess
from pixeldoubt.inference.prediction import (
    SCORE_PREFIX,
    LabelledPlanes,
    Prediction,
    ReducedPrediction,
)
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
    keep_probabilities: bool = True,
) -> Prediction:
    """Return the maps of one image at `size`.

    Args:
        target: The (H, W) ground truth, to align a depth to and to evaluate its density at.
        image_id: Names the image in an error.
        missing: The maps that these samples cannot give, as `Prediction.missing` lists them.
        keep_masks: Keep a label map of each sample, to be compared with several raters.
        keep_probabilities: If false, classes are combined in bands and give a `ReducedPrediction`.
            `target` must then be void at every pixel that does not count.
    """
    scores = RunningScores(size)
    masks = _SampledMasks(size)

    if "prediction" in missing:
        for sample in samples:
            scores.add(sample.scores)
        return Prediction.from_planes(scores.planes)

    if task == "segmentation" and not (keep_probabilities or keep_masks):
        reduced = _reduce_in_bands(scores.taken_from(samples), size, postprocessing, target)
        return replace(reduced, scores=scores.means, missing=missing)

    def decoded() -> Iterator[Any]:
        for sample in samples:
            scores.add(sample.scores)
            distribution = sample.distribution(size)
            if keep_masks:
                masks.add(sample.masks, distribution)
            yield distribution
            del sample, distribution  # before the next ones are made

    distributions = postprocess(decoded(), postprocessing, target, image_id)
    prediction: Prediction
    if task == "depth":
        prediction = combine_depths(distributions, target)
    else:
        prediction = combine_classes(distributions, size=size)
        if keep_masks:
            prediction = replace(prediction, masks=masks.stacked())
    return replace(prediction, scores=scores.means, missing=missing)


def _reduce_in_bands(
    samples: Iterator[WeightSample],
    size: Size,
    postprocessing: Postprocessing,
    labels: Tensor | None,
) -> ReducedPrediction:
    """Combine samples of classes band by band, and keep only (H, W) planes of each band."""
    planes = JoinedBands(size)
    diagnostics = JoinedBands(size)
    histogram = np.zeros(PROBABILITY_BINS, np.int64)
    for band in bands(samples, size):
        decoded = (sample.distribution(band.size) for sample in band.samples)
        part = combine_classes(postprocess(decoded, postprocessing), size=band.size)
        probabilities = part.probabilities.flatten(1)
        parts = {
            "prediction": part.prediction.to(torch.uint8),
            "aleatoric": part.aleatoric,
            "epistemic": part.epistemic,
            "confidence": probabilities.amax(0),
        }
        if labels is not None:
            band_labels = labels[band.rows].flatten().to(probabilities.device)
            parts["of_label"], parts["brier"] = against_labels(probabilities, band_labels)
            histogram += probability_histogram(probabilities, has_label(band_labels))
        planes.add(band.rows, {name: plane.view(*band.size) for name, plane in parts.items()})
        diagnostics.add(band.rows, part.diagnostics)

    maps = planes.maps
    labelled = None
    if labels is not None:
        labelled = LabelledPlanes(maps["of_label"], maps["brier"], histogram)
    return ReducedPrediction(
        prediction=maps["prediction"],
        aleatoric=maps["aleatoric"],
        epistemic=maps["epistemic"],
        classes=part.class_count,
        confidence=maps["confidence"],
        labelled=labelled,
        diagnostics=diagnostics.maps,
    )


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

    def taken_from(self, samples: Iterable[WeightSample]) -> Iterator[WeightSample]:
        """Yield the samples without their score maps, which are added here as they pass."""
        for sample in samples:
            self.add(sample.scores)
            yield replace(sample, scores={})
            del sample  # before the next is made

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
