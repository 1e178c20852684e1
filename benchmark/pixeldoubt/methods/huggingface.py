"""Semantic segmentation and depth models of Hugging Face's transformers."""

import importlib.util
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size, interpolated
from pixeldoubt.common.seeding import name_of, seed_of
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import UserError, require, some
from pixeldoubt.inference import MCDropout, SinglePass, WeightSampler
from pixeldoubt.inference.underflow import widened_if_sure
from pixeldoubt.methods.base import Facts, Variant
from pixeldoubt.methods.class_matching import matched_classes
from pixeldoubt.methods.outside import Declared, OutsideMethod
from pixeldoubt.models.dropout import dropout_layers

PREFIX = "hf:"
_SAMPLES = 20
_MASK_GRID = 384, 384
"""On which transformers itself joins a mask model's queries."""
_AUTO_CLASSES: dict[Task, tuple[str, ...]] = {
    "segmentation": ("AutoModelForSemanticSegmentation", "AutoModelForUniversalSegmentation"),
    "depth": ("AutoModelForDepthEstimation",),
}


class HuggingFaceMethod(OutsideMethod):
    """A model on the Hub or in a folder, with its own preprocessing. No code of its own is run.

    Args:
        samples: Passes of MC dropout, if any dropout reaches its output. 1 switches dropout off.
        classes: A file that maps the data set's classes to the model's.
    """

    def __init__(
        self,
        source: str,
        declared: Declared,
        data: DataConfig,
        device: torch.device,
        variant: Variant,
        samples: int | None = None,
        classes: Path | None = None,
    ) -> None:
        tasks = list(_AUTO_CLASSES) if data.spec.is_anomaly else [data.spec.task]
        task, model, self._processor = _load(str(Path(source).expanduser()), tasks)
        count = sum(parameter.numel() for parameter in model.parameters())
        declared = replace(declared, parameters=declared.parameters or count)
        super().__init__(name_of_model(source), declared, data, device, variant)
        self.origin, self._passes = PREFIX + name_of_model(source), samples
        usual = "relative" if (task, model.config.model_type) == ("depth", "dpt") else None
        self.is_relative = getattr(model.config, "depth_estimation_type", usual) == "relative"
        self._matched: dict[str, list[str]] = {}
        self._network = _Network(model).to(device).eval()
        self._sampler: WeightSampler = SinglePass(self._network)
        self.task, theirs = task, [str(x) for _, x in sorted(model.config.id2label.items())]
        ours = [] if data.spec.is_anomaly else data.spec.classes
        self._groups = [[index] for index in range(len(theirs))]
        if ours:
            self._groups = matched_classes(ours, theirs, classes)
            self._matched = {
                name: [theirs[index] for index in group]
                for name, group in zip(ours, self._groups, strict=True)
            }
            used = {index for group in self._groups for index in group}
            if unused := [name for index, name in enumerate(theirs) if index not in used]:
                self.notes.append(
                    f"It may not predict {len(unused)} of its classes: {some(unused)}."
                )
            if lacking := [x for x, group in zip(ours, self._groups, strict=True) if not group]:
                self.notes.append(f"It has no class for {some(lacking)}.")
        require(
            bool(ours) or not classes,
            f"{data.spec.name} has no classes to match. Leave out --classes.",
        )

    def start(self, image: Photo, key: str) -> None:
        may_sample = self._passes != 1 and dropout_layers(self._network)
        if may_sample and not torch.equal(*MCDropout(self._network, 2)(self._pixels(image))):
            self._sampler = MCDropout(self._network, self._passes or _SAMPLES)
        require(
            self._passes in (None, self._sampler.samples),
            f"No dropout layer reaches the output of {self.name}. Leave out --samples.",
        )
        super().start(image, key)

    def facts(self, shift: Mapping[str, Any]) -> Facts:
        facts = super().facts(shift)
        return replace(
            facts, method=facts.method | ({"classes": self._matched} if self._matched else {})
        )

    @property
    def definition(self) -> str:
        return name_of(super().definition, repr(self._groups), self._processor.to_json_string())

    def _weights(self) -> Iterable[Tensor]:
        return self._network.parameters()

    def _given(self, image: Photo, key: str, side: int) -> Iterator[Mapping[str, Any]]:
        read = self._depth if self.task == "depth" else self._labels
        for output in self._sampler(self._pixels(image), seed_of(self.seed, key, side)):
            yield read(output, image.shape[:2])

    def _pixels(self, image: Photo) -> Tensor:
        # The maps must span the image. Only a depth's post-processing takes padding off again.
        switches = ["do_center_crop"] + ["do_pad"] * (not self._removes_padding)
        off = {name: False for name in switches if getattr(self._processor, name, None)}
        inputs = self._processor(
            images=[np.ascontiguousarray(image)],
            input_data_format="channels_last",
            return_tensors="pt",
            **off,
        )
        pixels = inputs["pixel_values"]
        require(
            len(pixels) == 1 and bool(inputs.get("pixel_mask", torch.ones(())).all()),
            f"{type(self._processor).__name__} cuts up or pads an image. Wrap the model in a class "
            "of your own, with its post-processing.",
        )
        return pixels.to(self.device)

    @property
    def _removes_padding(self) -> bool:
        after = getattr(self._processor, "post_process_depth_estimation", None)
        return self.task == "depth" and "source_sizes" in inspect.signature(after or len).parameters

    def _depth(self, output: Tensor, size: Size) -> dict[str, Tensor]:
        sizes = dict.fromkeys(["target_sizes"] + ["source_sizes"] * self._removes_padding, (size,))
        outputs = SimpleNamespace(predicted_depth=output[:, 0])
        (found,) = self._processor.post_process_depth_estimation(outputs, **sizes)
        return {"mean": found["predicted_depth"]}

    def _labels(self, output: Tensor, size: Size) -> dict[str, Tensor]:
        """A group's probability is its classes' sum, and those of no group are left out."""
        if not self._network.has_queries and all(len(group) == 1 for group in self._groups):
            return {"logits": output[:, [index for (index,) in self._groups]]}
        parts = [interpolated(output[:, group], size) for group in self._groups if group]
        if self._network.has_queries:
            parts = [part.clamp(min=1e-30).log() for part in parts]
        merged, never = iter(parts), torch.full_like(parts[0][:, 0], -torch.inf)
        logits = [next(merged).logsumexp(1) if group else never for group in self._groups]
        return {"probs": widened_if_sure(torch.stack(logits, dim=1)).softmax(1)}


