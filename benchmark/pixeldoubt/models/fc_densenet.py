"""FC-DenseNet (Jégou et al. 2017), the network of Kendall and Gal's experiments.

A dense layer reads the concatenation of many earlier maps. Those maps are passed around as lists,
and concatenated only inside the layer.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from typing_extensions import override

from pixeldoubt.common.compiling import never_compiled
from pixeldoubt.errors import look_up
from pixeldoubt.models.network import Network

_STEM_CHANNELS = 48
_DROPOUT_RATE = 0.2
"""The paper's rate. A recipe's own rate replaces it."""


class _Architecture(NamedTuple):
    """The sizes of one FC-DenseNet."""

    down_layers: Sequence[int]
    """The layers in each block on the way down. The way up has the same, in reverse."""
    middle_layers: int
    growth_rate: int
    """The channels that each layer adds."""


_ARCHITECTURES = {
    "fc-densenet56": _Architecture([4, 4, 4, 4, 4], middle_layers=4, growth_rate=12),
    "fc-densenet67": _Architecture([5, 5, 5, 5, 5], middle_layers=5, growth_rate=16),
    "fc-densenet103": _Architecture([4, 5, 7, 10, 12], middle_layers=15, growth_rate=16),
}


class _DenseLayer(nn.Module):
    """BatchNorm, ReLU, a convolution and dropout, on the concatenation of some maps.

    With `checkpointing`, the concatenation is not kept for the backward pass but made again, so
    that a block's memory grows with its depth and not with the square of it (Pleiss et al. 2017).
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(in_channels)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
        self.drop = nn.Dropout(_DROPOUT_RATE)
        self.checkpointing = False

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        if self.checkpointing and torch.is_grad_enabled():
            return self.drop(self._convolve_checkpointed(maps))
        return self.drop(self._convolve(*maps))

    def _convolve(self, *maps: Tensor) -> Tensor:
        return self.conv(self.norm(torch.cat(maps, dim=1)).relu_())

    @never_compiled  # it cannot trace the change of buffers
    def _convolve_checkpointed(self, maps: Sequence[Tensor]) -> Tensor:
        return checkpoint(
            self._convolve,
            *maps,
            use_reentrant=False,
            preserve_rng_state=False,
            # The contexts of the forward pass, and of its recomputation.
            context_fn=lambda: (nullcontext(), _statistics_kept(self.norm)),
        )


@contextmanager
def _statistics_kept(norm: nn.Module) -> Iterator[None]:
    """Restore a BatchNorm's running statistics after the block.

    Checkpointing runs a layer again in the backward pass, which would count the batch twice.
    """
    buffers = dict(norm.named_buffers())
    try:
        for name, buffer in buffers.items():
            setattr(norm, name, buffer.clone())
        yield
    finally:
        for name, buffer in buffers.items():
            setattr(norm, name, buffer)


class _DenseBlock(nn.ModuleList):
    """Layers that each see the block's input and the maps of all the layers before."""

    def __init__(self, in_channels: int, layers: int, growth_rate: int) -> None:
        super().__init__(
            _DenseLayer(in_channels + index * growth_rate, growth_rate, kernel_size=3)
            for index in range(layers)
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Return each layer's new map, without the block's input."""
        new_maps: list[Tensor] = []
        for layer in self:
            new_maps.append(layer([*maps, *new_maps]))
        return new_maps


class Features(NamedTuple):
    """What the encoder gives to the decoder."""

    skips: list[list[Tensor]]
    """For each block on the way down, finest first: its input, and then its new maps."""
    middle: list[Tensor]
    """The new maps of the block at the coarsest level."""


class _Encoder(nn.Module):
    """The way down: dense blocks that are each followed by pooling, and then the middle block."""

    def __init__(self, architecture: _Architecture) -> None:
        super().__init__()
        growth_rate = architecture.growth_rate
        self.stem = nn.Conv2d(3, _STEM_CHANNELS, kernel_size=3, padding=1)
        self.blocks = nn.ModuleList()
        self.down = nn.ModuleList()
        self.skip_channels = []
        channels = _STEM_CHANNELS
        for layers in architecture.down_layers:
            self.blocks.append(_DenseBlock(channels, layers, growth_rate))
            channels += layers * growth_rate
            self.down.append(_DenseLayer(channels, channels, kernel_size=1))
            self.skip_channels.append(channels)
        self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.middle = _DenseBlock(channels, architecture.middle_layers, growth_rate)

    def forward(self, images: Tensor) -> Features:
        block_input = self.stem(images)
        skips = []
        for block, down in zip(self.blocks, self.down, strict=True):
            skip = [block_input, *block([block_input])]
            skips.append(skip)
            block_input = self.pool(down(skip))
        return Features(skips, self.middle([block_input]))


class _Decoder(nn.Module):
    """The way up. Only a block's new maps are upsampled, and they then join the next skip."""

    def __init__(self, architecture: _Architecture, skip_channels: Sequence[int]) -> None:
        super().__init__()
        growth_rate = architecture.growth_rate
        self.up = nn.ModuleList()
        self.blocks = nn.ModuleList()
        new_channels = architecture.middle_layers * growth_rate
        for layers, skip in zip(architecture.down_layers[::-1], skip_channels[::-1], strict=True):
            self.up.append(
                nn.ConvTranspose2d(
                    new_channels, new_channels, kernel_size=3, stride=2, padding=1, output_padding=1
                )
            )
            in_channels = new_channels + skip
            self.blocks.append(_DenseBlock(in_channels, layers, growth_rate))
            new_channels = layers * growth_rate
        self.out_channels = in_channels + new_channels  # the last block's input and its new maps

    def forward(self, features: Features) -> Tensor:
        """Return the last block's input and its new maps, concatenated."""
        new_maps = features.middle
        for up, block, skip in zip(self.up, self.blocks, features.skips[::-1], strict=True):
            height, width = skip[0].shape[2:]
            upsampled = up(torch.cat(new_maps, dim=1))[..., :height, :width]
            block_input = [upsampled, *skip]
            new_maps = block(block_input)
        return torch.cat([*block_input, *new_maps], dim=1)


class FCDenseNet(Network):
    """An FC-DenseNet with the paper's He initialisation.

    Args:
        name: `fc-densenet56`, `fc-densenet67` or `fc-densenet103`.
        checkpointing: Recompute activations in the backward pass, to save memory.
    """

    encoder: _Encoder
    decoder: _Decoder

    def __init__(self, name: str, channels: int, stride: int, checkpointing: bool) -> None:
        super().__init__(stride)
        architecture = look_up("encoder", name, _ARCHITECTURES)
        self.encoder = _Encoder(architecture)
        self.decoder = _Decoder(architecture, self.encoder.skip_channels)
        self.head = nn.Conv2d(self.decoder.out_channels, channels, kernel_size=1)
        for module in *self.encoder.modules(), *self.decoder.modules():
            if isinstance(module, _DenseLayer):
                module.checkpointing = checkpointing
            elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                assert module.bias is not None
                nn.init.kaiming_uniform_(module.weight, nonlinearity="relu")
                nn.init.zeros_(module.bias)

    @override
    def encode(self, images: Tensor) -> Features:
        return self.encoder(images)

    @override
    def decode(self, features: Features) -> Tensor:
        return self.decoder(features)

    @override
    def _levels_in(self, features: Features) -> list[Tensor]:
        new_maps_by_block = [skip[1:] for skip in features.skips] + [features.middle]
        return [torch.cat(new_maps, dim=1) for new_maps in new_maps_by_block]
