"""Test-time augmentation."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.data.resizing import scaled
from pixeldoubt.errors import require
from pixeldoubt.inference.sampling import Sampler


class TestTimeAugmentation(Sampler):
    """Each sample is of a changed image, mapped back. The first is of the image as it is.

    Args:
        mirror: Mirror every second one.
        scale: Its sides change by up to this factor, either way.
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
        self.mirror, self._scale, self._colour = mirror, scale, colour

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        first = self.network(images)
        size = size_of(first)
        yield first
        for index in range(1, self.samples):
            zoom, *changes = (2 * torch.rand(4) - 1).tolist()
            changed = resample(images, scaled(size_of(images), self._scale**zoom))
            changed = _recoloured(changed, *(1 + self._colour * x for x in changes))
            axes = [-1] * (self.mirror and index % 2)
            yield resample(self.network(changed.flip(axes)).flip(axes), size)


def _recoloured(images: Tensor, brightness: float, contrast: float, saturation: float) -> Tensor:
    images = images.mean(1, keepdim=True).lerp(images, saturation)
    return (images.mean().lerp(images, contrast) * brightness).clamp(0, 1)
