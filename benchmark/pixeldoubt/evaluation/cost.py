"""What an evaluation has cost."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pixeldoubt.data import Split
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.distributed import World
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.models.feature_cache import FeatureCache

_MOST_TIMED_IMAGES = 5
_IMAGES_PER_TIMED_IMAGE = 20


def measure_cost(
    method: PreparedMethod,
    split: Split,
    requests: Mapping[str, Request],
    caches: Sequence[FeatureCache],
    started: float,
    world: World,
) -> dict[str, Any]:
    """Return the record's `cost`. Every rank must call this.

    Args:
        caches: The feature caches that the evaluation has used.
        started: The `time.perf_counter()` at which it began, less the time that earlier commands
            have spent on the images that it took over.
    """
    features_computed = sum(world.gather([sum(cache.computed for cache in caches)]))
    seconds = round(time.perf_counter() - started, 1)
    with ExitStack() as stack:
        for cache in caches:  # The time for an image must include its backbone.
            stack.enter_context(cache.bypassed())
        seconds_per_image = _seconds_per_image(method, split, requests)
    return {
        "seconds": seconds,
        "features_computed": features_computed if caches else None,
        "seconds_per_image": seconds_per_image,
    }


def _seconds_per_image(
    method: PreparedMethod, split: Split, requests: Mapping[str, Request]
) -> float | None:
    """Return the median time from a decoded photo to its maps, on a few of the images."""
    if method.info.is_precomputed:
        return method.info.seconds_per_image
    count = min(math.ceil(len(split.frames) / _IMAGES_PER_TIMED_IMAGE), _MOST_TIMED_IMAGES)
    times = []
    for frame in evenly_spaced(split.frames, count):
        sample = frame.read()
        request = replace(requests[frame.id], masks=False)
        start = time.perf_counter()
        samples = method.samples(sample.image, request)
        prediction = method.combine(samples, request, sample.target.shape[:2])
        prediction.total.cpu()  # waits for the device
        times.append(time.perf_counter() - start)
    return float(f"{statistics.median(times):.3g}")
