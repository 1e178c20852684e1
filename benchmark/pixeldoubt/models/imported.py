"""A user's own module, named by its import path."""

import inspect
import pkgutil
from typing import Any

import torch
from torch import Tensor, nn

from pixeldoubt.errors import UserError, require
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
        kind = _imported(path)
        try:
            inspect.signature(kind).bind(channels, **options)
        except TypeError as error:
            raise UserError(
                f"Cannot call {path} with the number of output channels and then model.options: "
                f"{error}. Change its __init__, or model.options."
            ) from error
        self._path, self._channels = path, channels
        self.encoder, self.head = nn.Identity(), _Offset(channels)
        self.decoder = kind(channels, **options)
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

    def start_from(self, output: Tensor) -> None:
        self.head.offset.copy_(output.view(-1, 1, 1))


def _imported(path: str) -> type[nn.Module]:
    """Only a module's class is ever called, whatever a recipe from elsewhere may name."""
    try:
        kind = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import model.module '{path}': {error}. Write it as package.module:Class, and "
            "install the package or put its folder on PYTHONPATH."
        ) from error
    require(
        isinstance(kind, type) and issubclass(kind, nn.Module),
        f"model.module '{path}' is not a subclass of torch.nn.Module. Name the class itself.",
    )
    return kind
