"""Recalibration: a temperature for class probabilities, and two scales for depth."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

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


@dataclass(frozen=True)
class Recalibration(ABC, Generic[DistributionT]):
    """A change to every weight sample. Its fields are positive factors, and 1 changes nothing."""

    @abstractmethod
    def __call__(self, samples: Iterable[DistributionT]) -> Iterator[DistributionT]: ...

    @classmethod
    def fit(cls, samples: Sequence[DistributionT], target: Tensor) -> Self:
        """The factors under which the mixture of the samples makes the target likeliest.

        Args:
            samples: Of held-out pixels, in float64.
            target: (B, H, W), with every pixel valid.
        """
        count = len(fields(cls))
        found = minimize(
            lambda logs: cls(*np.exp(logs).tolist()).nll(samples, target),
            np.zeros(count),
            method="L-BFGS-B",
            bounds=[np.log(FACTOR_BOUNDS)] * count,
            options={"eps": 1e-6, "ftol": 1e-12, "gtol": 1e-6},
        )
        return cls(*np.exp(found.x).tolist())

    def nll(self, samples: Iterable[DistributionT], target: Tensor) -> float:
        """Of the mixture of the changed samples, as a mean over the pixels."""
        logs = torch.stack([self._log_likelihood(sample, target) for sample in self(samples)])
        return math.log(len(logs)) - float(logs.logsumexp(0).mean())

    @staticmethod
    @abstractmethod
    def _log_likelihood(sample: DistributionT, target: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Temperature(Recalibration[ClassDistribution]):
    """Guo et al. (2017), on each sample's log probabilities: for a softmax, on its logits."""

    temperature: float = 1.0

    def __call__(self, samples: Iterable[ClassDistribution]) -> Iterator[ClassDistribution]:
        for sample in samples:
            scaled = widened_if_sure(_log(sample.probabilities) / self.temperature)
            probabilities = scaled.softmax(1)
            logits, sigma = (
                None if x is None else x / self.temperature
                for x in (sample.logits, sample.logit_sigma)
            )
            if (epistemic := sample.epistemic) is not None:  # it keeps its share of the entropy
                share = epistemic / entropy(sample.probabilities).clamp(min=1e-30)
                epistemic = share * entropy(probabilities)
            yield ClassDistribution(probabilities, logits, sigma, epistemic)

    @staticmethod
    def _log_likelihood(sample: ClassDistribution, target: Tensor) -> Tensor:
        return _log(sample.probabilities.gather(1, target.long()[:, None])[:, 0])


@dataclass(frozen=True)
class DepthScales(Recalibration[DepthDistribution]):
    """σ becomes noise·σ, and μ becomes μ̄ + spread·(μ − μ̄): of log depth, if that is modelled.

    It goes through the samples twice, since μ̄ is known only after the last.
    """

    noise: float = 1.0
    spread: float = 1.0

    def __call__(self, samples: Iterable[DepthDistribution]) -> Iterator[DepthDistribution]:
        with spooled(samples) as again:
            centre = RunningMean()
            for sample in again:
                centre.add(base_distribution(sample).location)
            yield from (self._scaled(sample, centre.mean) for sample in again)

    def _scaled(self, sample: DepthDistribution, centre: Tensor) -> DepthDistribution:
        base = base_distribution(sample)
        scaled = replace(
            base,
            location=centre + self.spread * (base.location - centre),
            log_scale=base.log_scale + math.log(self.noise),
            epistemic=None if base.epistemic is None else base.epistemic * self.noise**2,
        )
        return scaled if base is sample else Exponentiated(scaled)

    @staticmethod
    def _log_likelihood(sample: DepthDistribution, target: Tensor) -> Tensor:
        return sample.log_density(target)


RECALIBRATIONS: dict[Task, type[Recalibration[Any]]] = {
    "segmentation": Temperature,
    "depth": DepthScales,
}


def _log(probabilities: Tensor) -> Tensor:
    """A probability of 0 has the same floor in every type. Float64 keeps any smaller ones."""
    floored = probabilities.where(probabilities > 0, torch.finfo(torch.float32).tiny)
    return floored.clamp(min=torch.finfo(floored.dtype).tiny).log()
