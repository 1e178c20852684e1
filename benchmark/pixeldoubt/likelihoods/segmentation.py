"""Likelihoods of class labels."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample, size_of, upsample_chosen
from pixeldoubt.common.targets import VOID, has_label
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Likelihood, Noise
from pixeldoubt.likelihoods.distributions import ClassDistribution
from pixeldoubt.likelihoods.noise_integral import label_losses, mean_softmax, softplus

_RAREST = 1e-3  # the frequency assumed for a class that a few targets happen to lack
INITIAL_RAW_SIGMA = -3.0  # σ = 0.05
NO_SIGMA = 0.1  # moves no probability by as much as 0.002
_TINY = 1e-30  # keeps log p and 1/p finite in float32


class SegmentationLikelihood(Likelihood[ClassDistribution]):
    """Class probabilities that come of the first C channels, by default as their softmax.

    They are found at the head's resolution and then upsampled. Every subclass does so alike, so
    two models that differ in their likelihood differ in nothing else.
    """

    task = "segmentation"
    valid = staticmethod(has_label)
    class_weights: Tensor | None

    def __init__(self, classes: int) -> None:
        super().__init__()
        require(2 <= classes <= VOID, f"There must be 2 to {VOID} classes, not {classes}.")
        self.classes = classes
        self.register_buffer("class_weights", None, persistent=False)
        self._dice_weight, self._foreground = 0.0, list(range(classes))

    def balance(self, shares: Sequence[float], power: float) -> None:
        """Weigh the loss by each class's share of the pixels to the power of −`power`.

        The weights average 1 over those pixels, so a learning rate keeps its meaning.
        """
        frequencies = torch.tensor(shares)
        weights = frequencies.pow(-power).where(frequencies > 0, 0)
        self.class_weights = weights / (weights @ frequencies)

    def add_dice(self, weight: float, background: int | None) -> None:
        """Add so many times each image's soft Dice loss (Milletari et al. 2016)."""
        self._dice_weight = weight
        self._foreground = [label for label in range(self.classes) if label != background]

    def sample_logits(self, output: Tensor, count: int) -> Iterator[Tensor] | None:
        """Draws of a whole image's logits, each (B, C, h, w). None if they have no noise."""
        return None

    def initial_output(self, targets: Tensor) -> Tensor:
        """Log frequencies. From equal logits, the first steps would only suppress rare classes."""
        counts = torch.bincount(targets.long(), minlength=self.classes)
        output = super().initial_output(targets)
        output[: self.classes] = (counts / len(targets) + _RAREST).log()
        return output

    def _logits(self, output: Tensor) -> Tensor:
        """Without noise."""
        return output[:, : self.classes]

    def _probabilities(self, output: Tensor) -> Tensor:
        """At the head's resolution."""
        return self._logits(output).contiguous().softmax(1)

    def _label_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """−log of the probability of each label. Some are VOID, and the output may be coarser."""
        return _losses(self._logits(output), labels, lambda: self._probabilities(output))

    def _pixel_losses(
        self, output: Tensor, target: Tensor, valid: Tensor, mean_only: bool
    ) -> Tensor:
        labels = target.long()
        if mean_only:
            logits = self._logits(output)
            losses = self._weighted(softmax_losses(logits, labels), labels)
        else:
            losses = self._weighted_losses(output, labels)
        if not self._dice_weight:
            return losses
        return losses + self._dice_weight * self._dice_losses(output, labels, valid)[:, None, None]

    def _weighted_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return self._weighted(self._label_losses(output, labels), labels)

    def _weighted(self, losses: Tensor, labels: Tensor) -> Tensor:
        weights = self.class_weights
        return losses if weights is None else losses * weights[_indices(labels)]

    def _dice_losses(self, output: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """(B,), of the logits without their noise. A pixel on either side keeps 0/0 away."""
        probabilities = self._logits(output).softmax(1)[:, self._foreground]
        ours = resample(probabilities, size_of(labels)) * valid[:, None]
        theirs = labels[:, None] == labels.new_tensor(self._foreground)[:, None, None]
        overlap, both = (ours * theirs).sum((2, 3)), (ours + theirs).sum((2, 3))
        return 1 - ((2 * overlap + 1) / (both + 1)).mean(1)

    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        output = output.contiguous()
        return ClassDistribution(resample(self._probabilities(output), size), self._logits(output))


class Softmax(SegmentationLikelihood):
    """Cross-entropy. The channels are the logits."""

    family = "softmax"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.channels = classes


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
        check_draws(draws)
        require(
            0 < temperature < math.inf,
            f"likelihood.temperature must be positive, not {temperature}.",
        )
        self.channels = 2 * classes
        self.draws, self.temperature = draws, temperature
        self.fixed_draws: Tensor | None = None
        """If set, `draw` gives these. An exported model has no generator."""

    @property
    def family(self) -> str:
        return f"logit noise of {self.draws} draws"

    def initial_output(self, targets: Tensor) -> Tensor:
        """σ starts small. A large one explains a rare class away before the logits can learn it."""
        output = super().initial_output(targets)
        output[: self.classes] *= self.temperature
        output[self.classes :] = INITIAL_RAW_SIGMA + math.log(self.temperature)
        return output

    def noise(self, output: Tensor, size: Size) -> Noise:
        sigma = resample(self._sigma(output).amax(1, keepdim=True), size)[:, 0]
        return Noise(sigma, at_bound=sigma < NO_SIGMA)

    def _logits(self, output: Tensor) -> Tensor:
        return self._tempered(super()._logits(output))

    def _sigma(self, output: Tensor) -> Tensor:
        return self._tempered(softplus(output[:, self.classes :]))

    def _tempered(self, values: Tensor) -> Tensor:
        return values if self.temperature == 1 else values / self.temperature

    def draw(self, images: int, like: Tensor) -> Tensor:
        """The standard noise for so many images, (B, C, K)."""
        if self.fixed_draws is not None:
            return self.fixed_draws
        shape = self.draws // 2, images, self.classes
        # Drawn in one type, so that a seed gives a sample in float64 the same noise as the others.
        half = torch.randn(shape, dtype=torch.float32, device=like.device)
        half = half.to(like.dtype).permute(1, 2, 0)
        return torch.cat([half, -half], dim=2)

    def sample_logits(self, output: Tensor, count: int) -> Iterator[Tensor]:
        """Here each pixel draws for itself, as the model has it."""
        logits, sigma = self._logits(output), self._sigma(output)
        return (logits.addcmul(sigma, torch.randn_like(sigma)) for _ in range(count))

    def _probabilities(self, output: Tensor) -> Tensor:
        draws = self.draw(len(output), output)
        return mean_softmax(self._logits(output), self._sigma(output), draws)

    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        output = output.contiguous()
        logits, sigma = self._logits(output), self._sigma(output)
        probabilities = mean_softmax(logits, sigma, self.draw(len(output), output))
        return ClassDistribution(resample(probabilities, size), logits, sigma)

    def _label_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        if size_of(output) != size_of(labels):
            return super()._label_losses(output, labels)
        # The log of the mean probability: Kendall and Gal (2017), section 3.3. The mean of the
        # cross-entropies would be least at σ = 0, whatever the data.
        draws = self.draw(len(output), output)
        return label_losses(self._logits(output), self._sigma(output), draws, _indices(labels))


def check_draws(draws: int) -> None:
    require(
        draws >= 2 and draws % 2 == 0,
        f"likelihood.draws must be even and at least 2, as draws come in pairs; it is {draws}.",
    )


def softmax_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return _losses(logits, labels, lambda: logits.contiguous().softmax(1))


def _losses(logits: Tensor, labels: Tensor, probabilities: Callable[[], Tensor]) -> Tensor:
    if size_of(logits) == size_of(labels):
        return F.cross_entropy(logits, labels, ignore_index=VOID, reduction="none")
    return -(upsample_chosen(probabilities(), _indices(labels)) + _TINY).log()


def _indices(labels: Tensor) -> Tensor:
    """To look a class up at every pixel. What a void one finds is not counted."""
    return labels.long().masked_fill(~has_label(labels), 0)
