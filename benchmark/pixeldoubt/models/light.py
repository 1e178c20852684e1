"""A light decoder on a frozen DINOv2: the network that trains on a CPU."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pixeldoubt.models.dinov2 import FrozenDinov2
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.models.network import Network
from pixeldoubt.resampling import Size, resample, size_of


@dataclass
class LightOptions:
    blocks: list[int] = field(default_factory=lambda: [5, 11])
    """The blocks of DINOv2 whose tokens are decoded."""
    widths: list[int] = field(default_factory=lambda: [128, 64, 32])
    """Channels on the patch grid, at stride 8 and at stride 4."""
    detail: int = 24
    """Channels of the trainable branch on the image, which finds edges inside a patch."""


class Features(NamedTuple):
    patches: Tensor
    class_token: Tensor
    detail: Tensor


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class _Encoder(nn.Module):
    def __init__(self, dinov2: FrozenDinov2, detail: int) -> None:
        super().__init__()
        self.dinov2 = dinov2
        self.detail = nn.Sequential(
            nn.PixelUnshuffle(4), _block(3 * 4 * 4, detail, kernel=1), _block(detail, detail)
        )

    def forward(self, images: Tensor) -> Features:
        height, width = (4 * math.ceil(side / 4) for side in size_of(images))
        return Features(*self.dinov2(images), self.detail(resample(images, (height, width))))


class _Decoder(nn.Module):
    def __init__(self, tokens: int, detail: int, widths: list[int]) -> None:
        super().__init__()
        coarse, middle, fine = widths
        self.project = _block(tokens, coarse, kernel=1)
        self.project_class_token = nn.Conv2d(tokens, coarse, 1)
        self.coarse = _block(coarse, coarse)
        self.narrow = _block(coarse, middle, kernel=1)
        self.middle = _block(middle, fine)
        self.fine = nn.Sequential(_block(fine + detail, fine), _block(fine, fine))

    def forward(self, features: Features) -> Tensor:
        quarter: Size = size_of(features.detail)
        eighth = math.ceil(quarter[0] / 2), math.ceil(quarter[1] / 2)
        x = self.project(features.patches)
        x = x + self.coarse(x + self.project_class_token(features.class_token))
        x = self.middle(resample(self.narrow(x), eighth))
        return self.fine(torch.cat([resample(x, quarter), features.detail], dim=1))


class LightNetwork(Network):
    encoder: _Encoder

    def __init__(
        self, encoder: str, channels: int, stride: int, pretrained: bool, options: LightOptions
    ) -> None:
        super().__init__(stride)
        dinov2 = FrozenDinov2(encoder, options.blocks, pretrained)
        self.encoder = _Encoder(dinov2, options.detail)
        self.decoder = _Decoder(dinov2.channels, options.detail, options.widths)
        self.head = nn.Conv2d(options.widths[-1], channels, 1)

    def use_cache(self) -> FeatureCache:
        return self.encoder.dinov2.use_cache()

    def encode(self, images: Tensor) -> Features:
        return self.encoder(images)

    def decode(self, features: Features) -> Tensor:
        return self.decoder(features)
