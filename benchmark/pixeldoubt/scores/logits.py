"""The scores that the logits give by themselves."""

from abc import abstractmethod

from torch import Tensor

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.scores.base import Activations, Score


class _OfLogits(Score):
    tasks = ("segmentation",)

    def __call__(self, found: Activations) -> Tensor:
        assert found.logits is not None
        return self._of(to_widest_float(found.logits))

    @abstractmethod
    def _of(self, logits: Tensor) -> Tensor: ...


class MaxSoftmax(_OfLogits):
    """Hendrycks and Gimpel (2017)."""

    name = "max_softmax"

    def _of(self, logits: Tensor) -> Tensor:
        # The sum of the other classes, since 1 − p rounds to 0 at a lead of 37.
        likeliest = logits.max(0, keepdim=True).indices
        return logits.softmax(0).scatter_(0, likeliest, 0).sum(0)


class MaxLogit(_OfLogits):
    """Hendrycks et al. (2022)."""

    name = "max_logit"

    def _of(self, logits: Tensor) -> Tensor:
        return -logits.amax(0)


class Energy(_OfLogits):
    """Liu et al. (2020)."""

    name = "energy"

    def _of(self, logits: Tensor) -> Tensor:
        return -logits.logsumexp(0)
