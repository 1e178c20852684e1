"""A method whose classes are mapped onto those of a data set."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from typing_extensions import override

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo, Split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import first_few, require
from pixeldoubt.inference.arrays import Arrays
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.likelihoods.distributions import entropy
from pixeldoubt.methods.class_matching import matched_classes, shipped_mapping
from pixeldoubt.methods.delegating import DelegatingMethod
from pixeldoubt.methods.interface import BaseMethod, Description, Request, Signature


class MappedMethod(DelegatingMethod):
    """A method that predicts a data set's classes, each as the sum of some of its own.

    Its classes that belong to no group are left out, and the others are normalised again. Score
    maps stay as the method gives them.

    Args:
        target: The data set whose classes are predicted.
        file: Lists the method's classes for each of the target's. The default is a shipped
            mapping, or else a match by name.
    """

    def __init__(self, inner: BaseMethod, target: DataConfig, file: Path | None) -> None:
        info = inner.info
        if target.spec.name != info.data.spec.name:
            require(
                not info.data.held_out,
                "Held-out classes cannot be mapped onto another data set. Leave out --classes.",
            )
            history = info.history
            if history is not None:  # What training measured is of the method's own classes.
                history = replace(history, mean_uncertainty=None, class_shares=())
            info = replace(info, mapped_to=target, history=history, cache_key=None)
        super().__init__(inner, info)
        self._classes = target.spec.classes
        self._target_name = target.spec.name
        self._file = file
        self._own_classes: Sequence[str] = ()
        self._groups: list[list[int]] | None = None
        """For each of the target's classes, indices of the method's. None if they are the same."""

    @override
    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Match the classes, which some methods show only with their first image."""
        signature = self.inner.probe(image, request, split)
        self._own_classes = signature.classes
        is_merged_already = self._file is None and list(signature.classes) == self._classes
        if is_merged_already or "prediction" in signature.missing:
            return signature
        file = self._file or shipped_mapping(signature.classes, self._target_name)
        self._groups = matched_classes(self._classes, signature.classes, file)
        groups = json.dumps(self._groups)
        return replace(
            signature,
            identity=hash_of(signature.identity, groups),
            definition=hash_of(signature.definition, groups),
            classes=self._classes,
        )

    @override
    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        for sample in self.inner.samples(image, request):
            yield sample if self._groups is None else _mapped(sample, self._groups)
            del sample  # before the next is made

    @override
    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        description = self.inner.describe(split, shift)
        if self._groups is None:
            return description
        mapping = {
            name: [self._own_classes[index] for index in group]
            for name, group in zip(self._classes, self._groups, strict=True)
        }
        used = {index for group in self._groups for index in group}
        unused = [name for index, name in enumerate(self._own_classes) if index not in used]
        unmatched = [name for name, own_classes in mapping.items() if not own_classes]
        notes = list(description.notes)
        if unused:
            notes.append(f"It may not predict {len(unused)} of its classes: {first_few(unused)}.")
        if unmatched:
            notes.append(f"It has no class for {first_few(unmatched)}.")
        is_reordered = not unused and all(len(group) == 1 for group in self._groups)
        if self.info.mapped_to is None and not is_reordered:
            notes.append(
                f"Its classes are not those of {self._target_name}. If it was trained on another "
                "data set, name that with --trained-on."
            )
        return replace(description, method=description.method | {"classes": mapping}, notes=notes)


def _mapped(sample: WeightSample, groups: Sequence[Sequence[int]]) -> WeightSample:
    """Return the sample with a decoder that gives the groups' probabilities.

    Its drawn masks are of the method's own classes, and are dropped.
    """
    decode_own = sample.decoder

    def decode(arrays: Arrays, size: Size | None) -> ClassDistribution:
        return _merge(decode_own(arrays, size), groups)

    return replace(sample, decoder=decode, masks=None)


def _merge(own: ClassDistribution, groups: Sequence[Sequence[int]]) -> ClassDistribution:
    # The floor keeps a pixel defined whose whole probability is in classes that are left out.
    floored = own.probabilities.clamp(min=torch.finfo(own.probabilities.dtype).tiny)
    merged = torch.stack([floored[:, list(group)].sum(1) for group in groups], dim=1)
    merged /= merged.sum(1, keepdim=True)
    epistemic = None
    if own.epistemic is not None:  # The epistemic share of the entropy stays as it was.
        share = own.epistemic / entropy(own.probabilities).clamp(min=1e-30)
        epistemic = share * entropy(merged)
    return ClassDistribution(merged, own.logits, own.logit_sigma, epistemic)
