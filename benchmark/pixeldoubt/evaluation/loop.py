"""The evaluation loop: each frame of a split is read, predicted, and reduced to its sums."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import Frame, Sample
from pixeldoubt.evaluation.examples import make_example
from pixeldoubt.evaluation.gallery import Gallery
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.weight_samples import StoredSamples
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.methods.export import Exporter
from pixeldoubt.metrics import Statistics, Truth
from pixeldoubt.metrics.base import Faults


def score_split(
    method: PreparedMethod,
    split: ScoredSplit,
    requests: Mapping[str, Request],
    statistics_of: Callable[[Prediction, Truth], Statistics],
    *,
    prepare_truth: Callable[[Truth], Truth] | None = None,
    keep_probabilities: bool = False,
    gallery: Gallery | None = None,
    exporter: Exporter | None = None,
) -> list[Statistics]:
    """Return the sums of every frame. Each rank scores its share, and every rank gets them all.

    Args:
        requests: What to ask of the method for each frame, by the frame's id.
        statistics_of: Reduces one image's prediction to its sums.
        prepare_truth: Work on the ground truth, done in the thread that reads the next frame.
        keep_probabilities: Give `statistics_of` every class's probability, and not only planes.
        gallery: Chooses the images that are kept to be looked at.
        exporter: Writes each image's samples.
    """
    sums: dict[str, Statistics] = {}
    for frame, sample, truth in _read_ahead(split, prepare_truth):
        request = requests[frame.id]
        target = split.scored_target(truth)

        samples = method.samples(sample.image, request)
        if exporter is not None:
            samples = StoredSamples(samples)  # so that they can be read twice
        prediction = method.combine(
            samples,
            request,
            size_of(target),
            target=None if split.split.spec.is_anomaly else target,
            keep_probabilities=keep_probabilities or bool(truth.raters),
        )
        if not prediction.is_finite:
            break
        sums[frame.id] = statistics_of(prediction, truth)

        if exporter is not None:
            exporter.write(frame.id, samples, prediction)
        if gallery is not None:
            _offer(gallery, split, frame, sample, prediction, truth, target)
    return _gather(sums, method, split, requests)


def score_basic_metrics(
    method: PreparedMethod,
    split: ScoredSplit,
    requests: Mapping[str, Request] | None = None,
    gallery: Gallery | None = None,
) -> list[Statistics]:
    """Return every frame's sums for the split's basic metrics, which need no score maps."""
    if requests is None:
        requests = {frame.id: Request(frame.id, scores=False) for frame in split.split.frames}
    return score_split(method, split, requests, split.basic_statistics, gallery=gallery)


def _read_ahead(
    split: ScoredSplit, prepare_truth: Callable[[Truth], Truth] | None
) -> Iterator[tuple[Frame, Sample, Truth]]:
    """Yield this rank's frames, with their truth on its device. A thread reads the next frame."""

    def read(frame: Frame) -> tuple[Sample, Truth]:
        sample = frame.read()
        truth = split.truth(frame, sample)
        return sample, truth if prepare_truth is None else prepare_truth(truth)

    frames = split.own_frames
    with progress_bar() as progress:
        tracked = progress.track(frames, description=f"Scoring {split.split.name}")
        for frame, (sample, truth) in zip(tracked, prefetched(read, frames), strict=True):
            yield frame, sample, truth.to(split.world.device)


def _offer(
    gallery: Gallery,
    split: ScoredSplit,
    frame: Frame,
    sample: Sample,
    prediction: Prediction,
    truth: Truth,
    target: Tensor,
) -> None:
    """Offer an image to the gallery, which makes an example of it only if it keeps it."""
    if split.split.spec.is_anomaly:  # The method predicts other classes than this set's two.
        prediction = replace(prediction, missing=("prediction", *prediction.missing))
    faults = split.metrics.faults(prediction, truth) if gallery.extremes else Faults()
    raters = dict(zip(sample.raters, truth.raters, strict=True))
    example = partial(make_example, frame.id, sample.image, prediction, target, raters)
    gallery.offer(frame.id, faults, example)


def _gather(
    own_sums: Mapping[str, Statistics],
    method: PreparedMethod,
    split: ScoredSplit,
    requests: Mapping[str, Request],
) -> list[Statistics]:
    """Return the sums of all ranks. If one met a map that is not finite, every rank raises."""
    gathered = split.world.gather([own_sums.get(frame.id) for frame in split.own_frames])
    all_sums = []
    for frame, sums in zip(split.split.frames, gathered, strict=True):
        if sums is None:
            raise method.method.not_finite_error(requests[frame.id])
        all_sums.append(sums)
    return all_sums
