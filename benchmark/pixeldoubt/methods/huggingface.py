"""Semantic segmentation and depth models of Hugging Face's transformers, as wrapped networks."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size, resample_without_antialiasing
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo
from pixeldoubt.errors import first_few, require
from pixeldoubt.inference.underflow import widened_if_sure
from pixeldoubt.methods.class_matching import indices_named
from pixeldoubt.methods.huggingface_architectures import gives_inverse_depth
from pixeldoubt.methods.huggingface_loading import load_model, name_of_model
from pixeldoubt.methods.huggingface_network import HuggingFaceNetwork, plain_photo
from pixeldoubt.methods.wrapping import Wrapped
from pixeldoubt.options.method_kinds import HUGGING_FACE_PREFIX
from pixeldoubt.options.variant import Variant

_DEFAULT_SAMPLES = 20
_LEAST_CLASS_WEIGHT = 1e-30
_RESIZING_KEYS = (
    "do_resize",
    "size",
    "resample",
    "keep_aspect_ratio",
    "ensure_multiple_of",
    "size_divisor",
    "do_pad",
)
"""The settings of a processor that a record keeps, beside its normalisation."""


@dataclass(frozen=True, kw_only=True)
class HuggingFaceModel(Wrapped):
    """A model of transformers between its image processor and its post-processing."""

    network: HuggingFaceNetwork

    @override
    def to_input(self, image: Photo) -> Tensor:
        return self.network.to_input(image) if self.size is None else super().to_input(image)

    @override
    def named_arrays(self, output: Tensor, photo_size: Size) -> dict[str, Tensor]:
        if self.task == "depth":
            return {"mean": self._depth(output, photo_size)}
        if self.network.architecture.output == "queries":
            # The library resizes the weights, and not their logarithms.
            logits = self.logits(resample_without_antialiasing(output, photo_size))
            return {"probs": widened_if_sure(logits).softmax(1)}
        return super().named_arrays(output, photo_size)

    @override
    def _check_has_no_activation(self, output: Tensor) -> None:
        """Accept any output, since every listed architecture is known to give logits."""

    @override
    def logits(self, output: Tensor) -> Tensor:
        if self.network.architecture.output == "queries":
            return output.clamp(min=_LEAST_CLASS_WEIGHT).log()
        return super().logits(output)

    def _depth(self, output: Tensor, photo_size: Size) -> Tensor:
        if self.network.architecture.padding == "removed":  # The network has post-processed it.
            return resample_without_antialiasing(output, photo_size)[0, 0]
        outputs = SimpleNamespace(predicted_depth=output[:, 0], field_of_view=None)
        processor = self.network.processor
        (result,) = processor.post_process_depth_estimation(outputs, target_sizes=[photo_size])
        return result["predicted_depth"]


def wrap_hugging_face(
    source: str,
    tasks: Sequence[Task],
    variant: Variant,
    dataset_classes: Sequence[str] = (),
    metres: bool = False,
) -> HuggingFaceModel:
    """Return a model on the Hub or in a folder as a wrapped network. No code of its own is run.

    Args:
        source: The model's id on the Hub, or its folder.
        tasks: The model must be for one of these.
        variant: How it will be run. What cannot be right for this model is refused.
        dataset_classes: The classes that a model with one channel tells apart, if they are two.
        metres: Take its depth for metres, whatever its config suggests.
    """
    loaded = load_model(source, tasks)
    network = HuggingFaceNetwork(loaded, resizes=variant.size is None)
    _check_missing_weights(network, loaded.missing_weights, source)

    config = loaded.model.config
    task = loaded.architecture.task
    require(task == "depth" or not metres, f"{source} gives no depth. Leave out --metres.")
    is_inverse = task == "depth" and gives_inverse_depth(config) and not metres
    settings = _preprocessing_of(network)
    if metres:
        settings["metres"] = True

    name = name_of_model(source)
    wrapped = HuggingFaceModel(
        network=network,
        task=task,
        channel_names=[] if task == "depth" else _class_names(network, dataset_classes),
        name=name,
        origin=HUGGING_FACE_PREFIX + name,
        settings=settings,
        depth_scale="inverse" if is_inverse else "unknown",
        default_samples=_DEFAULT_SAMPLES,
    )
    _check_variant(wrapped, variant)
    return wrapped


@torch.no_grad()
def _check_missing_weights(network: HuggingFaceNetwork, names: Sequence[str], source: str) -> None:
    """Fill the weights that the files lack with NaN, and refuse the model if an output shows it.

    The NaNs stay. A weight that only some photos use can then never give a believable map.
    """
    state = network.decoder.state_dict()
    missing = [name for name in names if state[name].is_floating_point()]
    if not missing:
        return
    for name in missing:
        state[name].fill_(math.nan)
    images = network.to_input(plain_photo(128))[None]
    outputs = network.run_model((images - network.mean) / network.std)
    require(
        not any(value.isnan().any() for value in outputs.values() if isinstance(value, Tensor)),
        f"{source} lacks the weights {first_few(missing)}, and its output depends on some of "
        f"them. Name a model that was trained for {network.architecture.task}.",
    )


def _class_names(network: HuggingFaceNetwork, dataset_classes: Sequence[str]) -> list[str]:
    """Return the model's classes. One channel is a sigmoid's logit, and stands for two."""
    config: Any = network.decoder.config
    names = [str(name) for _, name in sorted(config.id2label.items())]
    if len(names) > 1:
        return names
    require(
        network.architecture.output == "logits",
        "A mask model with one class gives no probability of any other. Give it to "
        "pixeldoubt.wrap in a module that returns a logit.",
    )
    (name,) = names
    if len(dataset_classes) != 2:
        negative_class = "other" if indices_named(name, ["background"]) else "background"
        return [negative_class, name]
    first, second = dataset_classes
    return [second, first] if indices_named(name, [first]) else [first, second]


def _preprocessing_of(network: HuggingFaceNetwork) -> dict[str, Any]:
    """Return what a record says of the processor."""
    stored = json.loads(network.processor.to_json_string())
    normalisation = network.mean.flatten().tolist(), network.std.flatten().tolist()
    return {
        "normalise": [[round(value, 5) for value in colours] for colours in normalisation],
        "processor": {key: stored[key] for key in _RESIZING_KEYS if stored.get(key) is not None},
    }


def _check_variant(wrapped: HuggingFaceModel, variant: Variant) -> None:
    """Refuse the ways of running a model that would give wrong maps."""
    architecture = wrapped.network.architecture
    is_inverse = wrapped.depth_scale == "inverse"
    require(
        not architecture.has_fixed_size or (variant.size is None and variant.tile is None),
        f"{wrapped.name} takes only the size that it was trained at. Leave out --size and --tile, "
        "and its processor resizes each photo to that.",
    )
    require(
        variant.tile is None or not is_inverse,
        f"{wrapped.name} would give each tile's depth a scale and a shift of its own. Leave out "
        "--tile, and use a smaller --size to save memory.",
    )
    if variant.sampler and Plugin.named(variant.sampler).name == "laplace":
        require(
            architecture.feature_reader is None and not is_inverse,
            f"laplace needs a last layer that gives logits or metres, which {wrapped.name} lacks. "
            "Use --sampler tta.",
        )
