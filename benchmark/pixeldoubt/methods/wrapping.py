"""`wrap`: telling pixeldoubt how to run a network that was trained elsewhere."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size, resample, resample_without_antialiasing, size_of
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo, load_spec
from pixeldoubt.data.batching.loading import as_tensor
from pixeldoubt.errors import UserError, require
from pixeldoubt.models.network import IMAGENET_MEAN, IMAGENET_STD, Network
from pixeldoubt.models.wrapped import WrappedNetwork

Normalisation = Literal["imagenet", "none"] | tuple[Sequence[float], Sequence[float]]
_NORMALISATIONS = {
    "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
    "none": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}
_SUM_TOLERANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class Wrapped:
    """A network with its preprocessing and its classes. `evaluate` takes it as a method."""

    network: Network
    """Maps RGB in [0, 1], (B, 3, H, W), to a (B, channels, h, w) output."""
    task: Task
    channel_names: Sequence[str | None] = ()
    """The class of each output channel. None drops a channel. Empty for depth."""
    trained_on: str | None = None
    """The name or the file of the data set whose classes these are."""
    size: Size | None = None
    """The size of the network's input. By default it is the photo's."""
    name: str
    """The default name in records."""
    origin: str
    """The record's `source`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What the record says of the preprocessing."""
    depth_scale: Literal["metres", "inverse", "unknown"] = "unknown"
    default_samples: int = 1
    """The passes of Monte Carlo dropout when none are asked for, if dropout reaches the output."""

    @property
    def classes(self) -> list[str]:
        """The classes that are predicted, in their order."""
        return [name for name in self.channel_names if name is not None]

    @property
    def kept_channels(self) -> list[int]:
        """The output channel of each of the `classes`."""
        return [index for index, name in enumerate(self.channel_names) if name is not None]

    def to_input(self, image: Photo) -> Tensor:
        """Return the network's (3, h, w) input for a photo, on the CPU."""
        pixels = as_tensor(image)
        return pixels if self.size is None else resample(pixels[None], self.size)[0]

    def named_arrays(self, output: Tensor, photo_size: Size) -> dict[str, Tensor]:
        """Return the network's output for one photo as a method's arrays."""
        # An output of the photo's transposed size would be refused, so it is resized first.
        if size_of(output) == photo_size[::-1]:
            output = resample_without_antialiasing(output, photo_size)
        if self.task == "depth":
            require(
                output.shape[1] == 1,
                f"It has {output.shape[1]} channels. Give wrap an `output` that picks the depth.",
            )
            return {"mean": output[:, 0]}
        self._check_has_no_activation(output)
        return {"logits": self.logits(output)}

    def _check_has_no_activation(self, output: Tensor) -> None:
        """Refuse the output of a sigmoid or a softmax, which would be read as logits."""
        least, greatest = output.aminmax()
        if least < 0 or greatest > 1:
            return
        is_sigmoid = output.shape[1] == 1
        is_softmax = bool((output.sum(1) - 1).abs().max() < _SUM_TOLERANCE)
        require(
            not (is_sigmoid or is_softmax),
            "It holds probabilities, and wrap needs logits. Remove the network's last activation.",
        )

    def logits(self, output: Tensor) -> Tensor:
        """Return the (B, classes, h, w) logits in the network's output."""
        channels = output.shape[1]
        if channels == 1 and len(self.channel_names) == 2:  # a sigmoid's logit
            return torch.cat([torch.zeros_like(output), output], dim=1)
        if channels != len(self.channel_names):
            raise UserError(
                f"It has {channels} channels, and wrap was given {len(self.channel_names)} "
                "classes. List a name for each channel, with None for one that is no class."
            )
        return output if len(self.classes) == channels else output[:, self.kept_channels]


