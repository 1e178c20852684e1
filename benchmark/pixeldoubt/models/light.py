"""A light decoder on DINOv2: the network that trains on a CPU."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.errors import require
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.models.network import Network


@dataclass
class LightOptions:
    blocks: list[int] = field(default_factory=lambda: [5, 11])
    """The blocks of DINOv2 whose tokens are decoded."""
    widths: list[int] = field(default_factory=lambda: [128, 32, 24])
    """Channels on the patch grid, at stride 4, and in the layer that sharpens edges there."""
    detail: int = 16
    """Channels of the trainable branch on the image, which finds edges inside a patch."""
    residuals: list[int] = field(default_factory=lambda: [0, 0, 0])
    """Further residual blocks: on the patch grid, on its 2×2 cells, and at stride 4."""
    bfloat16: bool = False
    """Run DINOv2 in bfloat16, which is faster on a processor that has it, and slower on others."""
    trained_blocks: int = 0
    """So many of DINOv2's last blocks are fine-tuned. With all 12, so are its embeddings."""

    def __post_init__(self) -> None:
        require(
            type(self.bfloat16) is bool,
            f"model.options.bfloat16 cannot be {self.bfloat16!r}. Give true or false.",
        )
        for name in "blocks", "widths", "detail", "residuals", "trained_blocks":
            values = getattr(self, name)
            numbers = [values] if name in ("detail", "trained_blocks") else values
            require(
                isinstance(numbers, list) and all(type(number) is int for number in numbers),
                f"model.options.{name} cannot be {values!r}. Give whole numbers.",
            )
        require(
            len(self.widths) == 3 and min(*self.widths, self.detail) > 0,
            "model.options.widths must be three positive numbers, and detail one.",
        )
        require(
            len(self.residuals) == 3 and min(self.residuals) >= 0,
            f"model.options.residuals must be three counts, not {self.residuals}.",
        )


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


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.change = nn.Sequential(_block(channels, channels), nn.Conv2d(channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.change(x)


class _Encoder(nn.Module):
    def __init__(self, dinov2: Dinov2, detail: int) -> None:
        super().__init__()
        self.dinov2 = dinov2
        self.detail = nn.Sequential(
            nn.PixelUnshuffle(4), _block(3 * 4 * 4, detail, kernel=1), _block(detail, detail)
        )

    def forward(self, images: Tensor) -> Features:
        height, width = (4 * math.ceil(side / 4) for side in size_of(images))
        patches, class_token = self.dinov2(images)
        return Features(patches, class_token, self.detail(resample(images, (height, width))))


class _Decoder(nn.Module):
    """Each stage adds a correction to the one before, so tokens have a short path to the head."""

    def __init__(self, tokens: int, options: LightOptions) -> None:
        super().__init__()
        (coarse, fine, edges), detail = options.widths, options.detail
        self.project = _block(tokens, coarse, kernel=1)
        self.project_class_token = nn.Conv2d(tokens, coarse, 1)
        self.context = _block(coarse, coarse)
        # A token knows something of the layout inside its patch, so it is split into 2×2 cells.
        self.split = nn.Sequential(
            nn.Conv2d(coarse, 4 * fine, 1, bias=False), nn.PixelShuffle(2), nn.BatchNorm2d(fine)
        )
        self.refine = nn.Sequential(_block(fine + detail, edges), nn.Conv2d(edges, fine, 1))
        self.on_patches, self.on_cells, self.on_pixels = (
            nn.Sequential(*(_Residual(width) for _ in range(count)))
            for width, count in zip((coarse, fine, fine), options.residuals, strict=True)
        )
        with torch.no_grad():  # the four cells start alike, or a chequered pattern lingers
            weight = self.split.get_parameter("0.weight")
            weight.copy_(weight[::4].repeat_interleave(4, dim=0))

    def forward(self, features: Features) -> Tensor:
        x = self.project(features.patches)
        x = x + self.context(x + self.project_class_token(features.class_token))
        x = resample(self.on_cells(self.split(self.on_patches(x))), size_of(features.detail))
        return self.on_pixels(x + self.refine(torch.cat([x, features.detail], dim=1)))


class LightNetwork(Network):
    encoder: _Encoder
    takes_any_scale = True

    def __init__(
        self, encoder: str, channels: int, stride: int, pretrained: bool, options: LightOptions
    ) -> None:
        super().__init__(stride)
        dinov2 = Dinov2(
            encoder, options.blocks, pretrained, options.bfloat16, options.trained_blocks
        )
        self.encoder = _Encoder(dinov2, options.detail)
        self.decoder = _Decoder(dinov2.channels, options)
        self.head = nn.Conv2d(options.widths[1], channels, 1)

    @property
    def backbone(self) -> nn.Module:
        return self.encoder.dinov2

    def use_cache(self) -> FeatureCache | None:
        return self.encoder.dinov2.use_cache()

    def fill_cache(self, images: Tensor) -> None:
        self.encoder.dinov2.frozen_tokens(self._normalised(images))

    def encode(self, images: Tensor) -> Features:
        return self.encoder(images)

    def decode(self, features: Features) -> Tensor:
        return self.decoder(features)

    def remembering(self) -> AbstractContextManager[None]:
        return self.encoder.dinov2.remembering()

    def _maps_in(self, features: Features) -> list[Tensor]:
        """The last block alone. Earlier ones find the unknown less well, and dilute it."""
        return [features.patches[:, -self.encoder.dinov2.vit.embed_dim :]]
