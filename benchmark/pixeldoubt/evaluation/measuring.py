"""A constant variance and the thresholds of maps, measured on a held-out split."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import Frame
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.errors import require
from pixeldoubt.evaluation.passes import LoadedFrame, Outcome, SplitPass
from pixeldoubt.evaluation.progress import maps_to_compare
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference.accumulators import RunningVariance
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS
from pixeldoubt.likelihoods.distributions import base_distribution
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


def fit_variance(held_out: SplitPass) -> float:
    """Return a constant aleatoric variance: the mean squared error minus the epistemic variance.

    Every rank must call this.
    """
    frames = held_out.values("Fitting σ", partial(_errors_of, held_out))
    errors = held_out.gathered([_Errors(*sums) for _, sums in frames])
    squared_error = sum(image.squared_error for image in errors)
    spread = sum(image.spread for image in errors)
    pixels = sum(image.pixels for image in errors)
    require(
        math.isfinite(squared_error),
        "The method's squared error on validation data overflows. Check its units.",
    )
    unexplained = max(squared_error - spread, _LEAST_UNEXPLAINED * squared_error)
    return max(unexplained / pixels, _LEAST_VARIANCE)


def _errors_of(held_out: SplitPass, frame: LoadedFrame) -> Outcome:
    target = frame.target
    valid = held_out.split.metrics.counted(frame.truth.target, frame.truth.region)
    locations = RunningVariance()
    for distribution in held_out.method.distributions(frame.sample.image, frame.request, target):
        locations.add(base_distribution(distribution).location[:, valid])
    truth = target[valid].log() if distribution.family.logarithmic else target[valid]
    squared_error = (truth - locations.mean).square().sum()
    errors = _Errors(float(squared_error), float(locations.variance.sum()), len(truth))
    return Outcome(errors, [locations.mean, locations.variance])


def threshold_frames(split: ScoredSplit) -> list[Frame]:
    """Return the few frames on which `map_thresholds` measures."""
    return evenly_spaced(split.split.frames, _THRESHOLD_IMAGES)


def map_thresholds(held_out: SplitPass) -> dict[str, float]:
    """Return a high quantile of each uncertainty and score map. Every rank must call this."""
    few = replace(held_out, split=held_out.split.limited(_THRESHOLD_IMAGES))
    frames = few.values("Measuring thresholds", partial(_random_pixels, few))
    images = few.gathered([pixels for _, pixels in frames])
    thresholds = {}
    for name in images[0]:
        values = np.concatenate([image[name] for image in images])
        if values.size:
            thresholds[name] = float(np.quantile(values, THRESHOLD_QUANTILE))
    return thresholds


def _random_pixels(held_out: SplitPass, frame: LoadedFrame) -> Outcome:
    """Return each map's values at some pixels of the region, or no value if one is not finite."""
    method = held_out.method
    request, sample, _, target = frame
    in_region = held_out.split.region(sample).flatten().nonzero()[:, 0]
    order = np.random.default_rng(0).permutation(len(in_region))
    chosen = in_region[order[:_PIXELS_PER_IMAGE]].to(target.device)
    samples = method.samples(sample.image, request)
    prediction = method.combine(samples, request, size_of(target), target)
    if not prediction.is_finite:
        return Outcome(None)
    maps = prediction.uncertainty_maps
    pixels = {name: plane.flatten()[chosen].cpu().numpy() for name, plane in maps.items()}
    return Outcome(pixels, maps_to_compare(prediction))
