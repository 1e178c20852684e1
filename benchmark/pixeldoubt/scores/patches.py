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
_LABELLED = 0.9
"""A patch with less is left out: what has no label may be just what the network has not learnt."""


class Patches(NamedTuple):
    features: Tensor
    """(N, D), in float16 and on the CPU, as are the others."""
    labels: Tensor
    """(N,), each patch's commonest class. For depth, 0."""
    max_logits: Tensor
    """(N,). For depth, 0."""

    @classmethod
    def of(cls, found: Activations, target: Tensor, count: int) -> Self:
        """Up to `count` of one image's, at random. A class's share goes as the root of its area."""
        grid, max_logits = size_of(found.features), found.features.new_zeros(())
        if found.logits is None:
            shares = adaptive_average_pool(has_depth(target)[None].float(), grid)
        else:
            present = [label for label in target.unique().tolist() if label != VOID]
            shares = found.features.new_zeros(len(found.logits), *grid)
            for label in present:
                shares[label] = adaptive_average_pool((target == label).float(), grid)
            max_logits = resample(found.logits.amax(0)[None, None], grid)[0, 0]
        shares = shares.flatten(1).cpu()
        labelled = shares.sum(0)
        (places,) = ((labelled > 0) & (labelled >= _LABELLED * labelled.max())).nonzero().T
        labels = shares.argmax(0)[places]
        weights = torch.bincount(labels)[labels].rsqrt()
        chosen = (torch.rand(len(places)).log() / weights).argsort(descending=True)[:count]
        places = places[chosen].to(found.features.device)
        return cls(
            found.features.flatten(1).T[places].half().cpu(),
            labels[chosen],
            max_logits.expand(grid).flatten()[places].cpu(),
        )

    @classmethod
    def shuffled(cls, parts: Sequence[Self]) -> Self:
        order = torch.randperm(sum(len(part.labels) for part in parts))
        return cls(*(torch.cat(each)[order] for each in zip(*parts, strict=True)))
