"""A wrapped network as a method, with the samplers and scores that a run has."""

import copy
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size, resample, resample_without_antialiasing, size_of
from pixeldoubt.common.seeding import generators_of, hash_of, seed_of, seeded
from pixeldoubt.common.targets import Task
from pixeldoubt.common.user_code import code_hashes
from pixeldoubt.data import Photo, Split
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.resizing import scaled
from pixeldoubt.errors import UserError, error_context, require
from pixeldoubt.inference import MCDropout, Mirrored, SinglePass, Tiled, WeightSampler
from pixeldoubt.inference.augmentation import TestTimeAugmentation
from pixeldoubt.inference.laplace import LastLayerLaplace
from pixeldoubt.inference.masks import sampling_mode
from pixeldoubt.inference.sampling import SeededSampler, check_memory
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.fitted import FittedStates, cached_states
from pixeldoubt.methods.interface import DROPOUT, Description, MethodInfo, Request, Signature
from pixeldoubt.methods.network import Member, NetworkMethod
from pixeldoubt.methods.outside import ArrayReader, overflow_error
from pixeldoubt.methods.scoring import NetworkScores
from pixeldoubt.methods.wrapped_fitting import fit_laplace, with_network_targets
from pixeldoubt.methods.wrapping import Wrapped
from pixeldoubt.models.dropout import has_dropout
from pixeldoubt.models.feature_cache import digest
from pixeldoubt.models.network import Network
from pixeldoubt.models.wrapped import WrappedNetwork
from pixeldoubt.options import Declared
from pixeldoubt.scores import Activations

_SAMPLERS = {"laplace": LastLayerLaplace, "tta": TestTimeAugmentation}
_DEFAULT_SAMPLES = 20
"""The number of samples when a sampler is named and no number is."""
_PROBE_DRAWS = 20
"""The most passes by which to find out whether dropout reaches the output."""


