"""A light decoder on DINOv2: the network that trains on a CPU."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.models.guided_upsampling import Guide, convex_upsample
from pixeldoubt.models.layers import conv_norm_relu
from pixeldoubt.models.network import IMAGENET_MEAN, IMAGENET_STD, Network

_DETAIL_STRIDE = 4
"""The stride of the detail branch, and of the decoder before any guided upsampling."""
_CELLS_PER_SIDE = 2
"""A token knows something of the layout inside its patch, so it is split into 2×2 cells."""
_CELLS = _CELLS_PER_SIDE**2


@dataclass
class LightOptions:
    """The keys of `model.options` for the light decoder."""

    blocks: list[int] = field(default_factory=lambda: [5, 11])
    """The blocks of DINOv2 whose tokens are decoded."""
    widths: list[int] = field(default_factory=lambda: [128, 32, 24])
    """The channels on the patch grid, at stride 4, and in the layer that sharpens edges there."""
    detail: int = 16
    """The channels of the trainable branch on the image, which finds edges inside a patch."""
    residuals: list[int] = field(default_factory=lambda: [0, 0, 0])
    """The numbers of further residual blocks: on the patch grid, on its cells, and at stride 4."""
    guide: int = 0
    """The channels of the `Guide`, which steers the upsampling from stride 4 to `model.stride`.
    With 0 there is no guide, and the upsampling is bilinear."""
    bfloat16: bool = False
    """Run DINOv2 in bfloat16, which is faster on a processor that has it, and slower on others."""
    trained_blocks: int = 0
    """How many of DINOv2's last blocks are fine-tuned. With all 12, its embeddings are too."""

    @classmethod
    def from_recipe(cls, options: Mapping[str, Any]) -> Self:
        """Return the options that a recipe gives, and refuse an unknown key."""
        known = [option.name for option in fields(cls)]
        for name in options:
            if name not in known:
                raise unknown_name_error("key of model.options", name, known)
        return cls(**options)

    def __post_init__(self) -> None:
        require(
            type(self.bfloat16) is bool,
            f"model.options.bfloat16 cannot be {self.bfloat16!r}. Give true or false.",
        )
        for name in "blocks", "widths", "residuals":
            values = getattr(self, name)
            require(
                isinstance(values, list) and all(type(value) is int for value in values),
                f"model.options.{name} cannot be {values!r}. Give whole numbers, in a list.",
            )
        for name in "detail", "guide", "trained_blocks":
            value = getattr(self, name)
            require(
                type(value) is int,
                f"model.options.{name} cannot be {value!r}. Give a whole number.",
            )
        require(
            len(self.widths) == 3 and min(*self.widths, self.detail) > 0,
            "model.options.widths must be three positive numbers, and detail one.",
        )
        require(
            len(self.residuals) == 3 and min(self.residuals) >= 0,
            f"model.options.residuals must be three counts, not {self.residuals}.",
        )
        require(self.guide >= 0, f"model.options.guide cannot be {self.guide}. Give 0 or more.")


class Features(NamedTuple):
    """What the encoder gives to the decoder."""

    patches: Tensor
    """DINOv2's patch tokens, (B, channels, H/14, W/14)."""
    class_token: Tensor
    """(B, channels, 1, 1)"""
    detail: Tensor
    """The features of the detail branch and of any guide, (B, detail + guide, H/4, W/4)."""
    upsampling_weights: Tensor | None
    """The weights for `convex_upsample`, if the network has a guide."""


class _Residual(nn.Module):
    """A residual block that keeps the size and the channels of its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            conv_norm_relu(channels, channels), nn.Conv2d(channels, channels, kernel_size=1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.change(maps)


def _residual_blocks(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(channels) for _ in range(count)))


class _Encoder(nn.Module):
    """DINOv2, beside small convolutional branches that see the detail inside its patches.

    The guide is a part of the encoder, so that all dropout samples of the decoder share its pass.

    Args:
        stride: The stride of the network's output, to which the guide upsamples.
    """

    def __init__(self, dinov2: Dinov2, options: LightOptions, stride: int) -> None:
        super().__init__()
        self.dinov2 = dinov2
        self.detail = nn.Sequential(
            nn.PixelUnshuffle(_DETAIL_STRIDE),
            conv_norm_relu(3 * _DETAIL_STRIDE**2, options.detail, kernel_size=1),
            conv_norm_relu(options.detail, options.detail),
        )
        self.guide: Guide | None = None
        if options.guide > 0:
            factor = math.ceil(_DETAIL_STRIDE / stride)
            self.guide = Guide(_DETAIL_STRIDE, factor, options.guide)

    def forward(self, images: Tensor) -> Features:
        patches, class_token = self.dinov2(images)
        images = _in_whole_cells(images)
        detail = self.detail(images)
        if self.guide is None:
            return Features(patches, class_token, detail, upsampling_weights=None)
        guidance = self.guide(_without_normalisation(images))
        detail = torch.cat([detail, guidance.features], dim=1)
        return Features(patches, class_token, detail, guidance.weights)


def _in_whole_cells(images: Tensor) -> Tensor:
    """Return the images, resized so that their sides are multiples of the detail's stride."""
    height, width = (_DETAIL_STRIDE * math.ceil(side / _DETAIL_STRIDE) for side in size_of(images))
    return resample(images, (height, width))


