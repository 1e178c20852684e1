"""Semantic segmentation and depth models of Hugging Face's transformers, as methods."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size, resample_without_antialiasing
from pixeldoubt.common.seeding import seed_of
from pixeldoubt.data import Photo, Split
from pixeldoubt.errors import UserError, error_context, first_few, require
from pixeldoubt.inference import MCDropout, SinglePass
from pixeldoubt.inference.underflow import widened_if_sure
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.class_matching import matched_classes
from pixeldoubt.methods.huggingface_loading import PREFIX, LoadedModel, load_model, name_of_model
from pixeldoubt.methods.interface import Description, MethodInfo, Request, Signature
from pixeldoubt.methods.network import Member, NetworkMethod
from pixeldoubt.methods.outside import ArrayReader, Declared, overflow_error
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.models.feature_cache import digest

_DEFAULT_SAMPLES = 20
_MASK_GRID = 384, 384
"""The grid on which transformers itself joins the queries of a mask model."""


class HuggingFaceMethod(NetworkMethod):
    """A model on the Hub or in a folder, with its own preprocessing. No code of its own is run.

    Args:
        source: The model's id on the Hub, or its folder.
        samples: Passes of Monte Carlo dropout, if dropout reaches the output. 1 turns dropout off.
        classes: A file that lists the model's classes for each class of the data set.
    """

    def __init__(
        self,
        source: str,
        info: MethodInfo,
        declared: Declared,
        samples: int | None = None,
        classes: Path | None = None,
    ) -> None:
        spec = info.data.spec
        loaded = load_model(source, ["segmentation", "depth"] if spec.is_anomaly else [spec.task])
        if loaded.is_relative:
            info = replace(info, depth_scale="inverse")
        if declared.parameters is None:
            parameters = sum(parameter.numel() for parameter in loaded.model.parameters())
            declared = replace(declared, parameters=parameters)

        self._model_classes = loaded.classes
        self._dataset_classes = [] if spec.is_anomaly else spec.classes
        if self._dataset_classes:
            self._groups = matched_classes(self._dataset_classes, self._model_classes, classes)
        else:
            require(not classes, f"{spec.name} has no classes to match. Leave out --classes.")
            self._groups = [[index] for index in range(len(self._model_classes))]

        name = name_of_model(source)
        self._reader = ArrayReader(info, declared, name, origin=PREFIX + name)
        self._member = _TransformersMember(loaded, self._groups, self._reader, info)
        self._asked_samples = samples
        super().__init__(info, [self._member])

    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Choose the sampler by whether dropout changes this image's output, and predict it."""
        member = self._member
        if self._asked_samples != 1 and member.dropout_reaches_output(image):
            member.sampler = MCDropout(member.network, self._asked_samples or _DEFAULT_SAMPLES)
        require(
            self._asked_samples in (None, member.sampler.samples),
            f"No dropout layer reaches the output of {self._reader.name}. Leave out --samples.",
        )
        weights = digest(*member.network.parameters())
        made_of = [weights, repr(self._groups), member.processor.to_json_string()]
        return self._reader.signature(self.samples(image, request), made_of)

    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        """Yield the samples of an image. Under `--mirror`, the processor gets the flipped photo."""
        with error_context(self._reader.place_of(request)):
            yield from both_views(super().samples, image, request, self.info)

    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        """Return the description, with how the model's classes make up those of the data set."""
        if not self._dataset_classes:
            return self._reader.description()
        matched = {
            name: [self._model_classes[index] for index in group]
            for name, group in zip(self._dataset_classes, self._groups, strict=True)
        }
        used = {index for group in self._groups for index in group}
        unused = [name for index, name in enumerate(self._model_classes) if index not in used]
        unmatched = [name for name, model_classes in matched.items() if not model_classes]
        notes = []
        if unused:
            notes.append(f"It may not predict {len(unused)} of its classes: {first_few(unused)}.")
        if unmatched:
            notes.append(f"It has no class for {first_few(unmatched)}.")
        description = self._reader.description(notes)
        return replace(description, method=description.method | {"classes": matched})

    def not_finite_error(self, request: Request) -> UserError:
        """Return an `overflow_error`."""
        return overflow_error(self._reader.place_of(request))


