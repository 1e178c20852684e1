"""A user's own module as a network, named by its import path."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.errors import require
from pixeldoubt.models.network import Network


class _Offset(nn.Module):
    """A constant for each channel. It stands in for a last bias, which a module may not have."""

    offset: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(channels, 1, 1))

    def forward(self, output: Tensor) -> Tensor:
        return output + self.offset


class ImportedNetwork(Network):
    """A user's module. Nothing is known of its parts, so the whole of it counts as the decoder.

    Args:
        path: The module's class, as `package.module:Class`.
        channels: The channels of the output, and the first argument of the class.
        options: The keyword arguments of the class.
    """

    head: _Offset

    def __init__(self, path: str, channels: int, stride: int, options: dict[str, Any]) -> None:
        super().__init__(stride)
        self._path = path
        self._channels = channels
        self.encoder = nn.Identity()
        self.head = _Offset(channels)
        plugin = Plugin(path, options)
        module_class = plugin.find("model.module", nn.Module)
        self.decoder = plugin.build(module_class, channels)
        require(
            not any(nn.parameter.is_lazy(value) for value in self.decoder.state_dict().values()),
            f"{path} has a lazy layer, whose weights could not be loaded again. Give it its sizes.",
        )

    @override
    def encode(self, images: Tensor) -> Tensor:
        return images

    @override
    def decode(self, features: Tensor) -> Tensor:
        # A copy in the usual layout, since the module may work in place or call `view`.
        output = self.decoder(features.clone(memory_format=torch.contiguous_format))
        shape = tuple(output.shape) if isinstance(output, Tensor) else ()
        returned = str(shape) if shape else f"a {type(output).__name__}"
        require(
            len(shape) == 4 and shape[:2] == (len(features), self._channels),
            f"{self._path} must return a tensor of shape (B, {self._channels}, h, w), "
            f"not {returned}. Change its forward.",
        )
        return output

    @override
    def classifier(self) -> nn.Conv2d:
        layers = self._convolutions()
        require(bool(layers), f"{self._path} has no Conv2d. Name a layer to take features from.")
        return layers[-1]

    @override
    def start_from(self, output: Tensor) -> None:
        self.head.offset.copy_(output.view(-1, 1, 1))

    @override
    def _backbone_levels(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return one level, the input of the last convolution that runs, and the output.

        If no convolution runs, the output is that level too.
        """
        last_input: Tensor | None = None

        def capture(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            nonlocal last_input
            if inputs and inputs[0].ndim == 4 and len(inputs[0]) == len(images):
                last_input = inputs[0].clone()

        with ExitStack() as stack:
            for layer in self._convolutions():
                stack.enter_context(layer.register_forward_pre_hook(capture))
            output = self(images)
        return [output if last_input is None else last_input], output

    def _convolutions(self) -> list[nn.Conv2d]:
        return [layer for layer in self.decoder.modules() if isinstance(layer, nn.Conv2d)]
