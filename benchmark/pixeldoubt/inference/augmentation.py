"""Test-time augmentation."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.data.resizing import scaled
from pixeldoubt.errors import require
from pixeldoubt.inference.sampling import Sampler
from pixeldoubt.models import Network


class TestTimeAugmentation(Sampler):
    """A sampler that changes the image at random, and maps each output back onto the original.

    The first sample is of the unchanged image.

    Args:
        mirror: Mirror the image for every second sample.
        scale: The image's sides grow or shrink by up to this factor.
        colour: Brightness, contrast and saturation each change by up to this share.
    """

    def __init__(
        self,
        network: nn.Module,
        samples: int,
        mirror: bool = True,
        scale: float = 1.25,
        colour: float = 0.2,
    ) -> None:
        super().__init__(network, samples)
        require(
            1 <= scale <= 4 and 0 <= colour < 1,
            "tta takes a scale from 1 to 4, and a colour from 0 to under 1.",
        )
        self.mirror = mirror
        self._scale = scale
        self._colour = colour

    @override
    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        first = self.network(images)
        output_size = size_of(first)
        yield first
        for index in range(1, self.samples):
            is_mirrored = self.mirror and index % 2 == 1
            flipped_axes = [-1] if is_mirrored else []
            augmented = self._resized_and_recoloured(images).flip(flipped_axes)
            yield resample(self.network(augmented).flip(flipped_axes), output_size)

    def _resized_and_recoloured(self, images: Tensor) -> Tensor:
        """Return the images at a random scale, brightness, contrast and saturation."""
        zoom, brightness, contrast, saturation = (2 * torch.rand(4) - 1).tolist()  # from −1 to 1
        size = scaled(size_of(images), self._scale**zoom)
        if isinstance(self.network, Network):
            size = self.network.usable_size(size)
        images = resample(images, size)
        grey = images.mean(1, keepdim=True)
        images = grey.lerp(images, 1 + self._colour * saturation)
        images = images.mean().lerp(images, 1 + self._colour * contrast)
        return (images * (1 + self._colour * brightness)).clamp(0, 1)
