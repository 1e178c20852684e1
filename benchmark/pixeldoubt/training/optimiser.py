"""What comes before and after a step's gradient: the rate, the precision, clipping and skipping."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from pixeldoubt.distributed import World
from pixeldoubt.runs import Model, Recipe
from pixeldoubt.runs.folder import finite_or_none
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.training.rates import rate_shares
from pixeldoubt.training.schedule import learning_rate

_OF_NOISE_ALONE = "network.noise_head.", "likelihood."
_RMSPROP_DECAY = 0.9
"""TensorFlow's, in which Kendall and Gal trained. torch's own is 0.99."""


@dataclass(frozen=True)
class Update:
    """It is the same on every rank. A value that was not finite is None."""

    loss: float | None
    """The mean over the valid pixels of the whole batch."""
    pixels: int
    learning_rate: float
    gradient_norm: float | None
    """Before clipping."""
    gradient_norms: dict[str, float | None]
    """The same for each part of the model."""
    skipped: Literal["not_finite", "overflow"] | None
    """Why the model was left as it was. An overflow is how float16 finds its loss scale."""
    mean_only: bool
    """Whether the step was of the warm-up on the mean alone."""


def synchronises_batch_norm(world: World) -> bool:
    return world.size > 1 and world.device.type == "cuda"  # torch has it for GPUs only


def synchronise_batch_norm(model: nn.Module) -> None:
    # torch's own conversion would drop the activation that timm keeps inside some BatchNorms.
    from timm.layers import convert_sync_batchnorm

    convert_sync_batchnorm(model)


class Optimiser:
    def __init__(self, model: Model, world: World) -> None:
        self.model, self.world, self.config = model, world, model.recipe.train
        if synchronises_batch_norm(world):
            synchronise_batch_norm(model)
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._by_module: dict[str, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in trained.items():
            self._by_module[name.removeprefix("network.").partition(".")[0]].append(parameter)

        shares, alike = rate_shares(model), defaultdict(list)
        for parameter in trained.values():
            alike[parameter.ndim <= 1, shares.get(parameter, 1.0)].append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": alike[is_flat, share], "share": share}
            | ({"weight_decay": 0.0} if is_flat else {})
            for is_flat, share in sorted(alike)
        ]
        self.rule = build_update_rule(self.config, groups, fused=bool(shares) or None)
        # Clipped together, the gradient of a detached noise head would change the mean's steps.
        apart = _OF_NOISE_ALONE if model.likelihood.detached_channels else ()
        self._clipped_together = [
            [p for name, p in trained.items() if name.startswith(apart) == is_apart]
            for is_apart in (False, True)
        ]
        self.dtype = training_dtype(model.recipe, world.device)
        self.scaler = torch.GradScaler(world.device.type, enabled=self.dtype == torch.float16)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.world.device.type, self.dtype, self.dtype != torch.float32)

    def begin(self, step: int) -> bool:
        """Ready the model for a step. Gives whether that is of the warm-up on the mean alone."""
        self._rate = learning_rate(self.config, step)
        for group in self.rule.param_groups:
            group["lr"] = self._rate * group["share"]
        self.model.train()
        if step > self.config.steps - self.config.steps_of(
            max(self.config.frozen_norm, self.config.swag)
        ):
            _freeze_batch_norm(self.model)
        self.rule.zero_grad()
        self._buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]

        self._mean_only = step <= self.config.steps_of(self.config.mean_warmup)
        return self._mean_only

    def step(self, loss: float, pixels: int) -> Update:
        """With the gradient in place of the whole batch's mean loss, which is of so many pixels."""
        self.scaler.unscale_(self.rule)
        norms = {name: finite_or_none(_norm(group)) for name, group in self._by_module.items()}
        limit = self.config.clip_norm or math.inf
        norm = math.hypot(
            *(
                float(nn.utils.clip_grad_norm_(part, limit))
                for part in self._clipped_together
                if part
            )
        )

        # The loss and the gradient are sums over all ranks, so all decide alike.
        skipped: Literal["not_finite", "overflow"] | None = None
        if math.isfinite(loss + norm):
            self.scaler.step(self.rule)
        else:
            is_overflow = math.isfinite(loss) and self.scaler.is_enabled()
            skipped = "overflow" if is_overflow else "not_finite"
            for buffer, before in self._buffers:  # BatchNorm has taken in whatever it saw
                buffer.copy_(before)
        self.scaler.update()
        return Update(
            finite_or_none(loss),
            pixels,
            self._rate,
            finite_or_none(norm),
            norms,
            skipped,
            self._mean_only,
        )


def _freeze_batch_norm(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()


def _norm(parameters: list[nn.Parameter]) -> float:
    return float(nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None]))


def training_dtype(recipe: Recipe, device: torch.device) -> torch.dtype:
    if recipe.train.precision != "auto":
        return getattr(torch, recipe.train.precision)
    # Our heads stay in float32. A user's would round a depth of 40 m to 25 cm, and σ learn that.
    if device.type != "cuda" or (recipe.model.module and recipe.spec.task == "depth"):
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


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