class _Network(nn.Module):
    """From pixel values to one tensor: depth, logits, or a mask model's weight of each class."""

    has_queries = False

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        found = self.model(pixel_values=pixels, return_dict=True)
        if "predicted_depth" in found:
            return found.predicted_depth[:, None]
        self.has_queries = "masks_queries_logits" in found
        if not self.has_queries:
            return found.logits
        masks = interpolated(found.masks_queries_logits, _MASK_GRID).sigmoid()
        classes = found.class_queries_logits.softmax(-1)[..., :-1]  # the last is "no object"
        return torch.einsum("bqc,bqhw->bchw", classes, masks)


def name_of_model(source: str) -> str:
    """Its id on the Hub, or its folder's name without the path."""
    folder = Path(source).expanduser()
    return folder.resolve().name if folder.is_dir() else source


def _load(source: str, tasks: list[Task]) -> tuple[Task, Any, Any]:
    require(
        bool(importlib.util.find_spec("transformers")),
        "Hugging Face models are an optional extra. Install it with: pip install 'pixeldoubt[hf]'",
    )
    import transformers

    safely: dict[str, Any] = {"trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(source, **safely)
        kinds = [(x, getattr(transformers, name)) for x in tasks for name in _AUTO_CLASSES[x]]
        kinds = [(task, kind) for task, kind in kinds if type(config) in kind._model_mapping]
        if not kinds:
            wanted = " or ".join(tasks)
            raise ValueError(f"transformers has no {wanted} model of the type {config.model_type}")
        is_of_depth = any("Depth" in name for name in config.architectures or ())
        task, kind = kinds[-1 if is_of_depth else 0]  # DPT is either
        model, loading = kind.from_pretrained(
            source, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safely
        )
        processor = transformers.AutoImageProcessor.from_pretrained(source, **safely)
    except Exception as error:  # of the Hub's client, of the files' readers, or of transformers
        cause = str(error).partition("\n")[0].removesuffix(".")
        raise UserError(
            f"Cannot load {source}: {cause}. Name a model on the Hub, or a folder from "
            "save_pretrained, with safetensors weights, an image processor and no custom code."
        ) from error
    require(
        not loading["missing_keys"],
        f"{source} lacks the weights {some(sorted(loading['missing_keys']))}, which would be "
        f"random. Name a model that was trained for {task}.",
    )
    return task, model, processor
