"""The evaluation loop: each frame of a split is read, predicted, and reduced to its sums."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from pixeldoubt.common.resampling import size_of
from pixeldoubt.evaluation.examples import Example, make_example
from pixeldoubt.evaluation.gallery import Gallery
from pixeldoubt.evaluation.passes import LoadedFrame, Outcome, SplitPass
from pixeldoubt.evaluation.progress import maps_to_compare
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.weight_samples import StoredSamples, WeightSample
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.methods.export import Exporter
from pixeldoubt.metrics import Statistics, Truth
from pixeldoubt.metrics.anomalies import AnomalySuite, KeptMaps
from pixeldoubt.metrics.base import Faults
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.plugins import is_of_plugin


class _ScoredImage(NamedTuple):
    """All that one image adds to the record and the report."""

    sums: Statistics
    faults: tuple[float, float]
    """Its `Faults`."""
    example: Example | None
    """Made only if the gallery wanted the image at the time."""
    is_reversed: list[bool]
    """Whether the fit of its depth had a negative slope. Empty without alignment."""
    anomaly_maps: KeptMaps
    """The maps that wait for the threshold of the component metrics."""


def score_split(
    split_pass: SplitPass,
    statistics_of: Callable[[Prediction, Truth], Statistics],
    *,
    key: object = None,
    prepare_truth: Callable[[Truth], Truth] | None = None,
    keep_probabilities: bool = False,
    gallery: Gallery | None = None,
    exporter: Exporter | None = None,
    anomalies: AnomalySuite | None = None,
) -> list[Statistics]:
    """Return the sums of every frame. Each rank scores its share, and every rank gets them all.

    Args:
        statistics_of: Reduces one image's prediction to its sums.
        key: What `statistics_of` depends on. Saved sums are used only under the same key.
        prepare_truth: Work on the ground truth, done in the thread that reads the next frame.
        keep_probabilities: Give `statistics_of` every class's probability, and not only planes.
        gallery: Chooses the images that are kept to be looked at.
        exporter: Writes each image's samples.
        anomalies: The suite that keeps each image's maps, on a set of anomalies.
    """
    split = split_pass.split
    alignment = split_pass.method.alignment
    scorer = _Scorer(
        split_pass.method, split, statistics_of, keep_probabilities, gallery, exporter, anomalies
    )
    own_sums = []
    for frame, value in split_pass.values(
        f"Scoring {split.split.name}",
        scorer.score,
        key=key,
        prepare_truth=prepare_truth,
        is_intact=None if exporter is None else exporter.has_file,
    ):
        image = _ScoredImage(*value)
        own_sums.append(image.sums if isinstance(image.sums, Packed) else Packed(image.sums))
        if gallery is not None:
            gallery.add(frame.id, Faults(*image.faults), image.example)
        if alignment is not None:
            alignment.is_reversed.extend(image.is_reversed)
        if anomalies is not None:
            anomalies.keep_maps(image.anomaly_maps)
    sums = split_pass.gathered(own_sums)

    if gallery is not None:
        # After a resume, the gallery may choose an image whose example was never saved.
        lacking = gallery.lacking(split.world)
        for frame in split.own_frames:
            if frame.id in lacking:
                gallery.supply(scorer.example(split_pass.load(frame)))
    return sums


def score_basic_metrics(
    method: PreparedMethod,
    split: ScoredSplit,
    requests: Mapping[str, Request] | None = None,
    gallery: Gallery | None = None,
) -> list[Statistics]:
    """Return every frame's sums for the split's basic metrics, which need no score maps."""
    if requests is None:
        requests = {frame.id: Request(frame.id, scores=False) for frame in split.split.frames}
    return score_split(SplitPass(method, split, requests), split.basic_statistics, gallery=gallery)


@dataclass(frozen=True)
class _Scorer:
    """Scores single frames, with the arguments of `score_split`.

    It adds nothing to the gallery, the alignment or the suite, so a frame may be scored twice.
    """

    method: PreparedMethod
    split: ScoredSplit
    statistics_of: Callable[[Prediction, Truth], Statistics]
    keep_probabilities: bool
    gallery: Gallery | None
    exporter: Exporter | None
    anomalies: AnomalySuite | None

    def score(self, frame: LoadedFrame) -> Outcome:
        """Return a frame's `_ScoredImage`, or no value if its maps are not finite."""
        image_id = frame.request.id
        samples = self.method.samples(frame.sample.image, frame.request)
        if self.exporter is not None:
            samples = StoredSamples(samples)  # so that they can be read twice
        prediction, is_reversed = self._combine(samples, frame)
        if not prediction.is_finite:
            return Outcome(None)
        sums = self.statistics_of(prediction, frame.truth)

        if self.exporter is not None:
            self.exporter.write(image_id, samples, prediction)
        faults = Faults()
        example = None
        if self.gallery is not None:
            if self.gallery.extremes:
                faults = self.split.metrics.faults(prediction, frame.truth)
            if self.gallery.wants(image_id, faults):
                example = self._example_of(frame, prediction)
        anomaly_maps = {}
        if self.anomalies is not None:
            anomaly_maps = self.anomalies.maps_to_keep(prediction, frame.truth)
        image = _ScoredImage(sums, faults, example, is_reversed, anomaly_maps)
        # A user's metric may have changed too.
        plugin_sums = [torch.tensor(sums[name]).flatten() for name in sums if is_of_plugin(name)]
        return Outcome(image, [*maps_to_compare(prediction), *plugin_sums])

    def example(self, frame: LoadedFrame) -> Example:
        """Predict a frame only to show it."""
        prediction, _ = self._combine(self.method.samples(frame.sample.image, frame.request), frame)
        return self._example_of(frame, prediction)

    def _combine(
        self, samples: Iterable[WeightSample], frame: LoadedFrame
    ) -> tuple[Prediction, list[bool]]:
        """Return a frame's prediction, and what an alignment has noted of this frame alone."""
        method = self.method
        is_reversed: list[bool] = []
        if method.alignment is not None:
            method = replace(method, alignment=replace(method.alignment, is_reversed=is_reversed))
        prediction = method.combine(
            samples,
            frame.request,
            size_of(frame.target),
            target=None if self.split.split.spec.is_anomaly else frame.target,
            keep_probabilities=self.keep_probabilities or bool(frame.truth.raters),
        )
        return prediction, is_reversed

    def _example_of(self, frame: LoadedFrame, prediction: Prediction) -> Example:
        if self.split.split.spec.is_anomaly:  # The method predicts other classes than this set's.
            prediction = replace(prediction, missing=("prediction", *prediction.missing))
        raters = dict(zip(frame.sample.raters, frame.truth.raters, strict=True))
        return make_example(frame.request.id, frame.sample.image, prediction, frame.target, raters)
