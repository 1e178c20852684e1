"""The novelty maps for any method, from a frozen DINOv2 that knows nothing of that method."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo, Sample, Split
from pixeldoubt.data.batching.loading import as_tensor
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.resizing import fitted, resize_photo, scaled
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.delegating import DelegatingMethod
from pixeldoubt.methods.fitted import FittedStates, cached_states
from pixeldoubt.methods.interface import BaseMethod, Description, Request, Signature
from pixeldoubt.methods.scoring import NetworkScores
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.models.network import IMAGENET_MEAN, IMAGENET_STD
from pixeldoubt.options.flags import NOVELTY, NOVELTY_MAPS, WITH_DINOV2_NOVELTY
from pixeldoubt.options.score_names import score_named
from pixeldoubt.scores import Activations

BACKBONE_NAME = "facebook/dinov2-small"
_BLOCKS = [11]
_WORKING_SIZE = 360, 480
"""A larger photo is scaled down to as many pixels."""
_SCORE = "combined"
_SOURCE = f"frozen {BACKBONE_NAME}"


class NoveltyMethod(DelegatingMethod):
    """A method, with `novelty`, `object_novelty` or both added to its scores.

    Both maps start from the distance of each patch's features to those of in-distribution photos.

    Args:
        maps: As `--scores` names them, such as `object_novelty(border=0.5)`.
    """

    def __init__(self, inner: BaseMethod, maps: Sequence[str]) -> None:
        # As for a run, `novelty` is a map beside the scores, and `object_novelty` is one of them.
        self._score_names = sorted({str(Plugin.named(name)) for name in maps} - {NOVELTY})
        self._map_names = [name for name in NOVELTY_MAPS if score_named(maps, name)]
        info = replace(
            inner.info,
            scores=[*inner.info.scores, *self._score_names],
            novelty=_SOURCE if NOVELTY in maps else None,
        )
        super().__init__(inner, info)
        self._scores: NetworkScores | None = None
        self._fitted_on: dict[str, Any] = {}

    @property
    @override
    def needs_photos(self) -> bool:
        return True

    @override
    def fit_on_photos(self, data: FitData) -> None:
        if self.inner.needs_photos:
            self.inner.fit_on_photos(data)
        self._fitted_on = data.summary
        states = cached_states(hash_of(_SOURCE, *_BLOCKS, json.dumps(data.summary)))
        features = _Dinov2Features(_load_backbone(self.info.device), self.info.device, states)
        novelty = _SCORE if NOVELTY in self._map_names else None
        self._scores = NetworkScores(features, self._score_names, novelty)
        self._scores.check_names()
        if data.world.greatest(self._scores.needs_fit):
            # The score takes this for a depth, which has no classes and has a hole where it is 0.
            def target_of(sample: Sample) -> NDArray[np.float32]:
                return data.counted(sample).astype(np.float32)

            self._scores.fit(replace(data, has_labels=False, target_of=target_of))

    @override
    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        signature = self.inner.probe(image, request, split)
        for name in self._map_names:
            require(
                name not in signature.score_names,
                f"This method gives a score_{name} of its own. Rename that, or leave out --scores. "
                f"For a threshold on the method's own map, give --map score_{name}.",
            )
        with_settings = [name for name in self._score_names if name not in NOVELTY_MAPS]
        made_of = _SOURCE, json.dumps(self._fitted_on), *with_settings
        return replace(
            signature,
            identity=hash_of(signature.identity, *made_of),
            definition=hash_of(signature.definition, *made_of),
            score_names=[*signature.score_names, *self._map_names],
        )

    @override
    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        """Yield the inner method's samples. The first one carries the novelty maps."""
        assert self._scores is not None
        novelty = self._scores(image, request.id, request.single_scale) if request.scores else {}
        for sample in self.inner.samples(image, request):
            yield replace(sample, scores=sample.scores | novelty)
            novelty = {}
            del sample  # before the next is made

    @override
    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        """Return the description. Its name and a note say that the map is not the method's own."""
        description = self.inner.describe(split, shift)
        summary = description.method | {
            "variant": [*description.method["variant"], WITH_DINOV2_NOVELTY],
            "fitted_on": description.method.get("fitted_on", self._fitted_on),
        }
        if NOVELTY in self._map_names:
            summary["novelty"] = _SOURCE
        notes = [
            f"The {name} map comes from a {_SOURCE}, fitted on {self._fitted_on['images']} photos "
            f"of {self._fitted_on['name']}. It uses nothing of this method."
            for name in self._map_names
        ]
        return replace(description, method=summary, notes=[*description.notes, *notes])


def _load_backbone(device: torch.device) -> Dinov2:
    try:
        backbone = Dinov2(BACKBONE_NAME, _BLOCKS, pretrained=True)
    except OSError as error:
        raise UserError(
            f"The novelty map needs the weights of {BACKBONE_NAME}, which cannot be fetched from "
            f"the Hugging Face Hub ({str(error).partition(chr(10))[0]}). Run it once online."
        ) from error
    return backbone.to(device).eval()


@dataclass(frozen=True)
class _Dinov2Features:
    """A `FeatureSource` that has features and no logits, as a network of depth does."""

    backbone: Dinov2
    device: torch.device
    fitted: FittedStates
    task: Task = "depth"
    seed: int = 0
    stride: int = 1
    layer_names: Collection[str] = ()
    takes_any_scale: bool = True

    def input(self, image: Photo, zoom: float = 1) -> Tensor:
        size = scaled(_working_size(image), zoom)
        return as_tensor(resize_photo(image, size)).to(self.device)

    def most_zoom(self, image: Photo) -> float:
        return math.sqrt(math.prod(image.shape[:2]) / math.prod(_working_size(image)))

    def activations(self, images: Tensor, layer: str | None) -> Activations:
        mean = images.new_tensor(IMAGENET_MEAN).view(3, 1, 1)
        std = images.new_tensor(IMAGENET_STD).view(3, 1, 1)
        patches, _ = self.backbone((images - mean) / std)
        return Activations(F.normalize(patches[0], dim=0), None)

    def upsample(self, scores: Tensor, images: Tensor) -> Tensor:
        return scores

    def sharing_features(self) -> AbstractContextManager[Any]:
        return nullcontext()


def _working_size(image: Photo) -> Size:
    size = image.shape[0], image.shape[1]
    return size if math.prod(size) <= math.prod(_WORKING_SIZE) else fitted(size, _WORKING_SIZE)
