"""A network's last layer as a linear model of single pixels.

Each output channel has a row of D weights, of which the last is the bias if the layer has one.
The channel's value at a pixel is that row times a vector φ, which all the channels share.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.data import Photo
from pixeldoubt.models.network import Classifier

Features = Callable[[Photo], tuple[Tensor, Tensor]]
"""Returns the last layer's (1, channels, h, w) input for a photo, and the network's output."""

Layer = TypeVar("Layer", nn.Conv2d, nn.ConvTranspose2d, nn.Linear)


class ForwardPass(NamedTuple):
    """What the last layer takes in for one photo, and what the network makes of it."""

    maps: Tensor
    """The layer's input, (1, channels, h, w)."""
    grid: Size
    """The size of the layer's output."""
    output: Tensor
    """The network's output, which may have been resized since."""


class LastLayer(ABC, Generic[Layer]):
    """The base of the kinds of layer whose weights the Laplace approximation can draw."""

    def __init__(self, module: Layer) -> None:
        self.module: Layer = module

    @property
    def channels(self) -> int:
        """The number of output channels, and so of rows."""
        return len(self._channels_first(self.module.weight))

    @property
    def row_length(self) -> int:
        """D, the number of weights in a row with its bias."""
        weights = self.module.weight.numel() // self.channels
        return weights if self.module.bias is None else weights + 1

    def parameters_from(self, rows: Tensor) -> dict[nn.Parameter, Tensor]:
        """Return (channels, D) rows as a tensor in the shape of each of the layer's parameters."""
        weight = self._channels_first(self.module.weight)
        values = rows[:, : weight[0].numel()].view(weight.shape)
        parameters: dict[Any, Tensor] = {self.module.weight: self._channels_first(values)}
        if self.module.bias is not None:
            parameters[self.module.bias] = rows[:, -1]
        return parameters

    def inputs_at(self, maps: Tensor, grid: Size, pixels: Tensor) -> Tensor:
        """Return φ, (N, D), at some pixels of the layer's output.

        Args:
            maps: The layer's input, (1, channels, h, w).
            grid: The size of the layer's output.
            pixels: (N,) indices into the flattened grid.
        """
        inputs = self._receptive_fields(maps, grid, pixels.to(maps.device))
        return inputs if self.module.bias is None else F.pad(inputs, (0, 1), value=1)

    def as_maps(self, values: Tensor, grid: Size) -> Tensor:
        """Return a (1, channels, h, w) view of the module's own input or output."""
        return values

    def run(self, features: Features, image: Photo) -> ForwardPass:
        """Run the network on a photo."""
        outputs: list[Tensor] = []
        with self.module.register_forward_hook(lambda _layer, _inputs, maps: outputs.append(maps)):
            maps, output = features(image)
        return ForwardPass(maps, self.grid_of(maps, outputs[-1]), output)

    @abstractmethod
    def grid_of(self, maps: Tensor, returned: Tensor) -> Size:
        """Return the size of the layer's output for (1, channels, h, w) maps.

        Args:
            returned: What the module returned. It may cover padding that the maps leave out.
        """

    @abstractmethod
    def _receptive_fields(self, maps: Tensor, grid: Size, pixels: Tensor) -> Tensor:
        """Return φ without the 1 for the bias."""

    def _channels_first(self, weight: Tensor) -> Tensor:
        """Return a view of a weight with the output channels first. This is its own inverse."""
        return weight


class _Linear(LastLayer[nn.Linear]):
    """A linear layer on a grid of tokens, each of which is one pixel."""

    @override
    def as_maps(self, values: Tensor, grid: Size) -> Tensor:
        tokens = values if values.ndim == 4 else values.unflatten(1, grid)
        return tokens.permute(0, 3, 1, 2)

    @override
    def grid_of(self, maps: Tensor, returned: Tensor) -> Size:
        return size_of(maps)

    @override
    def _receptive_fields(self, maps: Tensor, grid: Size, pixels: Tensor) -> Tensor:
        return maps[0].flatten(1).T[pixels]


class _Convolution(LastLayer[nn.Conv2d]):
    """A convolution, whose φ is what lies under its kernel."""

    @override
    def grid_of(self, maps: Tensor, returned: Tensor) -> Size:
        left, right, top, bottom = self._padding()
        rows = (maps.shape[2] + top + bottom - self._span(0)) // self.module.stride[0] + 1
        columns = (maps.shape[3] + left + right - self._span(1)) // self.module.stride[1] + 1
        return rows, columns

    @override
    def _receptive_fields(self, maps: Tensor, grid: Size, pixels: Tensor) -> Tensor:
        layer = self.module
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        padded = F.pad(maps, self._padding(), mode)
        fields = F.unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride)
        return fields[0].T[pixels]

    def _span(self, axis: int) -> int:
        """Return the number of pixels that the dilated kernel spans along an axis."""
        return self.module.dilation[axis] * (self.module.kernel_size[axis] - 1) + 1

    def _padding(self) -> tuple[int, int, int, int]:
        """Return the padding at the left, the right, the top and the bottom."""
        padding = self.module.padding
        if padding == "same":
            rows = self._span(0) - 1
            columns = self._span(1) - 1
            return columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
        if isinstance(padding, str):  # "valid"
            return 0, 0, 0, 0
        rows, columns = padding
        return columns, columns, rows, rows


class _TransposedConvolution(LastLayer[nn.ConvTranspose2d]):
    """A transposed convolution. φ is 0 for each tap of the kernel that does not reach the pixel."""

    @override
    def grid_of(self, maps: Tensor, returned: Tensor) -> Size:
        # The layer's settings do not decide its grid, since a call may pass `output_size`.
        return size_of(returned)

    @override
    def _receptive_fields(self, maps: Tensor, grid: Size, pixels: Tensor) -> Tensor:
        height, width = size_of(maps)
        rows = self._sources(pixels // grid[1], axis=0, length=height)
        columns = self._sources(pixels % grid[1], axis=1, length=width)
        with_zeros = F.pad(maps[0], (0, 1, 0, 1))
        fields = with_zeros[:, rows[:, :, None], columns[:, None, :]]  # (channels, N, *kernel)
        return fields.transpose(0, 1).flatten(1)

    def _sources(self, positions: Tensor, axis: int, length: int) -> Tensor:
        """Return (N, taps): the input position that each tap carries to each output position.

        Along an axis, tap k carries input i to the output i · stride + k · dilation − padding.
        A tap that carries nothing there gets `length`, which is one past the input's end.
        """
        layer = self.module
        taps = torch.arange(layer.kernel_size[axis], device=positions.device)
        strided = positions[:, None] + int(layer.padding[axis]) - taps * layer.dilation[axis]
        sources = strided // layer.stride[axis]
        exists = (strided % layer.stride[axis] == 0) & (sources >= 0) & (sources < length)
        return sources.where(exists, length)

    @override
    def _channels_first(self, weight: Tensor) -> Tensor:
        return weight.transpose(0, 1)


def as_last_layer(module: Classifier) -> LastLayer[Any]:
    """Return a network's classifier as a linear model of single pixels."""
    if isinstance(module, nn.Linear):
        return _Linear(module)
    if isinstance(module, nn.ConvTranspose2d):
        return _TransposedConvolution(module)
    return _Convolution(module)
