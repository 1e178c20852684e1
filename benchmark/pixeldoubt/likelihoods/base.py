"""The contract of a likelihood."""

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


class Likelihood(nn.Module, ABC, Generic[DistributionT]):
    """What the channels of a network's head mean: a loss, and a distribution for each pixel.

    `output` is always the head's raw output, (B, channels, h, w). It may be coarser than the
    (B, H, W) target that it spans. Whatever its precision, the arithmetic is at least float32.
    """

    task: ClassVar[Task]
    channels: int
    detached_channels: ClassVar[int] = 0
    """So many of the last channels must come from a head of their own, on detached features."""
    has_epistemic: ClassVar[bool] = False
    """Whether its distributions call a part of their uncertainty epistemic."""

    @property
    @abstractmethod
    def family(self) -> str:
        """Likelihoods of one family have samples that can be mixed, as in an ensemble."""

    def forward(
        self, output: Tensor, target: Tensor, valid: Tensor | None = None, mean_only: bool = False
    ) -> Tensor:
        """The mean loss over the valid pixels, and 0 if there are none."""
        total, count = self.summed_loss(output, target, valid, mean_only)
        return total / count.clamp(min=1)

    def summed_loss(
        self, output: Tensor, target: Tensor, valid: Tensor | None = None, mean_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The loss summed over the valid pixels, and their count.

        Args:
            valid: A boolean (B, H, W). By default it leaves out void labels and depth holes.
            mean_only: For a warm-up: the loss of the baseline that has no noise channels.
        """
        if target.ndim != 3 or len(target) != len(output):
            raise ValueError(f"The target must be ({len(output)}, H, W), not {tuple(target.shape)}")
        if valid is None:
            valid = self.valid(target)
        # Masking the loss is not enough: a NaN target would reach the gradient as 0 × NaN.
        wide = target.to(torch.promote_types(target.dtype, torch.uint8))  # with room for VOID
        target = wide.masked_fill(~valid, MISSING[self.task])
        with torch.autocast(output.device.type, enabled=False):
            losses = self._pixel_losses(self._checked(output), target, valid, mean_only)
        return losses.masked_fill(~valid, 0).sum(), valid.sum()

    def distribution(self, output: Tensor, size: Size | None = None) -> DistributionT:
        """The distribution of the target at each pixel of `size` (by default, the output's)."""
        with torch.autocast(output.device.type, enabled=False):
            output = self._checked(output)
            return self._distribution(output, size or (output.shape[2], output.shape[3]))

    def noise(self, output: Tensor, size: Size) -> Noise | None:
        """For following a run's health. None if the head learns no noise."""
        return None

    def initial_output(self, targets: Tensor) -> Tensor:
        """A (channels,) output to start training from, given some valid targets, (N,)."""
        return torch.zeros(self.channels)

    @staticmethod
    @abstractmethod
    def valid(target: Tensor) -> Tensor:
        """Which pixels have a target."""

    @abstractmethod
    def _pixel_losses(
        self, output: Tensor, target: Tensor, valid: Tensor, mean_only: bool
    ) -> Tensor:
        """(B, H, W) losses, which must be finite. Only those of the `valid` pixels count.

        Elsewhere the target is VOID or HOLE. A term over a whole image, such as Dice, must leave
        those pixels out, and is then added at every pixel of that image.
        """

    @abstractmethod
    def _distribution(self, output: Tensor, size: Size) -> DistributionT: ...

    def _checked(self, output: Tensor) -> Tensor:
        if output.ndim != 4 or output.shape[1] != self.channels:
            raise ValueError(
                f"{type(self).__name__} needs an output of shape (B, {self.channels}, h, w), "
                f"not {tuple(output.shape)}"
            )
        return at_least_float32(output)