def wrap(
    network: nn.Module,
    classes: str | os.PathLike[str] | Sequence[str | None] | None = None,
    *,
    normalise: Normalisation,
    task: Task | None = None,
    size: Size | None = None,
    layer: str | None = None,
    output: Callable[[Any], Tensor] | None = None,
) -> Wrapped:
    """Return a method that gives a trained network every sampler and score.

    The network keeps its weights, its modes and its device.

    Args:
        network: Maps (B, 3, H, W) floats to (B, C, h, w) logits, or to depth.
        classes: The data set that the network was trained on, or a name for each of its channels.
            None in that list drops a channel. For one channel, list two classes.
        normalise: `imagenet`, `none` for RGB from 0 to 1, or the `(mean, std)` of such RGB. It has
            no default, because a wrong one gives wrong figures that look plausible.
        task: `depth`, in place of `classes`. The network then gives metres, or a relative depth
            for `align`.
        size: The (height, width) that each photo is resized to. By default it keeps its own.
        layer: A name from `named_modules()`, whose output gives `knn` and `mahalanobis` their
            features. By default they take the input of the last layer.
        output: Picks the tensor from whatever the network returns.
    """
    require(isinstance(network, nn.Module), f"wrap takes an nn.Module, not {network!r:.80}.")
    require(
        not isinstance(network, torch.jit.ScriptModule),
        "wrap cannot see into a TorchScript module. Give it the module that was scripted, or "
        "write a class with predict(image).",
    )
    is_depth = task == "depth" and classes is None
    is_segmentation = task in (None, "segmentation") and bool(classes)
    require(
        is_depth or is_segmentation,
        "Give wrap either the network's `classes`, or task='depth'.",
    )
    channel_names, trained_on = _read_classes(classes)
    mean, std = _read_normalisation(normalise)
    if size is not None:
        is_size = isinstance(size, Sequence) and len(size) == 2
        require(
            is_size and all(isinstance(side, int) and side > 0 for side in size),
            f"The size must be (height, width) in pixels, not {size!r}.",
        )
        size = size[0], size[1]

    # A run's own network normalises its input itself, and knows its backbone and its stages.
    if isinstance(network, Network) and normalise == "none" and output is None and layer is None:
        adapted = network
    else:
        adapted = WrappedNetwork(network, mean, std, output, layer)
    kind = type(network)
    return Wrapped(
        network=adapted,
        task=task or "segmentation",
        channel_names=channel_names,
        trained_on=trained_on,
        size=size,
        name=kind.__name__,
        origin=f"{kind.__module__}:{kind.__name__}",
        settings={
            "normalise": normalise if isinstance(normalise, str) else [mean, std],
            "size": list(size) if size else None,
            "layer": layer,
        },
    )


def _read_classes(
    classes: str | os.PathLike[str] | Sequence[str | None] | None,
) -> tuple[list[str | None], str | None]:
    """Return the name of each channel, and the data set that `classes` names, if it names one."""
    if classes is None:
        return [], None
    if isinstance(classes, str | os.PathLike):
        dataset = os.fspath(classes)
        spec = load_spec(dataset)
        require(
            bool(spec.classes) and not spec.is_anomaly,
            f"{spec.name} has no classes to learn. List the network's own, or give task='depth'.",
        )
        return list(spec.classes), dataset
    require(
        isinstance(classes, Sequence)
        and all(name is None or isinstance(name, str) for name in classes),
        "`classes` must be a data set, or a list with a name or None for each channel.",
    )
    require(sum(name is not None for name in classes) >= 2, "List at least two classes.")
    return list(classes), None


def _read_normalisation(normalise: Normalisation) -> tuple[list[float], list[float]]:
    """Return the mean and the standard deviation of each colour."""
    message = (
        "normalise must be 'imagenet', 'none', or (mean, std) with three numbers each, for RGB "
        f"from 0 to 1. It is {normalise!r:.80}."
    )
    try:
        pair = _NORMALISATIONS[normalise] if isinstance(normalise, str) else normalise
        mean, std = ([float(value) for value in colours] for colours in pair)
    except (KeyError, TypeError, ValueError):
        raise UserError(message) from None
    require(len(mean) == len(std) == 3 and min(std) > 0, message)
    require(max(mean) <= 1, f"{message} Divide a mean and a std for 0 to 255 by 255.")
    return mean, std
