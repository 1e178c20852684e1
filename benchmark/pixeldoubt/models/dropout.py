"""Dropout for any network, whether or not it was written with some."""

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

_MOST_PICTURE_CHANNELS = 4
"""An input of at most this many channels is a picture or an attention map, and is not dropped."""


def dropout_layers(module: nn.Module) -> list[_DropoutNd]:
    """Return the module's dropout layers whose rate is above 0."""
    return [layer for layer in module.modules() if isinstance(layer, _DropoutNd) and layer.p > 0]


def has_dropout(module: nn.Module) -> bool:
    """Whether the module has a dropout layer whose rate is above 0."""
    return bool(dropout_layers(module))


def remove_dropout(module: nn.Module) -> None:
    """Disable the dropout that an architecture brings, so that the recipe's is all there is."""
    for layer in dropout_layers(module):
        layer.p = 0.0
        layer.inplace = False


def set_own_dropout(module: nn.Module, rate: float) -> bool:
    """Set the rate of the dropout layers that an architecture brings. Return whether it has any."""
    layers = [layer for layer in module.modules() if isinstance(layer, _DropoutNd)]
    for layer in layers:
        layer.p = rate
        layer.inplace = False  # passes may share its input
    return bool(layers)


def add_dropout(module: nn.Module, rate: float) -> None:
    """Put dropout before every layer that mixes features, as Gal and Ghahramani (2016) do.

    The dropout is a child of its layer and runs from a hook, so this suits any architecture and
    leaves the names of its weights as they are.
    """
    for layer in list(module.modules()):
        dropout = _dropout_for(layer, rate)
        if dropout is not None:
            layer.add_module("dropout", dropout)
            layer.register_forward_pre_hook(_drop_input)


def _dropout_for(layer: nn.Module, rate: float) -> nn.Module | None:
    """Return the dropout for a layer's input, or None if the layer does not mix features.

    A convolution loses whole input channels, since neighbouring pixels would stand in for single
    ones.
    """
    if isinstance(layer, nn.Linear):
        return nn.Dropout(rate)
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        is_depthwise = layer.groups == layer.in_channels
        if not is_depthwise and layer.in_channels > _MOST_PICTURE_CHANNELS:
            return nn.Dropout2d(rate)
    return None


def _drop_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Apply a layer's child `dropout` to its first input, as a forward pre-hook."""
    first, *others = inputs
    return layer.get_submodule("dropout")(first), *others
