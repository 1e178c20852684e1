"""Which weights learn more slowly than the rest."""

import re

from torch import nn

from pixeldoubt.errors import require
from pixeldoubt.runs import Model

_BLOCK = re.compile(r"(?:^|\.)blocks\.(\d+)\.(?=attn|mlp|norm|ls|gamma)")
"""In the names of the weights of timm's vision transformers."""
_EMBEDDING = re.compile(r"embed|_token")


def rate_shares(model: Model) -> dict[nn.Parameter, float]:
    """Of `train.learning_rate`, for the backbone's weights: layer-wise decay (Bao et al. 2022)."""
    config = model.recipe.train
    if config.backbone_rate == config.layer_decay == 1:
        return {}
    require(
        not model.recipe.model.module,
        "The parts of a model.module are unknown. Leave out train.backbone_rate and layer_decay.",
    )
    weights = {k: x for k, x in model.network.backbone.named_parameters() if x.requires_grad}
    blocks = {name: int(found[1]) for name in weights if (found := _BLOCK.search(name))}
    is_staged = len({_BLOCK.split(name)[0] for name in blocks}) > 1  # as Swin is
    require(
        config.layer_decay == 1 or not weights or (bool(blocks) and not is_staged),
        f"{model.recipe.model.encoder} is no plain ViT. Leave out train.layer_decay.",
    )
    last = max(blocks.values(), default=0)
    places = {name: blocks.get(name, -1 if _EMBEDDING.search(name) else last) for name in weights}
    return {
        weights[name]: config.backbone_rate * config.layer_decay ** (last - place)
        for name, place in places.items()
    }
