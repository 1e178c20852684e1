"""The base class of every network that a recipe can train."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.errors import UserError, look_up
from pixeldoubt.models.dropout import dropout_layers, has_dropout
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.models.pooling import adaptive_average_pool

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BACKBONE = "backbone"
"""In place of a layer's name, this asks for the backbone's features, which suit a distance."""

_FINEST_LEVEL_STRIDE = 4
"""The backbone's features leave out its levels that are finer than this."""
_BACKBONE_STRIDE = 8
"""The backbone's features are on a grid that is no finer than this."""
_STARTING_WEIGHT_SCALE = 0.1
"""Shrinks a new head's weights, so that its first outputs stay near its bias."""


Classifier = nn.Conv2d | nn.ConvTranspose2d | nn.Linear
"""The kinds of layer that can turn features into a network's output channels."""


class Network(nn.Module, ABC):
    """An encoder, a decoder and a head, for images of any size.

    It maps RGB in [0, 1], (B, 3, H, W), to (B, channels, ⌈H/stride⌉, ⌈W/stride⌉). The output
    spans the image exactly: any padding is gone by then.

    Args:
        mean: The mean of each colour, which is subtracted before the encoder.
        std: The standard deviation of each colour, by which the image is then divided.
    """

    encoder: nn.Module
    decoder: nn.Module
    head: nn.Module
    noise_head: nn.Module | None
    """An optional second head. It gives the last channels, and sends no gradient to the decoder."""
    mean: Tensor
    std: Tensor
    takes_any_scale = False
    """Whether the backbone recognises objects at other scales than those of the run's training."""

    def __init__(
        self,
        stride: int,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))
        self.noise_head = None
        self._is_encoder_frozen = False

    # The forward pass

    @abstractmethod
    def encode(self, images: Tensor) -> Any:
        """Return the encoder's features of normalised images."""

    @abstractmethod
    def decode(self, features: Any) -> Tensor:
        """Return the head's input. This must not write to `features`, which passes may share."""

    def trim(self, output: Tensor, size: Size) -> Tensor:
        """Return the head's output without what lies outside an image of this size."""
        return output

    @override
    def forward(self, images: Tensor) -> Tensor:
        decoded = self.decode(self.encode(self._normalised(images)))
        return self._apply_heads(decoded, size_of(images))

    def prepare(
        self, images: Tensor, varies: Callable[[nn.Module], bool] = has_dropout
    ) -> Callable[[], Tensor]:
        """Run the parts that all samples share, and return a function that finishes one pass.

        Args:
            varies: Says whether the encoder, the decoder or the head differs between samples.
                The parts before the first that does are shared.
        """
        size = size_of(images)
        if varies(self.encoder):
            return lambda: self.forward(images)
        encoded = self.encode(self._normalised(images))
        if varies(self.decoder):
            return lambda: self._apply_heads(self.decode(encoded), size)
        decoded = self.decode(encoded)
        if varies(self.head):
            return lambda: self._apply_heads(decoded, size)
        output = self._apply_heads(decoded, size)
        return lambda: output

    def _normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).to(memory_format=torch.channels_last)

    def _padded_size(self, size: Size) -> Size:
        """Return the size to which `encode` pads an image, at its bottom and its right."""
        return size

    def _apply_heads(self, decoded: Tensor, size: Size) -> Tensor:
        """Return the network's output for an image of this size, from the decoder's features.

        The heads run in float32. bfloat16 would round a depth of 40 m to 25 cm, and σ would learn
        that error.
        """
        output_size = math.ceil(size[0] / self.stride), math.ceil(size[1] / self.stride)

        def apply(head: nn.Module, features: Tensor) -> Tensor:
            return resample(self.trim(head(features.float()).contiguous(), size), output_size)

        with torch.autocast(decoded.device.type, enabled=False):
            output = apply(self.head, decoded)
            if self.noise_head is None:
                return output
            # Times 1, so that the head's gradient is dense: torch rounds a slice's sum differently.
            return torch.cat([output * 1, apply(self.noise_head, decoded.detach())], dim=1)

    # Features, for scores and for the Laplace approximation

    def upsample_with_guide(self, maps: Tensor, images: Tensor) -> Tensor:
        """Return (B, C, h, w) maps of the images on a finer grid. Without a guide, they stay."""
        return maps

    @property
    def layers(self) -> dict[str, nn.Module]:
        """The layers whose features can be asked for, by name."""
        return dict(self.named_modules())

    def usable_size(self, size: Size) -> Size:
        """Return the input size nearest to this one that the network can take."""
        return size

    def classifier(self) -> Classifier:
        """Return the layer that turns features into the likelihood's channels."""
        return _last_convolution(self.head)

    def features(self, images: Tensor, layer: str | None = None) -> tuple[Tensor, Tensor]:
        """Return the (B, D, h, w) feature maps and the network's output, from one forward pass.

        The maps cover the images without their padding.

        Args:
            layer: A name from `named_modules()` for that layer's output, or `backbone`. By default
                the features are the classifier's input.
        """
        size = size_of(images)
        if layer == BACKBONE:
            levels, output = self._backbone_levels(images)
            maps = _join_levels(levels, self._padded_size(size))
        else:
            maps, output = self._layer_features(images, layer)
        return self._without_padding(maps, size), output

    def _layer_features(self, images: Tensor, layer: str | None) -> tuple[Tensor, Tensor]:
        """Return a layer's output or else the classifier's input, and the network's output."""
        module = look_up("layer", layer, self.layers) if layer else self.classifier()
        captured: list[Tensor | None] = []

        def capture(_module: nn.Module, inputs: Any, output: Any) -> None:
            maps = output if layer else inputs[0]
            if isinstance(maps, tuple):
                maps = maps[0]
            is_feature_map = isinstance(maps, Tensor) and maps.ndim == 4
            captured.append(maps.clone() if is_feature_map else None)  # a later layer may write

        with module.register_forward_hook(capture):
            output = self(images)
        if not captured or captured[-1] is None:
            raise UserError(
                f"The layer '{layer}' gives no feature maps of shape (B, D, h, w). Name another."
            )
        return captured[-1], output

    def _backbone_levels(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the backbone's feature maps, finest first, and the network's output."""
        size = size_of(images)
        encoded = self.encode(self._normalised(images))
        # Some encoders fill a level that they lack with a tensor of no channels.
        levels = [level for level in self._levels_in(encoded) if level.shape[1] > 0]
        # Levels finer than `_FINEST_LEVEL_STRIDE` are left out, unless there are no others.
        longest_side = math.ceil(max(self._padded_size(size)) / _FINEST_LEVEL_STRIDE)
        coarse_levels = [level for level in levels if max(size_of(level)) <= longest_side]
        if coarse_levels:
            levels = coarse_levels
        return levels, self._apply_heads(self.decode(encoded), size)

    def _levels_in(self, features: Any) -> list[Tensor]:
        """Return the backbone's feature maps, finest first, from the result of `encode`."""
        return list(features)

    def _without_padding(self, maps: Tensor, size: Size) -> Tensor:
        """Return the part of the feature maps that lies inside an image of this size."""
        height, width = size
        padded_height, padded_width = self._padded_size(size)
        rows = max(round(maps.shape[2] * height / padded_height), 1)
        columns = max(round(maps.shape[3] * width / padded_width), 1)
        return maps[..., :rows, :columns]

    # Training

    @property
    def heads(self) -> list[nn.Module]:
        """The head, and the noise head if there is one."""
        return [self.head] if self.noise_head is None else [self.head, self.noise_head]

    @property
    def backbone(self) -> nn.Module:
        """The part that has published weights."""
        return self.encoder

    def start_from(self, output: Tensor) -> None:
        """Make a new network give about this (channels,) output at every pixel."""
        layers = [_last_convolution(head) for head in self.heads]
        biases = output.split([layer.out_channels for layer in layers])
        with torch.no_grad():
            for layer, bias in zip(layers, biases, strict=True):
                assert layer.bias is not None
                layer.weight.mul_(_STARTING_WEIGHT_SCALE)
                layer.bias.copy_(bias)

    def add_noise_head(self, channels: int) -> None:
        """Add a copy of the head, with a new last layer that gives so many channels."""
        self.noise_head = copy.deepcopy(self.head)
        last = _last_convolution(self.noise_head)
        last.out_channels = channels
        last.weight = nn.Parameter(last.weight.new_empty(channels, *last.weight.shape[1:]))
        last.bias = nn.Parameter(last.weight.new_empty(channels))
        last.reset_parameters()

    def freeze_encoder(self) -> None:
        """Fix the encoder's weights and its BatchNorm statistics."""
        self.encoder.requires_grad_(False)
        self._is_encoder_frozen = True

    def train(self, mode: bool = True) -> Self:
        """Set the mode. A frozen encoder stays in evaluation mode, but for its dropout."""
        super().train(mode)
        if self._is_encoder_frozen:
            self.encoder.eval()
            for layer in dropout_layers(self.encoder):
                layer.train(mode)
        return self

    # Saving the work of a frozen backbone

    def remembering(self) -> AbstractContextManager[Any]:
        """Return a context in which a frozen backbone runs only once for its first image."""
        return nullcontext()

    def use_cache(self) -> FeatureCache | None:
        """Start to keep a frozen encoder's features on disk. Return the cache, if it has one."""
        return None

    def fill_cache(self, images: Tensor) -> None:
        """Compute the features that the cache lacks, and change nothing else."""
        raise NotImplementedError


def _join_levels(levels: list[Tensor], size: Size) -> Tensor:
    """Return a backbone's levels on one grid, concatenated along the channels.

    Each level has a length of 1 at every pixel, so that all weigh alike in a distance.

    Args:
        levels: (B, channels, h, w) maps, finest first.
        size: The size of the image that they span.
    """
    finest_rows, finest_columns = size_of(levels[0])
    rows = min(finest_rows, math.ceil(size[0] / _BACKBONE_STRIDE))
    columns = min(finest_columns, math.ceil(size[1] / _BACKBONE_STRIDE))
    normalised = []
    for level in levels:
        if level.shape[2] > rows:
            resized = adaptive_average_pool(level, (rows, columns))
        else:
            resized = F.interpolate(level, (rows, columns), mode="bilinear")
        normalised.append(F.normalize(resized.float(), dim=1))
    return torch.cat(normalised, dim=1)


def _last_convolution(head: nn.Module) -> nn.Conv2d:
    return [layer for layer in head.modules() if isinstance(layer, nn.Conv2d)][-1]
