"""Dropout for any network, whether or not it was written with some."""

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

_NARROW = 4
"""An input of at most this many channels is a picture or an attention map, and is not dropped."""


def dropout_layers(module: nn.Module) -> list[_DropoutNd]:
    """The dropout layers of `module` that drop anything."""
    return [layer for layer in module.modules() if isinstance(layer, _DropoutNd) and layer.p > 0]


def remove_dropout(module: nn.Module) -> None:
    """Disable the dropout that an architecture brings, so that the recipe's is all there is."""
    for layer in dropout_layers(module):
        layer.p, layer.inplace = 0.0, False


def set_own_dropout(module: nn.Module, rate: float) -> bool:
    """Give the dropout layers that an architecture brings this rate. False if it brings none."""
    layers = [layer for layer in module.modules() if isinstance(layer, _DropoutNd)]
    for layer in layers:
        layer.p, layer.inplace = rate, False  # passes may share its input
    return bool(layers)


def add_dropout(module: nn.Module, rate: float) -> None:
    """Put dropout before every layer that mixes features, as Gal and Ghahramani (2016) do.

    A convolution loses whole input channels, since neighbouring pixels would stand in for single
    ones. The dropout is a child of its layer and runs from a hook, so this suits any architecture
    and leaves the names of its weights as they are.
    """
    for layer in list(module.modules()):
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            depthwise = layer.groups == layer.in_channels
            if depthwise or layer.in_channels <= _NARROW:
                continue
            layer.add_module("dropout", nn.Dropout2d(rate))
        elif isinstance(layer, nn.Linear):
            layer.add_module("dropout", nn.Dropout(rate))
        else:
            continue
        layer.register_forward_pre_hook(_drop_input)


def _drop_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return layer.get_submodule("dropout")(inputs[0]), *inputs[1:]
