"""A constant variance and the thresholds of maps, measured on a held-out split."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import Frame
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.errors import require
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference.accumulators import RunningVariance
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS
from pixeldoubt.likelihoods.distributions import base_distribution
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.metrics.aggregation import THRESHOLD_QUANTILE

_LEAST_UNEXPLAINED = 0.01
"""The share of the error that is kept as variance where the samples spread more than they err."""
_LEAST_VARIANCE = math.exp(2 * LOG_SCALE_BOUNDS[0])
_THRESHOLD_IMAGES = 8
_PIXELS_PER_IMAGE = 2**16


class _Errors(NamedTuple):
    """Sums over the valid pixels of one image."""

    squared_error: float
    spread: float
    pixels: int


def fit_variance(
    method: PreparedMethod, split: ScoredSplit, requests: Mapping[str, Request]
) -> float:
    """Return a constant aleatoric variance: the mean squared error minus the epistemic variance.

    Every rank must call this.
    """
    with progress_bar() as progress:
        frames = progress.track(split.own_frames, description="Fitting σ")
        own_errors = [_errors_of(method, split, frame, requests[frame.id]) for frame in frames]
    errors = split.world.gather(own_errors)
    squared_error = sum(image.squared_error for image in errors)
    spread = sum(image.spread for image in errors)
    pixels = sum(image.pixels for image in errors)
    require(
        math.isfinite(squared_error),
        "The method's squared error on validation data overflows. Check its units.",
    )
    unexplained = max(squared_error - spread, _LEAST_UNEXPLAINED * squared_error)
    return max(unexplained / pixels, _LEAST_VARIANCE)


def _errors_of(
    method: PreparedMethod, split: ScoredSplit, frame: Frame, request: Request
) -> _Errors:
    sample, target, valid = split.read(frame)
    locations = RunningVariance()
    for distribution in method.distributions(sample.image, request, target):
        locations.add(base_distribution(distribution).location[:, valid])
    truth = target[valid].log() if distribution.family.logarithmic else target[valid]
    squared_error = (truth - locations.mean).square().sum()
    return _Errors(float(squared_error), float(locations.variance.sum()), len(truth))


def threshold_frames(split: ScoredSplit) -> list[Frame]:
    """Return the few frames on which `map_thresholds` measures."""
    return evenly_spaced(split.split.frames, _THRESHOLD_IMAGES)


def map_thresholds(
    method: PreparedMethod, split: ScoredSplit, requests: Mapping[str, Request]
) -> dict[str, float]:
    """Return a high quantile of each uncertainty and score map. Every rank must call this."""
    frames = threshold_frames(split)
    own_frames = split.world.share(frames)
    own_values = [_random_pixels(method, split, frame, requests[frame.id]) for frame in own_frames]
    images = []
    for frame, image in zip(frames, split.world.gather(own_values), strict=True):
        if image is None:
            raise method.method.not_finite_error(requests[frame.id])
        images.append(image)
    thresholds = {}
    for name in images[0]:
        values = np.concatenate([image[name] for image in images])
        if values.size:
            thresholds[name] = float(np.quantile(values, THRESHOLD_QUANTILE))
    return thresholds


def _random_pixels(
    method: PreparedMethod, split: ScoredSplit, frame: Frame, request: Request
) -> dict[str, NDArray[np.floating]] | None:
    """Return each map's values at some pixels of the region, or None if a map is not finite."""
    sample, target, _ = split.read(frame)
    in_region = split.region(sample).flatten().nonzero()[:, 0]
    order = np.random.default_rng(0).permutation(len(in_region))
    chosen = in_region[order[:_PIXELS_PER_IMAGE]].to(target.device)
    samples = method.samples(sample.image, request)
    prediction = method.combine(samples, request, size_of(target), target)
    if not prediction.is_finite:
        return None
    maps = prediction.uncertainty_maps
    return {name: plane.flatten()[chosen].cpu().numpy() for name, plane in maps.items()}