def _without_normalisation(images: Tensor) -> Tensor:
    """Return the RGB in [0, 1] from which normalised images were made."""
    mean = images.new_tensor(IMAGENET_MEAN).view(3, 1, 1)
    std = images.new_tensor(IMAGENET_STD).view(3, 1, 1)
    return images * std + mean


class _Decoder(nn.Module):
    """Three stages: on the patches, on the cells of each patch, and on the detail's finer grid.

    Each stage adds a correction to the one before, so tokens have a short path to the head. If the
    encoder has a guide, the result is then upsampled with the guide's weights.
    """

    def __init__(self, token_channels: int, options: LightOptions) -> None:
        super().__init__()
        patch_channels, cell_channels, edge_channels = options.widths
        self.out_channels = cell_channels
        self.project = conv_norm_relu(token_channels, patch_channels, kernel_size=1)
        self.project_class_token = nn.Conv2d(token_channels, patch_channels, kernel_size=1)
        self.context = conv_norm_relu(patch_channels, patch_channels)
        self.split = nn.Sequential(
            nn.Conv2d(patch_channels, _CELLS * cell_channels, kernel_size=1, bias=False),
            nn.PixelShuffle(_CELLS_PER_SIDE),
            nn.BatchNorm2d(cell_channels),
        )
        self.refine = nn.Sequential(
            conv_norm_relu(cell_channels + options.detail + options.guide, edge_channels),
            nn.Conv2d(edge_channels, cell_channels, kernel_size=1),
        )
        patch_residuals, cell_residuals, pixel_residuals = options.residuals
        self.on_patches = _residual_blocks(patch_channels, patch_residuals)
        self.on_cells = _residual_blocks(cell_channels, cell_residuals)
        self.on_pixels = _residual_blocks(cell_channels, pixel_residuals)

        # The cells of a patch start alike, or a chequered pattern would linger.
        with torch.no_grad():
            weight = self.split.get_parameter("0.weight")
            weight.copy_(weight[::_CELLS].repeat_interleave(_CELLS, dim=0))

    def forward(self, features: Features) -> Tensor:
        patches = self.project(features.patches)
        patches = patches + self.context(patches + self.project_class_token(features.class_token))
        cells = self.on_cells(self.split(self.on_patches(patches)))
        pixels = resample(cells, size_of(features.detail))
        pixels = self.on_pixels(pixels + self.refine(torch.cat([pixels, features.detail], dim=1)))
        if features.upsampling_weights is None:
            return pixels
        return convex_upsample(pixels, features.upsampling_weights)


class LightNetwork(Network):
    """DINOv2 with a decoder that is small enough to train on a CPU.

    Args:
        encoder: DINOv2's repository on the Hugging Face Hub.
    """

    encoder: _Encoder
    decoder: _Decoder
    takes_any_scale = True

    def __init__(
        self, encoder: str, channels: int, stride: int, pretrained: bool, options: LightOptions
    ) -> None:
        super().__init__(stride)
        dinov2 = Dinov2(
            encoder, options.blocks, pretrained, options.bfloat16, options.trained_blocks
        )
        self.encoder = _Encoder(dinov2, options, stride)
        self.decoder = _Decoder(dinov2.channels, options)
        self.head = nn.Conv2d(self.decoder.out_channels, channels, kernel_size=1)

    @override
    def encode(self, images: Tensor) -> Features:
        return self.encoder(images)

    @override
    def decode(self, features: Features) -> Tensor:
        return self.decoder(features)

    @override
    def upsample_with_guide(self, maps: Tensor, images: Tensor) -> Tensor:
        if self.encoder.guide is None:
            return maps
        guidance = self.encoder.guide(_in_whole_cells(images))
        return convex_upsample(resample(maps, size_of(guidance.features)), guidance.weights)

    @property
    @override
    def backbone(self) -> nn.Module:
        return self.encoder.dinov2

    @override
    def remembering(self) -> AbstractContextManager[None]:
        return self.encoder.dinov2.remembering()

    @override
    def use_cache(self) -> FeatureCache | None:
        return self.encoder.dinov2.use_cache()

    @override
    def fill_cache(self, images: Tensor) -> None:
        self.encoder.dinov2.frozen_tokens(self._normalised(images))

    @override
    def _levels_in(self, features: Features) -> list[Tensor]:
        """Return only the last block's tokens.

        Earlier blocks find out-of-distribution objects less well, and would dilute the distance.
        """
        channels_per_block = self.encoder.dinov2.vit.embed_dim
        return [features.patches[:, -channels_per_block:]]
