"""A sample of the training set's features, small enough to fit a distance on."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.targets import VOID, has_depth
from pixeldoubt.models.pooling import adaptive_average_pool
from pixeldoubt.scores.base import Activations

MOST_PATCHES = 32768
"""The limit on the patches that are drawn from all training images together."""
_LEAST_LABELLED = 0.9
"""A patch needs this share of the labelled area of its image's best patch. What has no label may
be just what the network has not learnt."""


class Patches(NamedTuple):
    """N cells of the feature grids of training images. All tensors are on the CPU."""

    features: Tensor
    """(N, D), in float16."""
    labels: Tensor
    """(N,): each patch's commonest class, or 0 for depth."""
    max_logits: Tensor
    """(N,): each patch's greatest logit, or 0 for depth."""

    @classmethod
    def draw(cls, activations: Activations, target: Tensor, count: int) -> Self:
        """Return up to `count` random patches of one image, whose target is (H, W)."""
        shares = _class_shares(activations, target).flatten(1).cpu()
        labelled = shares.sum(0)
        is_candidate = (labelled > 0) & (labelled >= _LEAST_LABELLED * labelled.max())
        candidates = is_candidate.nonzero()[:, 0]
        labels = shares.argmax(0)[candidates]

        drawn = _draw_favouring_rare_classes(labels, count)
        cells = candidates[drawn].to(activations.features.device)
        return cls(
            features=activations.features.flatten(1).T[cells].half().cpu(),
            labels=labels[drawn],
            max_logits=_max_logits(activations).flatten()[cells].cpu(),
        )

    @classmethod
    def shuffled(cls, parts: Sequence[Self]) -> Self:
        """Return the patches of several images together, in random order."""
        order = torch.randperm(sum(len(part.labels) for part in parts))
        return cls(
            features=torch.cat([part.features for part in parts])[order],
            labels=torch.cat([part.labels for part in parts])[order],
            max_logits=torch.cat([part.max_logits for part in parts])[order],
        )


def _class_shares(activations: Activations, target: Tensor) -> Tensor:
    """Return each class's share of each patch, (C, h, w). For depth, having one is the class."""
    grid = size_of(activations.features)
    if activations.logits is None:
        return adaptive_average_pool(has_depth(target)[None].float(), grid)
    shares = activations.features.new_zeros(len(activations.logits), *grid)
    for label in target.unique().tolist():
        if label != VOID:
            shares[label] = adaptive_average_pool((target == label).float(), grid)
    return shares


def _max_logits(activations: Activations) -> Tensor:
    """Return the greatest logit on the features' (h, w) grid, or zeros for depth."""
    grid = size_of(activations.features)
    if activations.logits is None:
        return activations.features.new_zeros(grid)
    return resample(activations.logits.amax(0)[None, None], grid)[0, 0]


def _draw_favouring_rare_classes(labels: Tensor, count: int) -> Tensor:
    """Return up to `count` distinct indices. A class's share goes as the root of its area."""
    weights = torch.bincount(labels)[labels].rsqrt()
    # The greatest keys are a weighted draw without replacement (Efraimidis and Spirakis 2006).
    keys = torch.rand(len(labels)).log() / weights
    return keys.argsort(descending=True)[:count]
