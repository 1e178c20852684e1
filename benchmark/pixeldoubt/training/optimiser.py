"""One update of the weights, on any number of ranks, in any number of passes and any precision."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pixeldoubt.data.loading import Batch
from pixeldoubt.distributed import World
from pixeldoubt.precision import full_float32
from pixeldoubt.runs import Model, Recipe
from pixeldoubt.runs.log import finite
from pixeldoubt.seeding import generators_of, seeded
from pixeldoubt.training.schedule import learning_rate
from pixeldoubt.training.update_rules import build_update_rule

_OF_NOISE_ALONE = "network.noise_head.", "likelihood."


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

        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained.values() if p.ndim > 1]},
            {"params": [p for p in trained.values() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.rule = build_update_rule(self.config, groups)
        # Clipped together, the gradient of a detached noise head would change the mean's steps.
        apart = _OF_NOISE_ALONE if model.likelihood.detached_channels else ()
        self._clipped_together = [
            [p for name, p in trained.items() if name.startswith(apart) == is_apart]
            for is_apart in (False, True)
        ]
        self.dtype, self._generators = (
            training_dtype(model.recipe, world.device),
            generators_of(model),
        )
        self.scaler = torch.GradScaler(world.device.type, enabled=self.dtype == torch.float16)

        self._forward: Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]] = model
        self._locally: Callable[[], Any] = nullcontext
        if world.size > 1:
            # Some encoders keep a classifier's layers, which a decoder never reaches.
            parallel = DistributedDataParallel(model, find_unused_parameters=True)
            self._forward, self._locally = parallel, parallel.no_sync
        if self.config.compile:
            self._forward = torch.compile(self._forward)

    def update(self, step: int, passes: Sequence[Batch]) -> Update:
        """Take a step on this rank's share of the batch. Every rank must have as many passes."""
        rate = learning_rate(self.config, step)
        for group in self.rule.param_groups:
            group["lr"] = rate
        self.model.train()
        if step > self.config.steps - self.config.steps_of(self.config.frozen_norm):
            _freeze_batch_norm(self.model)
        self.rule.zero_grad()
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]

        mean_only = step <= self.config.steps_of(self.config.mean_warmup)
        loss, pixels = self._accumulate(step, passes, mean_only)
        self.scaler.unscale_(self.rule)
        norms = {name: finite(_norm(group)) for name, group in self._by_module.items()}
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
            for buffer, before in buffers:  # BatchNorm has taken in whatever it saw
                buffer.copy_(before)
        self.scaler.update()
        return Update(finite(loss), pixels, rate, finite(norm), norms, skipped, mean_only)

    @full_float32()  # under half precision too, for the head and the loss
    def _accumulate(self, step: int, passes: Sequence[Batch], mean_only: bool) -> tuple[float, int]:
        """Leave the gradient of the whole batch's mean loss. Gives that loss, and its pixels."""
        world, device, valid = self.world, self.world.device, self.model.counted
        passes = [(images.to(device), targets.to(device)) for images, targets in passes]
        pixels = int(world.sum(torch.stack([valid(targets).sum() for _, targets in passes]).sum()))
        loss = torch.zeros((), device=device)
        for index, batch in enumerate(passes):
            # Keyed by the part of the batch, so that a part draws the same on whichever rank.
            key = self.model.recipe.seed, "step", step, index * world.size + world.rank
            with self._locally() if index + 1 < len(passes) else nullcontext():
                with (
                    seeded(device, *key, held=self._generators),
                    torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32),
                ):
                    total, _ = self._forward(*batch, mean_only)
                share = total / max(pixels, 1)
                # DDP averages the ranks' gradients, and it is their sum that one process would get.
                self.scaler.scale(share * world.size).backward()
            loss += share.detach()
        return float(world.sum(loss)), pixels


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
