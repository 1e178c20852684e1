"""The scores that the logits give by themselves."""

from abc import abstractmethod

from torch import Tensor

from pixeldoubt.common.precision import widened
from pixeldoubt.scores.base import Activations, Score


class _OfLogits(Score):
    tasks = ("segmentation",)

    def __call__(self, found: Activations) -> Tensor:
        assert found.logits is not None
        return self._of(widened(found.logits))

    @abstractmethod
    def _of(self, logits: Tensor) -> Tensor: ...


class MaxSoftmax(_OfLogits):
    """Hendrycks and Gimpel (2017)."""

    name = "max_softmax"

    def _of(self, logits: Tensor) -> Tensor:
        return 1 - logits.softmax(0).amax(0)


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
