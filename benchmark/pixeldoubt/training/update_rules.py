"""The optimisers, by name."""

from collections.abc import Sequence
from typing import Any

import torch

from pixeldoubt.runs.recipe import TrainConfig

_RMSPROP_DECAY = 0.9
"""TensorFlow's, in which Kendall and Gal trained. torch's own is 0.99."""


def build_update_rule(
    config: TrainConfig, groups: Sequence[dict[str, Any]], fused: bool | None = None
) -> torch.optim.Optimizer:
    """Only AdamW decays the weights apart from the gradient. The others add an L2 term to it."""
    common: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
    match config.optimiser:
        case "adamw":
            return torch.optim.AdamW(groups, fused=fused, **common)
        case "adam":
            return torch.optim.Adam(groups, fused=fused, **common)
        case "sgd":
            return torch.optim.SGD(groups, momentum=config.momentum, fused=fused, **common)
        case "rmsprop":
            return torch.optim.RMSprop(groups, alpha=_RMSPROP_DECAY, **common)
