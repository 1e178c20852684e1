"""Predictions from tensors: one network's weight samples, or an ensemble's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.common.seeding import seed_of, seeded
from pixeldoubt.common.targets import Task
from pixeldoubt.errors import require
from pixeldoubt.inference.arrays import Arrays
from pixeldoubt.inference.combining import combine_samples
from pixeldoubt.inference.postprocessing import Postprocessing
from pixeldoubt.inference.prediction import Prediction
from pixeldoubt.inference.recalibration import Recalibration
from pixeldoubt.inference.sampling import WeightSampler
from pixeldoubt.inference.underflow import widened_if_sure
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.likelihoods import LIKELIHOODS, Likelihood

HEAD = "head"
"""The name of a network's raw output among the arrays of a weight sample."""


class BasePredictor(ABC):
    """A source of weight samples. Calling it combines them into a `Prediction`."""

    @property
    @abstractmethod
    def task(self) -> Task:
        """Segmentation or depth."""

    @property
    @abstractmethod
    def samples(self) -> int:
        """The number of weight samples for each image."""

    @abstractmethod
    def weight_samples(self, image: Tensor, key: str = "") -> Iterator[WeightSample]:
        """Yield the weight samples of a (3, H, W) image. `key` seeds their random draws."""

    @property
    def recalibrations(self) -> tuple[Recalibration[Any], ...]:
        """What is applied to the samples before they are combined."""
        return ()

    def __call__(
        self, image: Tensor, key: str = "", target: Tensor | None = None, size: Size | None = None
    ) -> Prediction:
        """Predict one image.

        Args:
            image: (3, H, W), as the network takes it.
            key: The image's id. With the seed, it decides every random draw.
            target: If given, the maps have its size, and depth can be scored against it.
            size: The size of the maps where there is no target; by default the image's.
        """
        size = size or size_of(image if target is None else target)
        return combine_samples(
            self.weight_samples(image, key),
            self.task,
            size,
            postprocessing=Postprocessing(recalibrations=self.recalibrations),
            target=target,
        )


@dataclass(frozen=True)
class Predictor(BasePredictor):
    """A sampler of one network's weights, and the likelihood that reads the network's output."""

    sampler: WeightSampler
    likelihood: Likelihood[Any]
    seed: int = 0
    stream: int = 0
    """Changes the draws of the weights, but not the draws of the likelihood's noise."""

    @property
    def task(self) -> Task:
        """The likelihood's task."""
        return self.likelihood.task

    @property
    def samples(self) -> int:
        """The sampler's number of samples."""
        return self.sampler.samples

    def weight_samples(self, image: Tensor, key: str = "") -> Iterator[WeightSample]:
        """Yield a weight sample for each of the sampler's outputs."""
        for output in self.outputs(image, key):
            yield self.read(output, key)
            del output  # before the next is made

    def outputs(self, image: Tensor, key: str = "") -> Iterator[Tensor]:
        """Yield the network's raw (1, channels, h, w) output under each draw of its weights."""
        if image.ndim != 3:
            raise ValueError(f"Pass one image, (channels, H, W), not {tuple(image.shape)}")
        return self.sampler(image[None], self.weight_seed(key))

    def weight_seed(self, key: str) -> int:
        """Return the seed from which the weights are drawn for an image."""
        return seed_of(self.seed, key, "weights") ^ self.stream

    def read(self, output: Tensor, key: str) -> WeightSample:
        """Return the weight sample that the likelihood makes of a raw output."""

        def decode(arrays: Arrays, size: Size | None) -> Any:
            head = arrays[HEAD]
            if self.task == "segmentation":
                head = widened_if_sure(head)
            # Every sample gets the same noise, or its sampling error would pass for epistemic.
            with seeded(head.device, self.seed, key, "noise"), torch.no_grad():
                return self.likelihood.distribution(head, size)

        # A user's likelihood may mix neighbouring pixels. A user's sampler may reuse its output.
        is_ours = type(self.likelihood) in LIKELIHOODS.values()
        return WeightSample({HEAD: output.clone()}, decode, is_pointwise=is_ours)


class Ensemble(BasePredictor):
    """A deep ensemble (Lakshminarayanan et al. 2017): every member's samples, weighted alike."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        require(bool(members), "An ensemble needs at least one member.")
        forms = [f"{member.samples} sample(s) of {member.likelihood.family}" for member in members]
        for index, form in enumerate(forms):
            require(form == forms[0], f"Member {index} gives {form}, and member 0 {forms[0]}.")
        # One seed gives all members the same logit noise, whose sampling error would otherwise
        # count as disagreement. A stream each gives them dropout masks of their own.
        self.members = [
            replace(member, seed=members[0].seed, stream=index)
            for index, member in enumerate(members)
        ]

    @property
    def task(self) -> Task:
        """The members' task."""
        return self.members[0].task

    @property
    def samples(self) -> int:
        """The samples of all members together."""
        return sum(member.samples for member in self.members)

    def weight_samples(self, image: Tensor, key: str = "") -> Iterator[WeightSample]:
        """Yield the samples of each member in turn."""
        for member in self.members:
            yield from member.weight_samples(image, key)


@dataclass(frozen=True)
class Recalibrated(BasePredictor):
    """A predictor whose samples go through a `Temperature` or `DepthScales`."""

    predictor: BasePredictor
    recalibration: Recalibration[Any]

    @property
    def task(self) -> Task:
        """The wrapped predictor's task."""
        return self.predictor.task

    @property
    def samples(self) -> int:
        """The wrapped predictor's number of samples."""
        return self.predictor.samples

    def weight_samples(self, image: Tensor, key: str = "") -> Iterator[WeightSample]:
        """Yield the wrapped predictor's samples. They are recalibrated when they are combined."""
        return self.predictor.weight_samples(image, key)

    @property
    def recalibrations(self) -> tuple[Recalibration[Any], ...]:
        """The wrapped predictor's recalibrations, and then this one."""
        return *self.predictor.recalibrations, self.recalibration
