"""The scores that need only the logits."""

from abc import abstractmethod

from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.scores.base import Activations, Score


class _LogitScore(Score):
    """A score that is a function of each pixel's logits."""

    tasks = ("segmentation",)

    @override
    def __call__(self, activations: Activations) -> Tensor:
        assert activations.logits is not None
        return self._score(to_widest_float(activations.logits))

    @abstractmethod
    def _score(self, logits: Tensor) -> Tensor:
        """Return the (h, w) scores of (C, h, w) logits."""


class MaxSoftmax(_LogitScore):
    """One minus the greatest class probability (Hendrycks and Gimpel 2017)."""

    name = "max_softmax"

    @override
    def _score(self, logits: Tensor) -> Tensor:
        # The sum of the other classes, since 1 − p rounds to 0 once a logit leads by 37.
        likeliest = logits.max(0, keepdim=True).indices
        return logits.softmax(0).scatter_(0, likeliest, 0).sum(0)


class MaxLogit(_LogitScore):
    """Minus the greatest logit (Hendrycks et al. 2022)."""

    name = "max_logit"

    @override
    def _score(self, logits: Tensor) -> Tensor:
        return -logits.amax(0)


class Energy(_LogitScore):
    """The free energy, −log Σ exp(logit) over the classes (Liu et al. 2020)."""

    name = "energy"

    @override
    def _score(self, logits: Tensor) -> Tensor:
        return -logits.logsumexp(0)