class _TransformersMember(Member):
    """A model of transformers between its image processor and its post-processing.

    Args:
        groups: For each class that is predicted, the indices of the model's classes that form it.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        groups: Sequence[Sequence[int]],
        reader: ArrayReader,
        info: MethodInfo,
    ) -> None:
        self.network = _OneOutput(loaded.model).to(info.device).eval()
        self.processor = loaded.processor
        self.sampler = SinglePass(self.network)
        self._task = loaded.task
        self._groups = groups
        self._reader = reader
        self._info = info

    def dropout_reaches_output(self, image: Photo) -> bool:
        if not dropout_layers(self.network):
            return False
        first, second = MCDropout(self.network, 2)(self.preprocess(image))
        return not torch.equal(first, second)

    def preprocess(self, image: Photo) -> Tensor:
        # The maps must span the image, so nothing may be cropped, or padded for good.
        switches = ["do_center_crop"] if self._removes_padding else ["do_center_crop", "do_pad"]
        turned_off = {name: False for name in switches if getattr(self.processor, name, None)}
        inputs = self.processor(
            images=[np.array(image, order="C")],
            input_data_format="channels_last",
            return_tensors="pt",
            **turned_off,
        )
        pixels: Tensor = inputs["pixel_values"]
        is_padded = "pixel_mask" in inputs and not inputs["pixel_mask"].all()
        require(
            len(pixels) == 1 and not is_padded,
            f"{type(self.processor).__name__} cuts up or pads an image. Wrap the model in a class "
            "of your own, with its post-processing.",
        )
        return pixels.to(self._info.device)

    def weight_seed(self, request: Request) -> int:
        return seed_of(self._info.seed, request.id, int(request.flipped))

    def read(self, output: Tensor, size: Size, request: Request) -> WeightSample:
        named = self._depth(output, size) if self._task == "depth" else self._classes(output, size)
        (sample,) = self._reader.read(named, size, request, self._reader.place_of(request))
        return sample

    @property
    def _removes_padding(self) -> bool:
        """Whether the processor's post-processing takes its own padding off again."""
        postprocess = getattr(self.processor, "post_process_depth_estimation", None)
        if self._task != "depth" or postprocess is None:
            return False
        return "source_sizes" in inspect.signature(postprocess).parameters

    def _depth(self, output: Tensor, size: Size) -> dict[str, Tensor]:
        sizes = {"target_sizes": [size]}
        if self._removes_padding:
            sizes["source_sizes"] = [size]
        outputs = SimpleNamespace(predicted_depth=output[:, 0])
        (processed,) = self.processor.post_process_depth_estimation(outputs, **sizes)
        return {"mean": processed["predicted_depth"]}

    def _classes(self, output: Tensor, size: Size) -> dict[str, Tensor]:
        """Return logits or probabilities. A group's probability is the sum of its classes'."""
        if not self.network.has_queries and all(len(group) == 1 for group in self._groups):
            return {"logits": output[:, [group[0] for group in self._groups]]}
        group_logits = []
        for group in self._groups:
            if not group:
                group_logits.append(output.new_full((1, *size), -torch.inf))
                continue
            logits = resample_without_antialiasing(output[:, list(group)], size)
            if self.network.has_queries:  # a mask model gives weights, and not their logarithms
                logits = logits.clamp(min=1e-30).log()
            group_logits.append(logits.logsumexp(1))
        return {"probs": widened_if_sure(torch.stack(group_logits, dim=1)).softmax(1)}


class _OneOutput(nn.Module):
    """A model with one output tensor: depth, logits, or a mask model's weight of each class."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.has_queries = False
        """Whether this is a mask model. It is known after the first pass."""

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = self.model(pixel_values=pixels, return_dict=True)
        if "predicted_depth" in outputs:
            return outputs.predicted_depth[:, None]
        self.has_queries = "masks_queries_logits" in outputs
        if not self.has_queries:
            return outputs.logits
        masks = resample_without_antialiasing(outputs.masks_queries_logits, _MASK_GRID).sigmoid()
        classes = outputs.class_queries_logits.softmax(-1)[..., :-1]  # the last is "no object"
        return torch.einsum("bqc,bqhw->bchw", classes, masks)


def wrap_hugging_face(source, tasks):
    raise NotImplementedError
