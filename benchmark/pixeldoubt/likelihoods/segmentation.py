"""Likelihoods of class labels: their base class, the softmax, and the softmax of noisy logits."""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import Size, resample, size_of, upsample_chosen
from pixeldoubt.common.targets import VOID, has_label
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.base import Likelihood, Noise
from pixeldoubt.likelihoods.distributions import ClassDistribution
from pixeldoubt.likelihoods.noise_integral import label_losses, mean_softmax, softplus

INITIAL_RAW_SIGMA = -3.0
"""The raw value that logit noise starts from. Its softplus is σ = 0.05."""
_NEGLIGIBLE_SIGMA = 0.1
"""Logit noise below this moves no probability by as much as 0.002."""
_MIN_FREQUENCY = 1e-3
"""The frequency that is assumed for a class that a few targets happen to lack."""
_TINY = 1e-30
"""Added to a probability p, to keep log p and 1/p finite in float32."""


class SegmentationLikelihood(Likelihood[ClassDistribution]):
    """A likelihood of class labels, whose first C channels are logits.

        loss = w[y]·(−log p[y]) + dice_weight·(the image's Dice loss)

    By default the probabilities p are the softmax of the logits, each class weight w is 1, and
    there is no Dice term. The probabilities are computed at the head's resolution and then
    upsampled. Every subclass does that alike, so two models that differ in their likelihood differ
    in nothing else.
    """

    task = "segmentation"
    valid = staticmethod(has_label)
    class_weights: Tensor | None
    """(C,), once `balance` has set them."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        require(2 <= classes <= VOID, f"There must be 2 to {VOID} classes, not {classes}.")
        self.classes = classes
        self.register_buffer("class_weights", None, persistent=False)
        self._dice_weight = 0.0
        self._dice_classes = list(range(classes))

    def balance(self, shares: Sequence[float], power: float) -> None:
        """Weigh each class's loss by its share of the pixels to the power of −`power`.

        The weights average 1 over those pixels, so a learning rate keeps its meaning.
        """
        frequencies = torch.tensor(shares)
        weights = frequencies.pow(-power).where(frequencies > 0, 0)
        self.class_weights = weights / (weights @ frequencies)

    def add_dice(self, weight: float, background: int | None) -> None:
        """Add `weight` times each image's soft Dice loss (Milletari et al. 2016) to the loss.

        Args:
            background: A class to leave out of the Dice loss.
        """
        self._dice_weight = weight
        self._dice_classes = [label for label in range(self.classes) if label != background]

    def sample_logits(self, output: Tensor, count: int) -> Iterator[Tensor] | None:
        """Return `count` draws of the noisy logits, each (B, C, h, w). None without noise."""
        return None

    def initial_output(self, targets: Tensor) -> Tensor:
        """Return an output whose logits are the log frequencies of the classes.

        From equal logits, the first steps would only suppress the rare classes.
        """
        counts = torch.bincount(targets.long(), minlength=self.classes)
        output = super().initial_output(targets)
        output[: self.classes] = (counts / len(targets) + _MIN_FREQUENCY).log()
        return output

    def _logits(self, output: Tensor) -> Tensor:
        """Return the (B, C, h, w) logits, without noise."""
        return output[:, : self.classes]

    def _probabilities(self, output: Tensor) -> Tensor:
        """Return the (B, C, h, w) probabilities, at the head's resolution."""
        return self._logits(output).contiguous().softmax(1)

    def _label_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return −log of the probability of each of the (B, H, W) labels.

        Some labels are VOID, and the output may be coarser than the labels.
        """
        logits = self._logits(output)
        if size_of(logits) == size_of(labels):
            return softmax_losses(logits, labels)
        return _upsampled_losses(self._probabilities(output), labels)

    @override
    def _pixel_losses(
        self, output: Tensor, target: Tensor, valid: Tensor, mean_only: bool
    ) -> Tensor:
        labels = target.long()
        if mean_only:
            losses = self._weighted(softmax_losses(self._logits(output), labels), labels)
        else:
            losses = self._weighted_losses(output, labels)
        if self._dice_weight:
            dice_losses = self._dice_losses(output, labels, valid)
            losses = losses + self._dice_weight * dice_losses[:, None, None]
        return losses

    def _weighted_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return the (B, H, W) losses of the labels, with any class weights applied."""
        return self._weighted(self._label_losses(output, labels), labels)

    def _weighted(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Return each pixel's loss times the weight of its class."""
        if self.class_weights is None:
            return losses
        return losses * self.class_weights[_class_indices(labels)]

    def _dice_losses(self, output: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """Return each image's soft Dice loss, (B,), of the logits without their noise.

        The loss is 1 less the mean over the classes of (2·Σ p·y + 1) / (Σ p + Σ y + 1), where y is
        one-hot and the sums are over the valid pixels. The ones keep an absent class from 0/0.
        """
        probabilities = self._logits(output).softmax(1)[:, self._dice_classes]
        probabilities = resample(probabilities, size_of(labels)) * valid[:, None]
        one_hot = labels[:, None] == labels.new_tensor(self._dice_classes)[:, None, None]
        overlap = (probabilities * one_hot).sum((2, 3))
        total_area = (probabilities + one_hot).sum((2, 3))
        return 1 - ((2 * overlap + 1) / (total_area + 1)).mean(1)

    @override
    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        output = output.contiguous()
        probabilities = resample(self._probabilities(output), size)
        return ClassDistribution(probabilities, logits=self._logits(output))


class Softmax(SegmentationLikelihood):
    """The plain softmax, trained by cross-entropy.

        loss = −log softmax(f)[y]

    The channels are the C logits, f.
    """

    family = "softmax"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.channels = classes


class LogitNoise(SegmentationLikelihood):
    """Gaussian noise on the logits: Kendall and Gal (2017), section 3.3.

        loss = −log (1/K · Σ softmax((f + σ·ε)/τ)[y]),    summed over K draws of ε ~ N(0, I)

    The channels are the C logits f, and then C raw values whose softplus is σ. The loss takes the
    log of the mean probability, since a mean of cross-entropies would be least at σ = 0 whatever
    the data.

    The draws come in antithetic pairs, from torch's global generator. The pixels of an image share
    their draws, which costs less and leaves each pixel's expectation as it is. Classes never share
    a draw, since it would cancel in the softmax.

    Args:
        draws: K, which must be even.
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
        self.draws = draws
        self.temperature = temperature
        self.fixed_draws: Tensor | None = None
        """If set, `draw` returns these. An exported model has no random generator."""

    @property
    @override
    def family(self) -> str:
        return f"logit noise of {self.draws} draws"

    def initial_output(self, targets: Tensor) -> Tensor:
        """Return an output with the classes' log frequencies, and a small σ.

        A large σ would explain a rare class away before the logits could learn it.
        """
        output = super().initial_output(targets)
        output[: self.classes] *= self.temperature
        output[self.classes :] = INITIAL_RAW_SIGMA + math.log(self.temperature)
        return output

    @override
    def noise(self, output: Tensor, size: Size) -> Noise:
        return noise_of_noisiest_logit(self._sigma(output), size)

    def draw(self, images: int, like: Tensor) -> Tensor:
        """Return (images, C, K) draws of standard noise, with the type and device of `like`."""
        if self.fixed_draws is not None:
            return self.fixed_draws
        shape = (self.draws // 2, images, self.classes)
        # Always drawn in float32, so that a seed gives the same noise to a model in float64.
        first_half = torch.randn(shape, dtype=torch.float32, device=like.device)
        first_half = first_half.to(like.dtype).permute(1, 2, 0)
        return torch.cat([first_half, -first_half], dim=2)

    def sample_logits(self, output: Tensor, count: int) -> Iterator[Tensor]:
        """Return `count` draws of the noisy logits. Here each pixel has noise of its own."""
        logits = self._logits(output)
        sigma = self._sigma(output)
        return (logits.addcmul(sigma, torch.randn_like(sigma)) for _ in range(count))

    @override
    def _logits(self, output: Tensor) -> Tensor:
        return self._tempered(super()._logits(output))

    def _sigma(self, output: Tensor) -> Tensor:
        """Return the (B, C, h, w) standard deviations of the logits."""
        return self._tempered(softplus(output[:, self.classes :]))

    def _tempered(self, values: Tensor) -> Tensor:
        return values if self.temperature == 1 else values / self.temperature

    @override
    def _probabilities(self, output: Tensor) -> Tensor:
        draws = self.draw(len(output), like=output)
        return mean_softmax(self._logits(output), self._sigma(output), draws)

    @override
    def _distribution(self, output: Tensor, size: Size) -> ClassDistribution:
        output = output.contiguous()
        logits = self._logits(output)
        sigma = self._sigma(output)
        probabilities = mean_softmax(logits, sigma, self.draw(len(output), like=output))
        return ClassDistribution(resample(probabilities, size), logits=logits, logit_sigma=sigma)

    @override
    def _label_losses(self, output: Tensor, labels: Tensor) -> Tensor:
        if size_of(output) != size_of(labels):
            return super()._label_losses(output, labels)  # which upsamples `_probabilities`
        draws = self.draw(len(output), like=output)
        logits = self._logits(output)
        return label_losses(logits, self._sigma(output), draws, _class_indices(labels))


def check_draws(draws: int) -> None:
    """Refuse a number of draws that cannot be made up of antithetic pairs."""
    require(
        draws >= 2 and draws % 2 == 0,
        f"likelihood.draws must be even and at least 2, as draws come in pairs; it is {draws}.",
    )


def noise_of_noisiest_logit(sigma: Tensor, size: Size) -> Noise:
    """Return the largest σ at each pixel of `size`, given the (B, C, h, w) σ of every logit."""
    largest = resample(sigma.amax(1, keepdim=True), size)[:, 0]
    return Noise(largest, at_bound=largest < _NEGLIGIBLE_SIGMA)


def softmax_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the (B, H, W) cross-entropies of logits that may be coarser than the labels."""
    if size_of(logits) == size_of(labels):
        return F.cross_entropy(logits, labels, ignore_index=VOID, reduction="none")
    return _upsampled_losses(logits.contiguous().softmax(1), labels)


def _upsampled_losses(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Return −log of each label's probability, upsampled from the head's resolution."""
    label_probabilities = upsample_chosen(probabilities, _class_indices(labels))
    return -(label_probabilities + _TINY).log()


def _class_indices(labels: Tensor) -> Tensor:
    """Return the labels as indices. A void label, whose loss never counts, becomes class 0."""
    return labels.long().masked_fill(~has_label(labels), 0)
