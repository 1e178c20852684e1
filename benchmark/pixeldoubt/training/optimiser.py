"""What comes before and after a step's gradient: the rate, the precision, clipping and skipping."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from pixeldoubt.distributed import World
from pixeldoubt.runs import Model, Recipe
from pixeldoubt.runs.folder import finite_or_none
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.training.batch_norm import (
    SavedBuffers,
    freeze_batch_norm,
    synchronise_batch_norm,
    synchronises_batch_norm,
)
from pixeldoubt.training.rates import learning_rate_factors
from pixeldoubt.training.schedule import freezes_batch_norm, learning_rate

_NOISE_PREFIXES = ("network.noise_head.", "likelihood.")
"""How the names begin of the parameters that affect only the noise, and not the mean."""
_RMSPROP_DECAY = 0.9
"""The default of TensorFlow, in which Kendall and Gal trained. torch's default is 0.99."""

SkipReason = Literal["not_finite", "overflow"]
"""Why a step left the model as it was. An overflow is how float16 finds its loss scale."""


@dataclass(frozen=True)
class Update:
    """What happened in one step, which is the same on every rank.

    The names are keys of the log. A value that was not finite is None.
    """

    loss: float | None
    """The mean over the valid pixels of the whole batch."""
    pixels: int
    """The number of those pixels."""
    learning_rate: float
    gradient_norm: float | None
    """The norm of the whole gradient, before clipping."""
    gradient_norms: dict[str, float | None]
    """The norm before clipping for each part of the model, such as `encoder` or `head`."""
    skipped: SkipReason | None
    mean_only: bool
    """Whether the step was in the warm-up on the mean alone."""


class Optimiser:
    """A torch optimiser with its schedule, mixed precision, and gradient clipping.

    Call `begin` before a step's passes, and `step` after them. A step whose loss or gradient is not
    finite leaves the model as it was.

    Attributes:
        rule: The torch optimiser.
        dtype: The precision in which the network is trained.
        scaler: The loss scaler, which does nothing unless `dtype` is float16.
    """

    def __init__(self, model: Model, world: World) -> None:
        self.model = model
        self.world = world
        self._config = model.recipe.train
        if synchronises_batch_norm(world):
            synchronise_batch_norm(model)

        trained = {
            name: weights for name, weights in model.named_parameters() if weights.requires_grad
        }
        self._parameters_by_part = _group_by_part(trained)
        self._clipping_groups = _clipping_groups(model, trained)
        factors = learning_rate_factors(model)
        groups = _parameter_groups(trained.values(), factors)
        self.rule = build_update_rule(self._config, groups, fused=True if factors else None)
        self.dtype = training_dtype(model.recipe, world.device)
        self.scaler = torch.GradScaler(world.device.type, enabled=self.dtype == torch.float16)

    def autocast(self) -> torch.autocast:
        """Return the context for a forward pass in the training precision."""
        is_half_precision = self.dtype != torch.float32
        return torch.autocast(self.world.device.type, self.dtype, enabled=is_half_precision)

    def begin(self, step: int) -> None:
        """Set the learning rate and the model's mode for a step, and clear the gradient."""
        self._learning_rate = learning_rate(self._config, step)
        for group in self.rule.param_groups:
            group["lr"] = self._learning_rate * group["lr_factor"]
        self.model.train()
        if freezes_batch_norm(self._config, step):
            freeze_batch_norm(self.model)
        self.rule.zero_grad()
        self._buffers_before_step = SavedBuffers(self.model)

    def step(self, loss: float, pixels: int, mean_only: bool) -> Update:
        """Clip the gradient and update the weights, or skip the step if it is not finite.

        Args:
            loss: The mean loss of the whole batch, whose gradient the parameters now hold.
            pixels: The number of valid pixels in the whole batch, for the log.
            mean_only: Whether the step is in the warm-up on the mean alone, for the log.
        """
        self.scaler.unscale_(self.rule)
        norms_by_part = {
            part: finite_or_none(_gradient_norm(parameters))
            for part, parameters in self._parameters_by_part.items()
        }
        norm = self._clip_gradient()

        # The loss and the gradient are sums over all ranks, so every rank decides alike.
        skipped: SkipReason | None = None
        if math.isfinite(loss + norm):
            self.scaler.step(self.rule)
        else:
            is_overflow = math.isfinite(loss) and self.scaler.is_enabled()
            skipped = "overflow" if is_overflow else "not_finite"
            self._buffers_before_step.restore()  # BatchNorm has taken in whatever it saw.
        self.scaler.update()
        return Update(
            loss=finite_or_none(loss),
            pixels=pixels,
            learning_rate=self._learning_rate,
            gradient_norm=finite_or_none(norm),
            gradient_norms=norms_by_part,
            skipped=skipped,
            mean_only=mean_only,
        )

    def _clip_gradient(self) -> float:
        """Clip the gradient in place, and return its norm before that."""
        max_norm = math.inf if self._config.clip_norm is None else self._config.clip_norm
        norms = [
            float(nn.utils.clip_grad_norm_(group, max_norm)) for group in self._clipping_groups
        ]
        return math.hypot(*norms)


