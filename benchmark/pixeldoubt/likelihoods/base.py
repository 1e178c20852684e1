"""The base class of every likelihood."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.targets import MISSING, Task
from pixeldoubt.likelihoods.distributions import at_least_float32

DistributionT = TypeVar("DistributionT")


class Noise(NamedTuple):
    """The noise that a head has learnt. Both tensors are (B, H, W)."""

    sigma: Tensor
    """The standard deviation of what is modelled: depth, log depth, or the noisiest logit."""
    at_bound: Tensor
    """Whether σ is stuck at a bound. For logit noise, whether σ is too small to matter."""


class Likelihood(nn.Module, ABC, Generic[DistributionT]):
    """What the channels of a network's head mean: a loss, and a distribution for each pixel.

    `output` is always the head's raw output, (B, channels, h, w). It may be coarser than the
    (B, H, W) target that it spans. Whatever its precision, the arithmetic is at least float32.
    """

    task: ClassVar[Task]
    channels: int
    """The number of channels that the head must have."""
    detached_channels: ClassVar[int] = 0
    """The number of last channels that must come from a separate head, on detached features."""
    has_epistemic: ClassVar[bool] = False
    """Whether a single pass gives epistemic uncertainty, as its distribution's `epistemic`."""

    @property
    @abstractmethod
    def family(self) -> str:
        """The name of its kind of distribution. An ensemble's members must have the same one."""

    def forward(
        self, output: Tensor, target: Tensor, valid: Tensor | None = None, mean_only: bool = False
    ) -> Tensor:
        """Return the mean loss over the valid pixels, or 0 if there are none."""
        total, count = self.summed_loss(output, target, valid, mean_only)
        return total / count.clamp(min=1)

    def summed_loss(
        self, output: Tensor, target: Tensor, valid: Tensor | None = None, mean_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the loss summed over the valid pixels, and the number of those pixels.

        Args:
            valid: A boolean (B, H, W) mask. By default it leaves out void labels and depth holes.
            mean_only: Use the loss of the baseline that has no noise channels, for a warm-up.
        """
        if target.ndim != 3 or len(target) != len(output):
            raise ValueError(f"The target must be ({len(output)}, H, W), not {tuple(target.shape)}")
        if valid is None:
            valid = self.valid(target)

        # Masking the loss is not enough: a NaN target would reach the gradient as 0 × NaN.
        holds_void_label = torch.promote_types(target.dtype, torch.uint8)
        target = target.to(holds_void_label).masked_fill(~valid, MISSING[self.task])
        with torch.autocast(output.device.type, enabled=False):
            losses = self._pixel_losses(self._checked(output), target, valid, mean_only)
        return losses.masked_fill(~valid, 0).sum(), valid.sum()

    def distribution(self, output: Tensor, size: Size | None = None) -> DistributionT:
        """Return the target's distribution at each pixel of `size`, by default the output's."""
        with torch.autocast(output.device.type, enabled=False):
            output = self._checked(output)
            if size is None:
                size = (output.shape[2], output.shape[3])
            return self._distribution(output, size)

    def noise(self, output: Tensor, size: Size) -> Noise | None:
        """Return the learnt noise, for a run's health checks. None if the head learns none."""
        return None

    def initial_output(self, targets: Tensor) -> Tensor:
        """Return a (channels,) output to start training from, given (N,) valid targets."""
        return torch.zeros(self.channels)

    @staticmethod
    @abstractmethod
    def valid(target: Tensor) -> Tensor:
        """Return the mask of the pixels that have a target."""

    @abstractmethod
    def _pixel_losses(
        self, output: Tensor, target: Tensor, valid: Tensor, mean_only: bool
    ) -> Tensor:
        """Return the (B, H, W) losses, which must be finite. Only the `valid` pixels count.

        At the other pixels the target is VOID or HOLE. A term over a whole image, such as Dice,
        must leave those pixels out, and is then added at every pixel of that image.
        """

    @abstractmethod
    def _distribution(self, output: Tensor, size: Size) -> DistributionT:
        """Return the distribution at each pixel of `size`, given a checked output."""

    def _checked(self, output: Tensor) -> Tensor:
        """Check the output's shape, and return the output in at least float32."""
        if output.ndim != 4 or output.shape[1] != self.channels:
            raise ValueError(
                f"{type(self).__name__} needs an output of shape (B, {self.channels}, h, w), "
                f"not {tuple(output.shape)}"
            )
        return at_least_float32(output)