class WrappedMethod(NetworkMethod):
    """A `Wrapped` network under one way of sampling it.

    Args:
        info: Its `variant` and `scores` say what is asked of the network.
        samples: The passes for each view. Above 1 they are Monte Carlo dropout, unless the variant
            names a sampler.
        memory: The MB for a batch of samples, as `MCDropout` takes it.
    """

    def __init__(
        self,
        wrapped: Wrapped,
        info: MethodInfo,
        declared: Declared,
        samples: int | None = None,
        memory: float | None = None,
    ) -> None:
        check_memory(memory)
        if info.variant.sampler == DROPOUT:
            samples = samples or _DEFAULT_SAMPLES
            info = replace(info, variant=info.variant._replace(sampler=None))
        self._sampler_name = Plugin.named(info.variant.sampler or DROPOUT).name
        require(
            self._sampler_name != "swag",
            "swag needs the weights of many steps of training, which only a run keeps. Use "
            "--sampler laplace or tta.",
        )
        plugins = [name for name in (*info.scores, info.variant.sampler) if name and ":" in name]
        info = replace(
            info,
            plugins=[*info.plugins, *plugins],
            depth_scale=wrapped.depth_scale,
            is_opaque=True,
        )
        if declared.parameters is None:
            parameters = sum(weight.numel() for weight in wrapped.network.parameters())
            declared = replace(declared, parameters=parameters or None)

        self._wrapped = wrapped
        self._asked_samples = samples
        self._memory = memory
        self._reader = ArrayReader(
            info, declared, wrapped.name, wrapped.origin, classes=len(wrapped.classes)
        )
        network = _on_device(wrapped.network, info.device)
        self._member = _WrappedMember(wrapped, network, self._reader, info)
        self._features = _WrappedFeatures(wrapped, network, info, FittedStates())
        self._member.scores = self._scores()
        self._laplace_state: dict[str, Tensor] = {}
        self._fitted_on: dict[str, Any] = {}
        super().__init__(info, [self._member])

    def _scores(self) -> NetworkScores:
        info = self._features.info
        scores = NetworkScores(self._features, info.scores, tile=info.variant.tile)
        scores.check_names()
        return scores

    @property
    @override
    def needs_photos(self) -> bool:
        assert self._member.scores is not None
        return self._member.scores.needs_fit or self._sampler_name == "laplace"

    @override
    def fit_on_photos(self, data: FitData) -> None:
        """Fit the scores and the sampler, or take their states from the cache."""
        first_image = data.train.frames[0].read().image
        self._see_example(first_image)
        # The output of one image stands for the module's code, which has no hash of its own.
        _, output = self._features.features(first_image)
        key = hash_of(
            *self._definition_hashes,
            digest(output.half()),
            json.dumps(data.summary),
            self.info.seed,
        )
        states = cached_states(data.world.gather([key])[0])
        self._features = replace(self._features, fitted=states)
        self._member.scores = self._scores()

        labelled = with_network_targets(self._wrapped, self._features.features, data)
        self._fitted_on = data.summary | {"labelled": labelled.has_labels}
        if data.world.greatest(self._member.scores.needs_fit):
            self._member.scores.fit(labelled)
        if self._sampler_name == "laplace":
            name = str(self.info.variant.sampler)
            self._laplace_state = states.state(name, self.info.device)
            any_rank_lacks_state = data.world.greatest(not self._laplace_state)
            if any_rank_lacks_state:
                network = self._member.network
                state = fit_laplace(name, self._wrapped, network, self._features.features, labelled)
                states.keep(name, state, data.world)

    @override
    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Choose the sampler, and predict one image."""
        if self.info.variant.sampler or self.info.scores:
            self._see_example(image)
        sampler = self._weight_sampler(image)
        if self.info.variant.tile is not None:
            stride = self._member.network.stride
            sampler = Tiled(_OnGrid(sampler, stride), self.info.variant.tile, stride)
        self._member.sampler = Mirrored(sampler) if self.info.variant.mirror else sampler

        made_of = [*self._definition_hashes, json.dumps(self._fitted_on)]
        made_of += code_hashes(self.info.plugins).values()
        signature = self._reader.signature(self.samples(image, request), made_of)
        assert self._member.scores is not None
        return replace(
            signature,
            # Weights alone miss a dropout rate, and the first image's output may miss the weights.
            identity=hash_of(signature.identity, *made_of),
            score_names=[*signature.score_names, *self._member.scores.map_names],
            classes=self._wrapped.classes,
        )

    def _weight_sampler(self, image: Photo) -> WeightSampler:
        network = self._member.network
        name = self.info.variant.sampler
        if name:
            samples = self._asked_samples or _DEFAULT_SAMPLES
            seeded_sampler = SeededSampler(name, network, samples, _SAMPLERS)
            if isinstance(seeded_sampler.sampler, LastLayerLaplace):
                seeded_sampler.sampler.state = self._laplace_state
            tells_left_from_right = self.info.data.spec.tells_left_from_right
            if isinstance(seeded_sampler.sampler, TestTimeAugmentation) and tells_left_from_right:
                seeded_sampler.sampler.mirror = False
            return seeded_sampler

        samples = self._asked_samples or self._wrapped.default_samples
        if samples > 1 and self._dropout_reaches_output(image):
            return MCDropout(network, samples, self._memory)
        require(
            self._asked_samples in (None, 1),
            f"No dropout layer reaches the output of {self._reader.name}. Leave out --samples, or "
            "add --sampler tta or laplace.",
        )
        return SinglePass(network)

    def _dropout_reaches_output(self, image: Photo) -> bool:
        network = self._member.network
        if not has_dropout(network):
            return False
        # A few draws may all be alike where the rate is low and the layer is narrow.
        outputs = MCDropout(network, _PROBE_DRAWS)(self._features.example_input(image))
        first = next(outputs)
        return any(not torch.equal(first, output) for output in outputs)

    def _see_example(self, image: Photo) -> None:
        network = self._member.network
        if isinstance(network, WrappedNetwork):
            with sampling_mode(network), seeded(self.info.device, "example"):
                network.see_example(self._features.example_input(image))

    @property
    def _definition_hashes(self) -> list[str]:
        """Hashes of the weights, and of how the network is fed and read."""
        wrapped = self._wrapped
        state = self._member.network.state_dict().values()
        weights = digest(*(value for value in state if isinstance(value, Tensor)))
        return [weights, json.dumps([wrapped.settings, wrapped.channel_names])]

    @override
    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        with error_context(self._reader.place_of(request)):
            yield from super().samples(image, request)

    @override
    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        description = self._reader.description()
        summary = description.method
        passes = self.sample_count // 2 if self.info.variant.mirror else self.sample_count
        summary["weight_samples"] = self.info.variant.sampler or (
            "mc_dropout" if passes > 1 else None
        )
        summary["preprocessing"] = dict(self._wrapped.settings)
        if self._fitted_on:
            summary["fitted_on"] = self._fitted_on
        if self._laplace_state:
            summary["prior_and_temperature"] = [self._laplace_state["chosen"].tolist()]
        return description

    @override
    def not_finite_error(self, request: Request) -> UserError:
        return overflow_error(self._reader.place_of(request))


class _WrappedMember(Member):
    """A wrapped network, whose output is checked like the arrays of any method from outside."""

    def __init__(
        self, wrapped: Wrapped, network: Network, reader: ArrayReader, info: MethodInfo
    ) -> None:
        self.network = network
        self.sampler = SinglePass(network)
        self._wrapped = wrapped
        self._reader = reader
        self._info = info

    @override
    def preprocess(self, image: Photo) -> Tensor:
        return self._wrapped.to_input(image)[None].to(self._info.device)

    @override
    def weight_seed(self, request: Request) -> int:
        # This is a `Predictor`'s seed, so that a run and its wrapped network draw alike.
        return seed_of(self._info.seed, request.id, "weights")

    @override
    def read(self, output: Tensor, size: Size, request: Request) -> WeightSample:
        named = self._wrapped.named_arrays(output, size)
        (sample,) = self._reader.read(named, size, request, self._reader.place_of(request))
        return sample


@dataclass(frozen=True)
class _WrappedFeatures:
    """A `FeatureSource` that reads a wrapped network."""

    wrapped: Wrapped
    network: Network
    info: MethodInfo
    fitted: FittedStates

    @property
    def task(self) -> Task:
        return self.wrapped.task

    @property
    def seed(self) -> int:
        return self.info.seed

    @property
    def device(self) -> torch.device:
        return self.info.device

    @property
    def stride(self) -> int:
        return self.network.stride

    @property
    def layer_names(self) -> Collection[str]:
        return list(self.network.layers)

    @property
    def takes_any_scale(self) -> bool:
        return self.network.takes_any_scale

    def input(self, image: Photo, zoom: float = 1) -> Tensor:
        pixels = self.wrapped.to_input(image)[None]
        return resample(pixels, scaled(size_of(pixels), zoom))[0].to(self.device)

    def example_input(self, image: Photo) -> Tensor:
        """Return a photo's input as a batch of one, cut down to one tile if there are tiles."""
        images = self.input(image)[None]
        tile = self.info.variant.tile
        if tile is None:
            return images
        side = max(tile // 32, 1) * 32
        return images[..., :side, :side]

    def most_zoom(self, image: Photo) -> float:
        return 1

    def features(self, image: Photo) -> tuple[Tensor, Tensor]:
        """Return the classifier's input for a photo, and the network's output."""
        return self._features_of(self.input(image)[None], None)

    def activations(self, images: Tensor, layer: str | None) -> Activations:
        features, output = self._features_of(images, layer)
        logits = None if self.task == "depth" else self.wrapped.logits(output)[0]
        return Activations(features[0], logits)

    def _features_of(self, images: Tensor, layer: str | None) -> tuple[Tensor, Tensor]:
        generators = generators_of(self.network)
        with sampling_mode(self.network), seeded(self.device, "features", held=generators):
            return self.network.features(images, layer)

    def upsample(self, scores: Tensor, images: Tensor) -> Tensor:
        return scores

    def sharing_features(self) -> AbstractContextManager[Any]:
        return self.network.remembering() if self.info.scores else nullcontext()


@dataclass(frozen=True)
class _OnGrid:
    """A sampler whose outputs are resized to the grid of a stride, on which tiles are joined."""

    sampler: WeightSampler
    stride: int

    @property
    def samples(self) -> int:
        return self.sampler.samples

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        height, width = size_of(images)
        grid = math.ceil(height / self.stride), math.ceil(width / self.stride)
        for output in self.sampler(images, seed):
            yield resample_without_antialiasing(output, grid)


def _on_device(network: Network, device: torch.device) -> Network:
    """Return the network on a device. One that is elsewhere is copied, and so stays where it is."""
    device = torch.empty(0, device=device).device  # with its index
    tensors: Sequence[Tensor] = [*network.parameters(), *network.buffers()]
    if all(tensor.device == device for tensor in tensors):
        return network
    return copy.deepcopy(network).to(device)
