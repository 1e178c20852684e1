"""Checking that a network's output is linear in the weights of its last layer.

A module's code can do anything around that layer. The checks therefore run it on a photo, move
the layer's weights or its output, and compare the result with what the Laplace approximation
assumes.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.data import Photo
from pixeldoubt.errors import require
from pixeldoubt.inference.last_layers import Features, LastLayer
from pixeldoubt.inference.weight_distribution import weights_set_to

_TOLERANCE = 2e-3
"""The share of a move by which its effect may differ from the expected one."""
_MOST_SHIFT = 1.5
"""In cells of the coarser grid. The ways to resize a map differ by less than this."""
_PIXELS_TO_COMPARE = 4096
_OTHER_SAMPLER = "choose another sampler, such as tta."


class _Call(NamedTuple):
    """The input and the output of one call of the last layer, in the module's own layout."""

    input: Tensor
    output: Tensor


@torch.no_grad()
def check_is_linear(
    layer: LastLayer[Any], features: Features, image: Photo, rows: int, channels: int
) -> None:
    """Refuse a network unless its output is φ times the layer's rows, plus a constant, resized.

    Args:
        rows: The number of leading channels whose weights are drawn.
        channels: The number of channels in the network's output.
    """
    module = layer.module
    require(
        getattr(module, "groups", 1) == 1,
        "laplace needs a last layer whose channels all see the same input, and this one is "
        f"grouped. If it only enlarges the output, leave it out. Otherwise {_OTHER_SAMPLER}",
    )
    require(
        all(isinstance(value, nn.Parameter | None) for value in (module.weight, module.bias)),
        "laplace cannot draw the weights of a last layer that computes them, as under weight_norm "
        f"or pruning. Remove the parametrisation, or {_OTHER_SAMPLER}",
    )
    require(
        rows <= layer.channels <= channels,
        f"laplace needs one channel of the last layer for each of the output's {channels}, and "
        f"that layer has {layer.channels}. To drop a channel, return it and list None for it in "
        f"wrap's `classes`. If the layer predicts whole patches, {_OTHER_SAMPLER}",
    )
    probe = _Probe(layer, features, image, rows)
    probe.check_weights()
    probe.check_values()
    probe.check_positions()


class _Probe:
    """One photo's forward pass, against which disturbed passes are compared."""

    def __init__(self, layer: LastLayer[Any], features: Features, image: Photo, rows: int) -> None:
        self._layer = layer
        self._features = features
        self._image = image
        self._rows = rows

        calls: list[_Call] = []

        def record(_module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            calls.append(_Call(inputs[0].clone(), output.clone()))  # a later layer may write

        with layer.module.register_forward_hook(record):
            _, self._grid, self._output = layer.run(features, image)
        require(
            len(calls) == 1 and len(calls[0].input) == 1,
            "laplace needs a last layer that runs once on each photo, and not on several scales "
            f"or views. Make it run once, or {_OTHER_SAMPLER}",
        )
        self._call = calls[0]
        require(
            self._call.output.itemsize >= torch.float32.itemsize,
            f"The last layer computes in {self._call.output.dtype}, which would round away the "
            "draws of laplace. Use the network's .float(), without autocast.",
        )
        largest = torch.maximum(self._call.output.abs().max(), self._output.abs().max())
        require(
            bool(largest.isfinite()),
            "The network's output is not finite on the first photo that laplace is fitted on. "
            "Check its weights and its normalisation.",
        )
        self._reach = 1 + 2 * float(largest)
        """A move this large carries every value across 0, where an activation bends."""

    def check_weights(self) -> None:
        """Refuse weights that do anything but multiply φ in this one layer."""
        layer = self._layer
        maps = layer.as_maps(self._call.input, self._grid)
        grid = size_of(layer.as_maps(self._call.output, self._grid))
        generator = torch.Generator().manual_seed(0)
        rows = self._reach * torch.randn(layer.channels, layer.row_length, generator=generator)
        rows = rows.to(maps)
        changes: list[Tensor] = []

        def undo(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            changes.append(layer.as_maps(output - self._call.output, grid))
            return self._call.output.clone()

        moved = {weight: weight + offset for weight, offset in layer.parameters_from(rows).items()}
        with weights_set_to(moved), layer.module.register_forward_hook(undo):
            _, output = self._features(self._image)

        message = (
            "laplace needs a last layer that applies its weights as torch's own layers do, and "
            f"shares them with no other. Give it a plain last layer, or {_OTHER_SAMPLER}"
        )
        require(_is_near(output, self._output, _TOLERANCE * self._reach), message)
        pixels = torch.randperm(math.prod(grid), generator=generator)[:_PIXELS_TO_COMPARE]
        require(grid == layer.grid_of(maps, self._call.output), message)
        expected = to_widest_float(layer.inputs_at(maps, grid, pixels)) @ to_widest_float(rows.T)
        actual = changes[0][0].flatten(1).T[pixels]
        require(_is_near(actual, expected, _TOLERANCE * float(expected.abs().max())), message)

    def check_values(self) -> None:
        """Refuse an output that does not move just as the layer's channels are moved."""
        amounts = torch.linspace(1, 2, self._layer.channels).view(-1, 1, 1).to(self._output)
        for move in self._reach * amounts, -self._reach * amounts:
            require(
                _is_near(self._effect_of(move), move[: self._rows], _TOLERANCE * self._reach),
                "laplace needs a network whose output is that of its last layer, resized at most, "
                f"with no scale or activation after it. Leave those out, or {_OTHER_SAMPLER}",
            )

    def check_positions(self) -> None:
        """Refuse an output that does not span the same picture as the layer's grid."""
        # A run's layer may also cover padding, which lies beyond the grid.
        whole_grid = size_of(self._layer.as_maps(self._call.output, self._grid))
        size = size_of(self._output)
        for axis in range(2):
            ramp = _centres(whole_grid, axis).to(self._output) / self._grid[axis]
            expected = _centres(size, axis).to(self._output) / size[axis]
            tolerance = _TOLERANCE + _MOST_SHIFT / min(self._grid[axis], size[axis])
            require(
                _is_near(self._effect_of(self._reach * ramp) / self._reach, expected, tolerance),
                "laplace needs a network whose output is that of its last layer, resized at most, "
                "and not cropped, padded or flipped. If the network pads its input, use a size "
                f"that needs no padding. Otherwise {_OTHER_SAMPLER}",
            )

    def _effect_of(self, move: Tensor) -> Tensor:
        """Return the (rows, h, w) change of the output when maps are added to the layer's."""

        def add(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            moved = output.clone()
            self._layer.as_maps(moved, self._grid).add_(move)
            return moved

        with self._layer.module.register_forward_hook(add):
            _, output = self._features(self._image)
        return (output - self._output)[0, : self._rows]


def _centres(size: Size, axis: int) -> Tensor:
    """Return the position of each pixel's centre along an axis, as (h, 1) or (1, w)."""
    return (torch.arange(size[axis]) + 0.5).unsqueeze(1 - axis)


def _is_near(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    return bool(((actual - expected).abs() <= tolerance).all())
