"""Fitting scores and the Laplace approximation to a wrapped network, with or without labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import resample
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import Sample
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import require
from pixeldoubt.inference.laplace import LastLayerLaplace
from pixeldoubt.inference.last_layers import Features, as_last_layer
from pixeldoubt.likelihoods import Likelihood, Softmax, SquaredError
from pixeldoubt.methods.class_matching import indices_named
from pixeldoubt.methods.wrapping import Wrapped
from pixeldoubt.models.network import Network

_IMAGES_FOR_THE_NOISE = 128


def with_network_targets(wrapped: Wrapped, features: Features, data: FitData) -> FitData:
    """Return the data with targets of the network's own kind.

    Photos that have none get the network's predicted classes, or for depth a constant. The
    result's `has_labels` is then false.
    """
    spec = data.train.spec
    if data.has_labels and (spec.task, spec.classes) == (wrapped.task, wrapped.classes):
        return data
    matches = [indices_named(name, wrapped.classes) for name in spec.classes]
    each_once = [[index] for index in range(len(wrapped.classes))]
    is_permutation = bool(matches) and sorted(matches) == each_once
    if data.has_labels and is_permutation:
        return _relabelled(data, [index for (index,) in matches])

    def predicted_classes(sample: Sample) -> NDArray[Any]:
        _, output = features(sample.image)
        logits = resample(wrapped.logits(output), sample.image.shape[:2])
        classes = logits[0].argmax(0).to(torch.uint8).cpu().numpy()
        return np.where(data.counted(sample), classes, np.uint8(VOID))

    def constant_depth(sample: Sample) -> NDArray[Any]:
        return data.counted(sample).astype(np.float32)

    target_of = constant_depth if wrapped.task == "depth" else predicted_classes
    return replace(data, has_labels=False, target_of=target_of)


def fit_laplace(
    name: str, wrapped: Wrapped, network: Network, features: Features, data: FitData
) -> dict[str, Tensor]:
    """Return the state of the sampler `laplace(...)`. Every rank must call this.

    Without labels, nothing can choose its two settings. The prior's variance is then the mean
    square of the last layer's weights. A fixed prior would drown a layer whose weights are small.
    The temperature is the number of pixels that the layer gives, so that each photo counts as one
    observation.
    """
    plugin = Plugin.named(name)
    first_image = data.train.frames[0].read().image
    layer = network.classifier()
    _, grid, output = as_last_layer(layer).run(features, first_image)
    if not data.has_labels:
        prior = float(layer.weight.detach().float().square().mean().reciprocal())
        defaults = {"prior": prior, "temperature": float(math.prod(grid))}
        plugin = plugin._replace(settings=defaults | plugin.settings)

    likelihood: Likelihood[Any]
    if wrapped.task == "depth":
        likelihood = _depth_likelihood(features, data).to(output.device)
    else:
        require(
            output.shape[1] > 1,
            "laplace needs a logit for each class, and not a sigmoid. Use --sampler tta.",
        )
        likelihood = Softmax(output.shape[1])
        if data.has_labels and len(wrapped.classes) < output.shape[1]:
            data = _relabelled(data, wrapped.kept_channels)
    laplace: LastLayerLaplace = plugin.build(LastLayerLaplace, network, 1)
    return laplace.fit_state(features, likelihood, data)


def _relabelled(data: FitData, new_labels: Sequence[int]) -> FitData:
    """Return the data with each label i replaced by `new_labels[i]`. Void stays void."""
    table = np.full(VOID + 1, VOID, np.uint8)
    table[: len(new_labels)] = new_labels

    def target_of(sample: Sample) -> NDArray[Any]:
        labels = sample.target if data.target_of is None else data.target_of(sample)
        return table[labels]

    return replace(data, target_of=target_of)


def _depth_likelihood(features: Features, data: FitData) -> SquaredError:
    """Return a Gaussian whose σ is the network's validation error, or 1 without labels."""
    likelihood = SquaredError()
    if not data.has_labels:
        return likelihood

    def summed_loss(sample: Sample) -> tuple[float, int]:
        _, output = features(sample.image)
        target = torch.from_numpy(sample.target).to(output.device)
        total, count = likelihood.summed_loss(output, target[None])
        return float(total), int(count)

    frames = evenly_spaced(data.validation().frames, _IMAGES_FOR_THE_NOISE)
    totals, counts = zip(*data.map_all_frames(summed_loss, frames, "σ"), strict=True)
    require(sum(counts) > 0, "The validation split has no pixel with a target. Check it.")
    likelihood.fit_scale(sum(totals) / sum(counts))
    return likelihood
