"""FC-DenseNet (Jégou et al. 2017), the network of Kendall and Gal's experiments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pixeldoubt.errors import look_up
from pixeldoubt.models.network import Network

_STEM = 48
_RATE = 0.2  # a recipe's own rate replaces it


class Depths(NamedTuple):
    down: Sequence[int]
    """The layers in each block on the way down. The way up has the same, in reverse."""
    middle: int
    growth: int


FC_DENSENETS = {
    "fc-densenet56": Depths([4] * 5, 4, 12),
    "fc-densenet67": Depths([5] * 5, 5, 16),
    "fc-densenet103": Depths([4, 5, 7, 10, 12], 15, 16),
}


class _Layer(nn.Module):
    """BatchNorm, ReLU, a convolution and dropout, on some maps side by side.

    With `checkpointing`, their concatenation is not kept for the backward pass but made again, so
    that a block's memory grows with its depth and not with the square of it (Pleiss et al. 2017).
    """

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(inputs)
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        self.drop = nn.Dropout(_RATE)
        self.checkpointing = False

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        is_repeated = self.checkpointing and torch.is_grad_enabled()
        return self.drop(self._checkpointed(maps) if is_repeated else self._mixed(*maps))

    def _mixed(self, *maps: Tensor) -> Tensor:
        return self.conv(self.norm(torch.cat(maps, dim=1)).relu_())

    @torch.compiler.disable  # it cannot trace the change of buffers
    def _checkpointed(self, maps: Sequence[Tensor]) -> Tensor:
        return checkpoint(
            self._mixed,
            *maps,
            use_reentrant=False,
            preserve_rng_state=False,
            context_fn=lambda: (nullcontext(), _statistics_kept(self.norm)),
        )


@contextmanager
def _statistics_kept(norm: nn.Module) -> Iterator[None]:
    """Or BatchNorm would count a batch again when it is recomputed."""
    buffers = dict(norm.named_buffers())
    try:
        for name, buffer in buffers.items():
            setattr(norm, name, buffer.clone())
        yield
    finally:
        for name, buffer in buffers.items():
            setattr(norm, name, buffer)


class _Block(nn.ModuleList):
    def __init__(self, inputs: int, layers: int, growth: int) -> None:
        super().__init__(_Layer(inputs + index * growth, growth, 3) for index in range(layers))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """The new maps alone. Each layer sees the block's input and all the maps made so far."""
        new: list[Tensor] = []
        for layer in self:
            new.append(layer([*maps, *new]))
        return new


class Features(NamedTuple):
    skips: list[list[Tensor]]
    """Of each block on the way down, finest first: its input and its new maps."""
    middle: list[Tensor]


class _Encoder(nn.Module):
    def __init__(self, depths: Depths) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, _STEM, 3, padding=1)
        self.blocks, self.down = nn.ModuleList(), nn.ModuleList()
        self.skip_channels, channels = [], _STEM
        for layers in depths.down:
            self.blocks.append(_Block(channels, layers, depths.growth))
            channels += layers * depths.growth
            self.down.append(_Layer(channels, channels, 1))
            self.skip_channels.append(channels)
        self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.middle = _Block(channels, depths.middle, depths.growth)

    def forward(self, images: Tensor) -> Features:
        x, skips = self.stem(images), []
        for block, down in zip(self.blocks, self.down, strict=True):
            skips.append([x, *block([x])])
            x = self.pool(down(skips[-1]))
        return Features(skips, self.middle([x]))


class _Decoder(nn.Module):
    def __init__(self, depths: Depths, skip_channels: Sequence[int]) -> None:
        super().__init__()
        self.up, self.blocks = nn.ModuleList(), nn.ModuleList()
        new = depths.middle * depths.growth
        for layers, skip in zip(depths.down[::-1], skip_channels[::-1], strict=True):
            self.up.append(nn.ConvTranspose2d(new, new, 3, 2, padding=1, output_padding=1))
            self.blocks.append(_Block(new + skip, layers, depths.growth))
            self.channels = new + skip + layers * depths.growth
            new = layers * depths.growth

    def forward(self, features: Features) -> Tensor:
        new = features.middle
        for up, block, skip in zip(self.up, self.blocks, features.skips[::-1], strict=True):
            height, width = skip[0].shape[2:]
            maps = [up(torch.cat(new, dim=1))[..., :height, :width], *skip]
            new = block(maps)
        return torch.cat([*maps, *new], dim=1)


class FCDenseNet(Network):
    def __init__(self, name: str, channels: int, stride: int, checkpointing: bool) -> None:
        super().__init__(stride)
        depths = look_up("encoder", name, FC_DENSENETS)
        self.encoder = encoder = _Encoder(depths)
        self.decoder = decoder = _Decoder(depths, encoder.skip_channels)
        self.head = nn.Conv2d(decoder.channels, channels, 1)
        for module in *encoder.modules(), *decoder.modules():
            if isinstance(module, _Layer):
                module.checkpointing = checkpointing
            elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                assert module.bias is not None
                nn.init.kaiming_uniform_(module.weight, nonlinearity="relu")
                nn.init.zeros_(module.bias)

    def encode(self, images: Tensor) -> Features:
        return self.encoder(images)

    def decode(self, features: Features) -> Tensor:
        return self.decoder(features)

    def _maps_in(self, features: Features) -> list[Tensor]:
        new = [maps[1:] for maps in features.skips] + [features.middle]
        return [torch.cat(maps, dim=1) for maps in new]
