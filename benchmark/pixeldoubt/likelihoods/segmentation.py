"""Likelihoods of class labels."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Likelihood, Noise
from pixeldoubt.likelihoods.distributions import ClassDistribution
from pixeldoubt.resampling import Size, resample, size_of, upsample_chosen
from pixeldoubt.targets import VOID, has_label

_RAREST = 1e-3  # the frequency assumed for a class that a few targets happen to lack
_INITIAL_RAW_SIGMA = -3.0  # σ = 0.05
_NO_SIGMA = 0.1  # moves no probability by as much as 0.002
_TINY = 1e-30  # keeps log p and 1/p finite in float32


class SegmentationLikelihood(Likelihood[ClassDistribution]):
    """Class probabilities that are the mean softmax over some draws of the logits.

    The mean is taken at the head's resolution and then upsampled. Every subclass does so alike,
    so two models that differ in their likelihood differ in nothing else.
    """

    task = "segmentation"
    valid = staticmethod(has_label)

    def __init__(self, classes: int) -> None:
        super().__init__()
        require(2 <= classes <= VOID, f"There must be 2 to {VOID} classes, not {classes}.")
        self.classes = classes

    def initial_output(self, targets: Tensor) -> Tensor:
        """Log frequencies. From equal logits, the first steps would only suppress rare classes."""
        counts = torch.bincount(targets.long(), minlength=self.classes)
        output = super().initial_output(targets)
        output[: self.classes] = (counts / len(targets) + _RAREST).log()
        return output

    @abstractmethod
    def _logit_draws(self, output: Tensor) -> Iterator[Tensor]:
        """Equally likely logits, each (B, C, h, w)."""

    def _logits(self, output: Tensor) -> Tensor:
        """Without noise."""
        return output[:, : self.classes]

    def _sigma(self, output: Tensor) -> Tensor | None:
        return None

    def _pixel_losses(self, output: Tensor, target: Tensor, mean_only: bool) -> Tensor:
        # The log of the mean probability: Kendall and Gal (2017), section 3.3. The mean of the
        # cross-entropies would be least at σ = 0, whatever the data.
        labels, is_coarse = target.long().unsqueeze(1), size_of(output) != size_of(target)
        output = output.contiguous() if is_coarse else output
        draws = [self._logits(output)] if mean_only else self._logit_draws(output)
        if is_coarse:
            return -(upsample_chosen(_mean_softmax(draws), labels[:, 0]) + _TINY).log()
        chosen = [logits.log_softmax(1).gather(1, labels) for logits in draws]
        return math.log(len(chosen)) - torch.cat(chosen, dim=1).logsumexp(1)

    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        probabilities = resample(_mean_softmax(self._logit_draws(output.contiguous())), size)
        return ClassDistribution(probabilities, self._logits(output), self._sigma(output))


def _mean_softmax(draws: Iterable[Tensor]) -> Tensor:
    total, count = torch.zeros(()), 0
    for logits in draws:
        total, count = total + logits.softmax(1), count + 1
    return total / count


class Softmax(SegmentationLikelihood):
    """Cross-entropy. The channels are the logits."""

    family = "softmax"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.channels = classes

    def _logit_draws(self, output: Tensor) -> Iterator[Tensor]:
        yield output


class LogitNoise(SegmentationLikelihood):
    """Gaussian noise on the logits. The channels are C logits, then C raw values of σ.

    σ = softplus(raw). The noise is integrated over `draws` draws, in antithetic pairs, from
    torch's global generator. The pixels of an image share their draws, which costs less and
    leaves each pixel's expectation as it is. Classes never do: a shared draw cancels in softmax.

    Args:
        temperature: τ, which divides the logits and their noise (Collier et al. 2020). The logits
            and σ that are reported are those after the division.
    """

    def __init__(self, classes: int, draws: int = 20, temperature: float = 1.0) -> None:
        super().__init__(classes)
        require(
            draws >= 2 and draws % 2 == 0,
            f"likelihood.draws must be even and at least 2, as draws come in pairs; it is {draws}.",
        )
        require(
            0 < temperature < math.inf,
            f"likelihood.temperature must be positive, not {temperature}.",
        )
        self.channels = 2 * classes
        self.draws, self.temperature = draws, temperature

    @property
    def family(self) -> str:
        return f"logit noise of {self.draws} draws"

    def initial_output(self, targets: Tensor) -> Tensor:
        """σ starts small. A large one explains a rare class away before the logits can learn it."""
        output = super().initial_output(targets)
        output[: self.classes] *= self.temperature
        output[self.classes :] = _INITIAL_RAW_SIGMA + math.log(self.temperature)
        return output

    def noise(self, output: Tensor, size: Size) -> Noise:
        sigma = resample(self._sigma(output).amax(1, keepdim=True), size)[:, 0]
        return Noise(sigma, at_bound=sigma < _NO_SIGMA)

    def _logits(self, output: Tensor) -> Tensor:
        return super()._logits(output) / self.temperature

    def _sigma(self, output: Tensor) -> Tensor:
        return F.softplus(output[:, self.classes :]) / self.temperature

    def _logit_draws(self, output: Tensor) -> Iterator[Tensor]:
        logits, sigma = self._logits(output).contiguous(), self._sigma(output)
        shape = (self.draws // 2, len(output), self.classes, 1, 1)
        for draw in torch.randn(shape, dtype=output.dtype, device=output.device):
            noise = sigma * draw
            yield logits + noise
            yield logits - noise
