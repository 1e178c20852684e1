"""The contract of a network."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.errors import look_up, require
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.models.pooling import adaptive_average_pool

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BACKBONE = "backbone"
"""In place of a layer's name: the features that suit a distance."""
_FINEST, _BACKBONE_STRIDE = 4, 8


class Network(nn.Module, ABC):
    """An encoder, a decoder and a head, for images of any size.

    It maps RGB in [0, 1], (B, 3, H, W), to (B, channels, ⌈H/stride⌉, ⌈W/stride⌉). The output
    spans the image exactly: any padding is gone by then.
    """

    encoder: nn.Module
    decoder: nn.Module
    head: nn.Module
    noise_head: nn.Module | None
    """If there is one, it gives the last channels, and sends no gradient to the decoder."""
    mean: Tensor
    std: Tensor
    takes_any_scale = False
    """Whether its backbone knows a thing at other sizes than those that it was trained on here."""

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
        self._frozen_encoder = False

    @property
    def heads(self) -> list[nn.Module]:
        return [self.head] if self.noise_head is None else [self.head, self.noise_head]

    @property
    def backbone(self) -> nn.Module:
        """The part that has published weights."""
        return self.encoder

    @abstractmethod
    def encode(self, images: Tensor) -> Any:
        """The encoder's features of normalised images."""

    @abstractmethod
    def decode(self, features: Any) -> Tensor:
        """The head's input. This must not write to `features`, which passes may share."""

    def trim(self, output: Tensor, size: Size) -> Tensor:
        """Cut from the head's output whatever lies outside an image of this size."""
        return output

    def forward(self, images: Tensor) -> Tensor:
        return self._run(self._stages(size_of(images)), images)

    def prepare(
        self, images: Tensor, varies: Callable[[nn.Module], object] = dropout_layers
    ) -> Callable[[], Tensor]:
        """Run the parts before the first that `varies`. The function returned runs the rest."""
        stages = self._stages(size_of(images))
        parts = (self.encoder, self.decoder, self.head)
        first = next((i for i, part in enumerate(parts) if varies(part)), len(parts))
        shared = self._run(stages[:first], images)
        return lambda: self._run(stages[first:], shared)

    def classifier(self) -> nn.Conv2d:
        """The layer that turns features into the likelihood's channels."""
        return _last_layer(self.head)

    def features(self, images: Tensor, layer: str | None = None) -> tuple[Tensor, Tensor]:
        """One pass's feature maps, (B, D, h, w), which span the images; and its output.

        Args:
            layer: One of `named_modules()`, whose output is wanted, or `backbone`. By default it is
                what the classifier takes in.
        """
        if layer == BACKBONE:
            levels, output = self._levels(images)
            return self._cropped(_joined(levels, self._padded(size_of(images))), images), output
        found: list[Any] = []
        module = look_up("layer", layer, dict(self.named_modules())) if layer else self.classifier()

        def note(_: nn.Module, inputs: Any, output: Any) -> None:
            maps = output if layer else inputs[0]
            maps = maps[0] if isinstance(maps, tuple) else maps
            found.append(maps.clone() if isinstance(maps, Tensor) and maps.ndim == 4 else None)

        with module.register_forward_hook(note):
            output = self(images)
        require(
            bool(found) and found[-1] is not None,
            f"The layer '{layer}' gives no feature maps of shape (B, D, h, w). Name another.",
        )
        return self._cropped(found[-1], images), output

    def remembering(self) -> AbstractContextManager[Any]:
        """In the block, a frozen backbone runs only once on the first image that it is given."""
        return nullcontext()

    def start_from(self, output: Tensor) -> None:
        """Make a new network give about this (channels,) output at every pixel."""
        layers = [_last_layer(head) for head in self.heads]
        for layer, bias in zip(layers, output.split([x.out_channels for x in layers]), strict=True):
            assert layer.bias is not None
            with torch.no_grad():
                layer.weight.mul_(0.1)
                layer.bias.copy_(bias)

    def add_noise_head(self, channels: int) -> None:
        """It is built as the head is, with a last layer of its own."""
        self.noise_head = copy.deepcopy(self.head)
        last = _last_layer(self.noise_head)
        last.out_channels = channels
        last.weight = nn.Parameter(last.weight.new_empty(channels, *last.weight.shape[1:]))
        last.bias = nn.Parameter(last.weight.new_empty(channels))
        last.reset_parameters()

    def freeze_encoder(self) -> None:
        """Fix the encoder's weights and its BatchNorm statistics."""
        self.encoder.requires_grad_(False)
        self._frozen_encoder = True

    def use_cache(self) -> FeatureCache | None:
        """Keep a frozen encoder's features on disk from now on, if this network can."""
        return None

    def fill_cache(self, images: Tensor) -> None:
        """Compute the features that the cache lacks, and change nothing else."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._frozen_encoder:
            self.encoder.eval()
            for layer in dropout_layers(self.encoder):
                layer.train(mode)
        return self

    def _levels(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """The backbone's feature maps, finest first, and the output."""
        encode, *rest = self._stages(size_of(images))
        encoded, side = encode(images), max(self._padded(size_of(images)))
        levels = [x for x in self._maps_in(encoded) if x.shape[1]]
        coarse = [x for x in levels if max(size_of(x)) <= math.ceil(side / _FINEST)]
        return coarse or levels, self._run(rest, encoded)

    def _maps_in(self, features: Any) -> list[Tensor]:
        """Of what `encode` gives."""
        return list(features)

    def _cropped(self, maps: Tensor, images: Tensor) -> Tensor:
        (height, width), (down, across) = size_of(images), self._padded(size_of(images))
        rows, columns = maps.shape[2] * height / down, maps.shape[3] * width / across
        return maps[..., : max(round(rows), 1), : max(round(columns), 1)]

    def _padded(self, size: Size) -> Size:
        """Of an image as the encoder sees it."""
        return size

    def _stages(self, size: Size) -> list[Callable[[Any], Any]]:
        return [
            lambda images: self.encode(self._normalised(images)),
            self.decode,
            lambda decoded: self._output(decoded, size),
        ]

    def _output(self, decoded: Tensor, size: Size) -> Tensor:
        """In float32. bfloat16 would round a depth of 40 m to 25 cm, and σ would learn that."""
        coarse = math.ceil(size[0] / self.stride), math.ceil(size[1] / self.stride)

        def through(head: nn.Module, features: Tensor) -> Tensor:
            return resample(self.trim(head(features.float()).contiguous(), size), coarse)

        with torch.autocast(decoded.device.type, enabled=False):
            output = through(self.head, decoded)
            if self.noise_head is None:
                return output
            # Times 1, so that the head's gradient is dense: torch rounds a slice's sum differently.
            return torch.cat([output * 1, through(self.noise_head, decoded.detach())], dim=1)

    def _normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).to(memory_format=torch.channels_last)

    @staticmethod
    def _run(stages: list[Callable[[Any], Any]], value: Any) -> Any:
        for stage in stages:
            value = stage(value)
        return value


def _joined(levels: list[Tensor], size: Size) -> Tensor:
    """On one grid, and each with a length of 1 at every place."""
    height, width = size_of(levels[0])
    rows, columns = (math.ceil(side / _BACKBONE_STRIDE) for side in size)
    grid = min(height, rows), min(width, columns)
    parts = []
    for level in levels:
        if level.shape[2] > grid[0]:
            resized = adaptive_average_pool(level, grid)
        else:
            resized = F.interpolate(level, grid, mode="bilinear")
        parts.append(F.normalize(resized.float(), dim=1))
    return torch.cat(parts, dim=1)


def _last_layer(head: nn.Module) -> nn.Conv2d:
    *_, last = (layer for layer in head.modules() if isinstance(layer, nn.Conv2d))
    return last
