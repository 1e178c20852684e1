"""From an image to a prediction, by way of the weight samples of one network or of several."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.common.seeding import seed_of, seeded
from pixeldoubt.common.targets import Task
from pixeldoubt.errors import require
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.prediction import Prediction
from pixeldoubt.inference.sampling import WeightSampler
from pixeldoubt.inference.underflow import widened_if_sure
from pixeldoubt.likelihoods import Likelihood


class BasePredictor(ABC):
    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    @abstractmethod
    def samples(self) -> int:
        """How many `distributions` there are."""

    @abstractmethod
    def outputs(self, image: Tensor, key: str = "") -> Iterator[Tensor]:
        """The head's output under each weight sample, (1, channels, h, w)."""

    @abstractmethod
    def read(self, outputs: Iterable[Tensor], key: str, size: Size | None) -> Iterator[Any]:
        """What each of those says of each pixel, as a batch of one."""

    def distributions(self, image: Tensor, key: str, size: Size) -> Iterator[Any]:
        return self.read(self.outputs(image, key), key, size)

    def __call__(
        self, image: Tensor, key: str = "", target: Tensor | None = None, size: Size | None = None
    ) -> Prediction:
        """Predict one image. The samples are folded in one by one.

        Args:
            image: (3, H, W), as the network takes it.
            key: The image's id. With the seed, it decides every random draw.
            target: If given, the maps have its size, and depth can be scored against it.
            size: The size of the maps where there is no target; by default the image's.
        """
        size = size or size_of(image if target is None else target)
        return COMBINE[self.task](self.distributions(image, key, size), target)


@dataclass(frozen=True)
class Predictor(BasePredictor):
    """A way to sample one network's weights, and its likelihood."""

    sampler: WeightSampler
    likelihood: Likelihood[Any]
    seed: int = 0
    stream: int = 0
    """Changes the draws of the weights, and not those of the likelihood's noise."""

    @property
    def task(self) -> Task:
        return self.likelihood.task

    @property
    def samples(self) -> int:
        return self.sampler.samples

    def read(self, outputs: Iterable[Tensor], key: str, size: Size | None) -> Iterator[Any]:
        for output in outputs:
            if self.task == "segmentation":
                output = widened_if_sure(output)
            # The same noise for every sample, or its sampling error would pass for epistemic.
            with seeded(output.device, self.seed, key, "noise"), torch.no_grad():
                distribution = self.likelihood.distribution(output, size)
            yield distribution
            del output, distribution  # before the next is made

    def outputs(self, image: Tensor, key: str = "") -> Iterator[Tensor]:
        if image.ndim != 3:
            raise ValueError(f"Pass one image, (channels, H, W), not {tuple(image.shape)}")
        return self.sampler(image[None], seed_of(self.seed, key, "weights") ^ self.stream)


class Ensemble(BasePredictor):
    """A deep ensemble (Lakshminarayanan et al. 2017): every member's samples, weighted alike."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        require(bool(members), "An ensemble needs at least one member.")
        forms = [f"{x.samples} sample(s) of {x.likelihood.family}" for x in members]
        for index, form in enumerate(forms):
            require(form == forms[0], f"Member {index} gives {form}, and member 0 {forms[0]}.")
        # One seed gives them all the same logit noise, whose sampling error would otherwise count
        # as disagreement. A stream each gives them dropout masks of their own.
        self.members = [replace(x, seed=members[0].seed, stream=i) for i, x in enumerate(members)]

    @property
    def task(self) -> Task:
        return self.members[0].task

    @property
    def samples(self) -> int:
        return sum(member.samples for member in self.members)

    def outputs(self, image: Tensor, key: str = "") -> Iterator[Tensor]:
        for member in self.members:
            yield from member.outputs(image, key)

    def read(self, outputs: Iterable[Tensor], key: str, size: Size | None) -> Iterator[Any]:
        outputs = iter(outputs)
        for member in self.members:
            yield from member.read(islice(outputs, member.samples), key, size)