def _group_by_part(parameters: Mapping[str, nn.Parameter]) -> dict[str, list[nn.Parameter]]:
    """Return the parameters of each top-level module of the network, and of the likelihood."""
    by_part = defaultdict(list)
    for name, parameter in parameters.items():
        part = name.removeprefix("network.").split(".")[0]
        by_part[part].append(parameter)
    return by_part


def _clipping_groups(
    model: Model, parameters: Mapping[str, nn.Parameter]
) -> list[list[nn.Parameter]]:
    """Return the groups of parameters whose gradients are clipped together.

    A detached noise head is a group of its own, or its gradient would change the mean's steps.
    """
    main_group = []
    noise_group = []
    for name, parameter in parameters.items():
        if model.likelihood.detached_channels and name.startswith(_NOISE_PREFIXES):
            noise_group.append(parameter)
        else:
            main_group.append(parameter)
    return [group for group in (main_group, noise_group) if group]


def _parameter_groups(
    parameters: Iterable[nn.Parameter], factors: Mapping[nn.Parameter, float]
) -> list[dict[str, Any]]:
    """Return torch's parameter groups, by learning rate factor and by weight decay.

    Biases and normalisation weights, which have at most one dimension, get no weight decay. Keep
    the order: checkpoints store the optimiser's state by each parameter's position.
    """
    members = defaultdict(list)
    for parameter in parameters:
        skips_decay = parameter.ndim <= 1
        members[skips_decay, factors.get(parameter, 1.0)].append(parameter)

    groups = []
    for skips_decay, factor in sorted(members):
        group = {"params": members[skips_decay, factor], "lr_factor": factor}
        if skips_decay:
            group["weight_decay"] = 0.0
        groups.append(group)
    return groups


def _gradient_norm(parameters: list[nn.Parameter]) -> float:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return float(nn.utils.get_total_norm(gradients))


def training_dtype(recipe: Recipe, device: torch.device) -> torch.dtype:
    """Return the precision in which a recipe's network is trained on a device."""
    if recipe.train.precision != "auto":
        return getattr(torch, recipe.train.precision)
    if device.type != "cuda":
        return torch.float32
    # The built-in heads stay in float32. In half precision, the head of a user's module would round
    # a depth of 40 m to the nearest 25 cm, and σ would learn that error.
    if recipe.model.module and recipe.spec.task == "depth":
        return torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def build_update_rule(
    config: TrainConfig, groups: Sequence[dict[str, Any]], fused: bool | None = None
) -> torch.optim.Optimizer:
    """Return the torch optimiser that `train.optimiser` names, for these parameter groups.

    Only AdamW decays the weights apart from the gradient. The others add an L2 term to it.
    """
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
