"""Recalibration: a temperature for class probabilities, and two scales for depth."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, Self

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.targets import Task
from pixeldoubt.inference.accumulators import RunningMean, spooled
from pixeldoubt.inference.underflow import widened_if_sure
from pixeldoubt.likelihoods.base import DistributionT
from pixeldoubt.likelihoods.distributions import (
    ClassDistribution,
    DepthDistribution,
    Exponentiated,
    base_distribution,
    entropy,
)

FACTOR_BOUNDS = 0.01, 100.0
"""The least and the greatest value that a fit may give a factor."""
_LEAST_ENTROPY = 1e-30
"""Keeps the epistemic share of a certain pixel from being 0 / 0."""


@dataclass(frozen=True)
class Recalibration(ABC, Generic[DistributionT]):
    """A change to every weight sample. Its fields are positive factors, and 1 changes nothing."""

    @abstractmethod
    def __call__(self, samples: Iterable[DistributionT]) -> Iterator[DistributionT]:
        """Yield the recalibrated samples of one image."""

    @classmethod
    def fit(cls, samples: Sequence[DistributionT], target: Tensor) -> Self:
        """Return the factors under which the mixture of the samples makes the target likeliest.

        Args:
            samples: The weight samples of held-out pixels, in float64.
            target: (B, H, W), with every pixel valid.
        """

        def objective(log_factors: NDArray[np.float64]) -> float:
            return cls(*np.exp(log_factors).tolist()).nll(samples, target)

        factor_count = len(fields(cls))
        optimum = scipy.optimize.minimize(
            objective,
            x0=np.zeros(factor_count),
            method="L-BFGS-B",
            bounds=[np.log(FACTOR_BOUNDS)] * factor_count,
            options={"eps": 1e-6, "ftol": 1e-12, "gtol": 1e-6},
        )
        return cls(*np.exp(optimum.x).tolist())

    def nll(self, samples: Iterable[DistributionT], target: Tensor) -> float:
        """Return the mean negative log likelihood of the mixture of the recalibrated samples."""
        log_likelihoods = torch.stack(
            [self._log_likelihood(sample, target) for sample in self(samples)]
        )
        return math.log(len(log_likelihoods)) - float(log_likelihoods.logsumexp(0).mean())

    @staticmethod
    @abstractmethod
    def _log_likelihood(sample: DistributionT, target: Tensor) -> Tensor:
        """Return the (B, H, W) log likelihood of the target under one sample."""


@dataclass(frozen=True)
class Temperature(Recalibration[ClassDistribution]):
    """Temperature scaling (Guo et al. 2017): p becomes softmax(log p / temperature).

    Each sample is scaled by itself. For a plain softmax, this is the same as dividing its logits.
    """

    temperature: float = 1.0

    @override
    def __call__(self, samples: Iterable[ClassDistribution]) -> Iterator[ClassDistribution]:
        for sample in samples:
            yield self._scaled(sample)

    def _scaled(self, sample: ClassDistribution) -> ClassDistribution:
        """Return one sample at this temperature. Its epistemic share of the entropy stays."""
        scaled_logs = _floored_log(sample.probabilities) / self.temperature
        probabilities = widened_if_sure(scaled_logs).softmax(1)
        epistemic = None
        if sample.epistemic is not None:
            share = sample.epistemic / entropy(sample.probabilities).clamp(min=_LEAST_ENTROPY)
            epistemic = share * entropy(probabilities)
        logits = self._divided(sample.logits)
        logit_sigma = self._divided(sample.logit_sigma)
        return ClassDistribution(probabilities, logits, logit_sigma, epistemic)

    def _divided(self, values: Tensor | None) -> Tensor | None:
        return None if values is None else values / self.temperature

    @staticmethod
    @override
    def _log_likelihood(sample: ClassDistribution, target: Tensor) -> Tensor:
        labels = target.long()[:, None]
        return _floored_log(sample.probabilities.gather(1, labels)[:, 0])


@dataclass(frozen=True)
class DepthScales(Recalibration[DepthDistribution]):
    """One scale for the aleatoric uncertainty of a depth, and one for the epistemic.

    A sample's σ becomes noise·σ, and its μ becomes μ̄ + spread·(μ − μ̄), where μ̄ is the mean over
    the samples. If log depth is modelled, σ and μ are those of log depth.
    """

    noise: float = 1.0
    spread: float = 1.0

    @override
    def __call__(self, samples: Iterable[DepthDistribution]) -> Iterator[DepthDistribution]:
        # The samples are read twice, because μ̄ is known only after the last.
        with spooled(samples) as stored:
            locations = RunningMean()
            for sample in stored:
                locations.add(base_distribution(sample).location)
            for sample in stored:
                yield self._scaled(sample, locations.mean)

    def _scaled(self, sample: DepthDistribution, mean_location: Tensor) -> DepthDistribution:
        base = base_distribution(sample)
        scaled = replace(
            base,
            location=mean_location + self.spread * (base.location - mean_location),
            log_scale=base.log_scale + math.log(self.noise),
            epistemic=None if base.epistemic is None else base.epistemic * self.noise**2,
        )
        return Exponentiated(scaled) if isinstance(sample, Exponentiated) else scaled

    @staticmethod
    @override
    def _log_likelihood(sample: DepthDistribution, target: Tensor) -> Tensor:
        return sample.log_density(target)


RECALIBRATIONS: dict[Task, type[Recalibration[Any]]] = {
    "segmentation": Temperature,
    "depth": DepthScales,
}


def _floored_log(probabilities: Tensor) -> Tensor:
    """Return finite logarithms of probabilities.

    A probability of 0 counts as the least float32 in every type, so that the type does not change
    a result. Float64 keeps any smaller probabilities that are not 0.
    """
    floored = probabilities.where(probabilities > 0, torch.finfo(torch.float32).tiny)
    return floored.clamp(min=torch.finfo(floored.dtype).tiny).log()
