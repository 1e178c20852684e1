"""Lower learning rates for a pretrained backbone, with layer-wise decay (Bao et al. 2022)."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from torch import nn

from pixeldoubt.errors import require
from pixeldoubt.runs import Model

_BLOCK = re.compile(r"(?:^|\.)blocks\.(\d+)\.(?=attn|mlp|norm|ls|gamma)")
"""Finds a block's index in the name of a weight of one of timm's vision transformers."""
_EMBEDDING = re.compile(r"embed|_token")


def learning_rate_factors(model: Model) -> dict[nn.Parameter, float]:
    """Return the factor on `train.learning_rate` for each trained weight of the backbone.

        factor = backbone_rate · layer_decay^(the number of blocks after the weight)

    The result is empty if both settings are 1.
    """
    config = model.recipe.train
    if config.backbone_rate == 1 and config.layer_decay == 1:
        return {}
    require(
        not model.recipe.model.module,
        "The parts of a model.module are unknown. Leave out train.backbone_rate and layer_decay.",
    )
    backbone = model.network.backbone
    trained = {
        name: weights for name, weights in backbone.named_parameters() if weights.requires_grad
    }
    blocks = _blocks_of(trained)
    if trained and config.layer_decay != 1:
        # A convolutional network has no stack of blocks, and Swin has one for each stage.
        stacks = {block.stack for block in blocks.values()}
        require(
            len(stacks) == 1,
            f"{model.recipe.model.encoder} is no plain ViT. Leave out train.layer_decay.",
        )

    last_block = max((block.number for block in blocks.values()), default=0)
    factors = {}
    for name, weights in trained.items():
        if name in blocks:
            blocks_after = last_block - blocks[name].number
        elif _EMBEDDING.search(name):
            blocks_after = last_block + 1
        else:
            blocks_after = 0  # such as the final normalisation
        factors[weights] = config.backbone_rate * config.layer_decay**blocks_after
    return factors


class _Block(NamedTuple):
    """A transformer block."""

    stack: str
    """The name of the module whose list of blocks it is in."""
    number: int
    """Its place in that list, from 0."""


def _blocks_of(weight_names: Iterable[str]) -> dict[str, _Block]:
    """Return the block of each weight that is in a transformer block, by the weight's name."""
    blocks = {}
    for name in weight_names:
        match = _BLOCK.search(name)
        if match is not None:
            blocks[name] = _Block(stack=name[: match.start()], number=int(match[1]))
    return blocks
