"""Networks as a method: each has its preprocessing, a sampler of its weights, and scores.

Runs, Hugging Face models and a model that is being trained are all of this kind.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Photo, Split
from pixeldoubt.errors import DivergedError, UserError
from pixeldoubt.inference import Predictor, WeightSampler
from pixeldoubt.inference.arrays import Arrays
from pixeldoubt.inference.combining import RunningScores
from pixeldoubt.inference.prediction import MASKS
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.likelihoods.distributions import at_least_float32
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.methods.interface import BaseMethod, MethodInfo, Request, Signature
from pixeldoubt.methods.scoring import NetworkScores

_LEAST_MASKS = 20
"""An image gets at least this many sampled masks, which its weight samples share out."""


class Member(ABC):
    """One network of a method. An ensemble has several."""

    sampler: WeightSampler
    scores: NetworkScores | None = None

    @abstractmethod
    def preprocess(self, image: Photo) -> Tensor:
        """Return the network's (1, 3, h, w) input for a photo."""

    @abstractmethod
    def weight_seed(self, request: Request) -> int:
        """Return the seed from which the sampler draws the weights for an image."""

    @abstractmethod
    def read(self, output: Tensor, size: Size, request: Request) -> WeightSample:
        """Return the weight sample that a raw output stands for. `size` is the photo's."""

    def draw_masks(self, output: Tensor, size: Size, count: int) -> Tensor | None:
        """Return (1, count, H, W) label maps drawn from a raw output. None if it has no noise."""
        return None

    def sharing_features(self) -> AbstractContextManager[Any]:
        """Return a context in which the scores and the samples share a frozen backbone's pass."""
        return nullcontext() if self.scores is None else self.scores.source.sharing_features()


class LikelihoodMember(Member):
    """A network whose raw output is read by a likelihood.

    Args:
        to_input: Turns a photo into the network's (3, h, w) input.
    """

    def __init__(
        self,
        predictor: Predictor,
        to_input: Callable[[Photo], Tensor],
        scores: NetworkScores | None = None,
    ) -> None:
        self.sampler = predictor.sampler
        self.scores = scores
        self._predictor = predictor
        self._to_input = to_input

    def preprocess(self, image: Photo) -> Tensor:
        """Return the photo as a batch of one input."""
        return self._to_input(image)[None]

    def weight_seed(self, request: Request) -> int:
        """Return the predictor's seed for the image's id."""
        return self._predictor.weight_seed(request.id)

    def read(self, output: Tensor, size: Size, request: Request) -> WeightSample:
        """Return the raw output, with the likelihood as its decoder."""
        return self._predictor.read(output, request.id)

    @torch.no_grad()
    def draw_masks(self, output: Tensor, size: Size, count: int) -> Tensor | None:
        """Return the likeliest classes under `count` draws of the noise on the logits."""
        likelihood = self._predictor.likelihood
        assert isinstance(likelihood, SegmentationLikelihood)
        draws = likelihood.sample_logits(at_least_float32(output).contiguous(), count)
        if draws is None:
            return None
        masks = []
        for logits in draws:
            probabilities = resample(logits.softmax(1), size)
            masks.append(probabilities.max(1).indices.to(torch.uint8))
        return torch.stack(masks, dim=1)


class NetworkMethod(BaseMethod):
    """The weight samples of one network or of an ensemble, with the mean of their score maps.

    Args:
        identity: A hash of the weights, if they no longer change.
    """

    def __init__(self, info: MethodInfo, members: Sequence[Member], identity: str = "") -> None:
        super().__init__(info)
        self.members = members
        self._identity = identity

    @property
    def sample_count(self) -> int:
        """The number of weight samples of all members together."""
        return sum(member.sampler.samples for member in self.members)

    @property
    def signature(self) -> Signature:
        """What the networks give, which is known without an image."""
        return Signature(
            self.info.data.spec.task,
            self.sample_count,
            identity=self._identity,
            definition=self._identity,
            score_names=self.info.scores,
            classes=self.info.data.spec.classes,
        )

    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Return the `signature`."""
        return self.signature

    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        """Yield each member's samples in turn. The first sample carries the score maps."""
        size = image.shape[:2]
        with ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member.sharing_features())
            scores = self._mean_scores(image, request) if request.scores else {}
            index = 0
            for member in self.members:
                for output in member.sampler(member.preprocess(image), member.weight_seed(request)):
                    sample = member.read(output, size, request)
                    if index == 0:
                        sample = replace(sample, scores=sample.scores | scores)
                    if request.masks:
                        masks = self._draw_masks(member, output, size, request, index)
                        sample = replace(sample, masks=masks)
                    yield sample
                    del output, sample  # before the next ones are made
                    index += 1

    def not_finite_error(self, request: Request) -> UserError:
        """Return a `DivergedError`, because only diverged weights give such maps."""
        return DivergedError(
            f"The prediction for '{request.id}' is not finite, so training has diverged. Train "
            "again with a lower train.learning_rate."
        )

    def _mean_scores(self, image: Photo, request: Request) -> Arrays:
        running = RunningScores(None)
        for member in self.members:
            if member.scores is not None:
                running.add(member.scores(image, request.id, request.single_scale))
        return {name: mean[None, None] for name, mean in running.means.items()}

    def _draw_masks(
        self, member: Member, output: Tensor, size: Size, request: Request, index: int
    ) -> Tensor | None:
        count = math.ceil(_LEAST_MASKS / self.sample_count)
        with seeded(self.info.device, self.info.seed, request.id, MASKS, index):
            return member.draw_masks(output, size, count)
