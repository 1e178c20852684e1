"""Any trained module as a `Network`, so that samplers and scores can work on it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.plugins import users_code
from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.errors import UserError, look_up, require
from pixeldoubt.models.network import BACKBONE, Classifier, Network

_SIZE_UNITS = 32, 16, 14, 8, 4, 2, 1
"""What networks commonly need their input's sides to be a multiple of, the strictest first."""


class WrappedNetwork(Network):
    """A trained module behind its normalisation. The module itself is never changed.

    It maps RGB in [0, 1], (B, 3, H, W), to the module's (B, channels, h, w) output in float32.
    Call `see_example` before asking for features or for the classifier.

    Args:
        pick_output: Takes the tensor out of whatever the module returns.
        layer: The name of the module's layer whose output stands for the backbone's features.
            By default the features are the classifier's input.
        has_fixed_size: Resize every input to the size of the example.
    """

    def __init__(
        self,
        module: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        pick_output: Callable[[Any], Any] | None = None,
        layer: str | None = None,
        has_fixed_size: bool = False,
    ) -> None:
        super().__init__(stride=1, mean=mean, std=std)
        self.encoder = nn.Identity()
        self.decoder = module
        self.head = nn.Identity()
        self._pick_output = pick_output
        self._layer = layer
        self._has_fixed_size = has_fixed_size
        self._classifier_name: str | None = None
        self._example_size: Size | None = None
        if layer is not None:
            look_up("layer", layer, self.layers)

    @property
    @override
    def layers(self) -> dict[str, nn.Module]:
        return dict(self.decoder.named_modules())

    @override
    def encode(self, images: Tensor) -> Tensor:
        return images

    @override
    def decode(self, features: Tensor) -> Tensor:
        weights = [weight for weight in self.decoder.parameters() if weight.is_floating_point()]
        # A copy in the usual layout, since the module may work in place or call `view`.
        images = features.to(
            weights[0].dtype if weights else features.dtype,
            memory_format=torch.contiguous_format,
            copy=True,
        )
        name = type(self.decoder).__name__
        with users_code(f"Running {name} on an input of the shape {tuple(images.shape)}"):
            output = self.decoder(images)
            if self._pick_output is not None:
                output = self._pick_output(output)
        if not isinstance(output, Tensor):
            key = repr(next(iter(output), "out")) if isinstance(output, Mapping) else 0
            raise UserError(
                f"{name} returns the type {type(output).__name__}. Tell wrap how to pick the "
                f"tensor from it, as in output=lambda returned: returned[{key}]."
            )
        if output.ndim == 3:  # A depth often comes without an axis of channels.
            output = output[:, None]
        require(
            output.ndim == 4 and len(output) == len(images),
            f"{name} returns the shape {tuple(output.shape)}. It must be (B, channels, h, w).",
        )
        return output

    @override
    def _apply_heads(self, decoded: Tensor, size: Size) -> Tensor:
        return decoded if decoded.dtype == torch.float64 else decoded.float()

    @override
    def usable_size(self, size: Size) -> Size:
        """Return the nearest size whose sides are multiples of the same unit as the example's."""
        if self._example_size is None:
            return size
        if self._has_fixed_size:
            return self._example_size
        height, width = self._example_size
        unit = next(unit for unit in _SIZE_UNITS if height % unit == 0 and width % unit == 0)
        return max(round(size[0] / unit), 1) * unit, max(round(size[1] / unit), 1) * unit

    def see_example(self, images: Tensor) -> None:
        """Note a size that the module takes, and find its classifier. Call this in eval mode.

        The classifier is the last layer with weights that runs and reaches the output. An
        auxiliary head may run later, and does not count.
        """
        self._example_size = size_of(images)
        layers_in_order: list[str] = []
        with ExitStack() as stack:
            for name, layer in self.layers.items():
                if isinstance(layer, Classifier):
                    note = _noting(name, layers_in_order)
                    stack.enter_context(layer.register_forward_hook(note))
            output = self(images)
        for name in reversed(layers_in_order):
            with self.layers[name].register_forward_hook(_disturb):
                if not torch.allclose(self(images), output):
                    self._classifier_name = name
                    return

    @override
    def classifier(self) -> Classifier:
        if self._classifier_name is None:
            raise UserError(
                f"No convolution or linear layer of {type(self.decoder).__name__} reaches its "
                "output. Name a layer to take features from, or choose another sampler."
            )
        layer = self.layers[self._classifier_name]
        assert isinstance(layer, Classifier)
        return layer

    @override
    def features(self, images: Tensor, layer: str | None = None) -> tuple[Tensor, Tensor]:
        if layer == BACKBONE:
            layer = self._layer
        module = look_up("layer", layer, self.layers) if layer else self.classifier()
        captured: list[Any] = []

        def capture(_module: nn.Module, inputs: Any, output: Any) -> None:
            maps = output if layer else inputs[0]
            if isinstance(maps, tuple):
                maps = maps[0]
            captured.append(maps.clone() if isinstance(maps, Tensor) else maps)

        with module.register_forward_hook(capture):
            output = self(images)
        maps = captured[-1] if captured else None
        if isinstance(maps, Tensor) and layer is None and isinstance(module, nn.Linear):
            maps = _channels_first(maps, [size_of(output), size_of(images)])
        if not isinstance(maps, Tensor) or maps.ndim != 4:
            raise UserError(
                f"The layer '{layer or self._classifier_name}' has no feature maps of shape "
                "(B, D, h, w). For a score, give wrap another `layer`. For laplace, use tta."
            )
        return maps.float(), output


def _noting(name: str, names: list[str]) -> Callable[..., None]:
    """Return a forward hook that adds a name to a list."""
    return lambda *_: names.append(name)


def _disturb(_layer: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    """Change a layer's output, in a way that no later softmax or normalisation undoes."""
    ramp = torch.arange(output.numel(), device=output.device).remainder(7)
    return output + ramp.view(output.shape).to(output.dtype)


def _channels_first(tokens: Tensor, sizes: Sequence[Size]) -> Tensor | None:
    """Return a linear layer's (B, h, w, D) or (B, h·w, D) input as (B, D, h, w).

    Args:
        sizes: A grid of tokens must have the shape of one of these. Otherwise this returns None.
    """
    if tokens.ndim == 4:
        return tokens.permute(0, 3, 1, 2)
    if tokens.ndim != 3:
        return None
    count = tokens.shape[1]
    for height, width in sizes:
        rows = round((count * height / width) ** 0.5)
        if rows > 0 and count % rows == 0 and rows * width == (count // rows) * height:
            return tokens.mT.unflatten(2, (rows, count // rows))
    return None
