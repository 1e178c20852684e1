"""What is done to an image's weight samples before they are combined."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.inference.alignment import Alignment
from pixeldoubt.inference.recalibration import Recalibration
from pixeldoubt.likelihoods import DepthDistribution
from pixeldoubt.likelihoods.distributions import base_distribution, with_moments


@dataclass(frozen=True)
class Postprocessing:
    """The steps of `postprocess`, in their order. Each is optional."""

    alignment: Alignment | None = None
    """Fits a relative depth to the image's ground truth."""
    variance: float | None = None
    """A constant variance, for a depth that comes without one."""
    recalibrations: Sequence[Recalibration[Any]] = ()


NO_POSTPROCESSING = Postprocessing()


def postprocess(
    distributions: Iterable[Any],
    steps: Postprocessing,
    target: Tensor | None = None,
    image_id: str = "",
) -> Iterator[Any]:
    """Align one image's samples, give them a variance, and recalibrate them.

    The function takes all of the image's samples, because alignment and the recalibration of depth
    depend on their mean.

    Args:
        target: The (H, W) ground truth. Without it, nothing is aligned.
        image_id: Names the image in an error.
    """
    if steps.alignment is not None and target is not None:
        distributions = steps.alignment(distributions, target, image_id)
    if steps.variance is not None:
        variance = steps.variance
        distributions = (_with_variance(sample, variance) for sample in distributions)
    for recalibration in steps.recalibrations:
        distributions = recalibration(distributions)
    return iter(distributions)


def _with_variance(sample: DepthDistribution, variance: float) -> DepthDistribution:
    location = base_distribution(sample).location
    return with_moments(sample.family, location, torch.full_like(location, variance))
