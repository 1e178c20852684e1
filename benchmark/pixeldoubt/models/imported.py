"""A user's own module, named by its import path."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.errors import require
from pixeldoubt.models.network import Network


class _Offset(nn.Module):
    """Stands in for the bias of a last layer, which an unknown module may not have."""

    offset: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(channels, 1, 1))

    def forward(self, output: Tensor) -> Tensor:
        return output + self.offset


class ImportedNetwork(Network):
    """Nothing is known of the module's parts, so the whole of it counts as the decoder."""

    head: _Offset

    def __init__(self, path: str, channels: int, stride: int, options: dict[str, Any]) -> None:
        super().__init__(stride)
        plugin = Plugin(path, options)
        self._path, self._channels = path, channels
        self.encoder, self.head = nn.Identity(), _Offset(channels)
        self.decoder = plugin.build(plugin.find("model.module", nn.Module), channels)
        require(
            not any(map(nn.parameter.is_lazy, self.decoder.state_dict().values())),
            f"{path} has a lazy layer, whose weights could not be loaded again. Give it its sizes.",
        )

    def encode(self, images: Tensor) -> Tensor:
        return images

    def decode(self, features: Tensor) -> Tensor:
        # A copy in the usual layout, since the module may work in place or call `view`.
        output = self.decoder(features.clone(memory_format=torch.contiguous_format))
        shape = tuple(output.shape) if isinstance(output, Tensor) else ()
        require(
            len(shape) == 4 and shape[:2] == (len(features), self._channels),
            f"{self._path} must return a tensor of shape (B, {self._channels}, h, w), "
            f"not {shape or 'a ' + type(output).__name__}. Change its forward.",
        )
        return output

    def classifier(self) -> nn.Conv2d:
        layers = [x for x in self.decoder.modules() if isinstance(x, nn.Conv2d)]
        require(bool(layers), f"{self._path} has no Conv2d. Name a layer to take features from.")
        return layers[-1]

    def _levels(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """What its last convolution takes in or, if it has none, its output."""
        taken: list[Tensor] = []

        def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if inputs and inputs[0].ndim == 4 and len(inputs[0]) == len(images):
                taken[:] = [inputs[0].clone()]

        with ExitStack() as stack:
            for layer in self.decoder.modules():
                if isinstance(layer, nn.Conv2d):
                    stack.enter_context(layer.register_forward_pre_hook(note))
            output = self(images)
        return taken or [output], output

    def start_from(self, output: Tensor) -> None:
        self.head.offset.copy_(output.view(-1, 1, 1))
