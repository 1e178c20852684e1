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
from pixeldoubt.runs import Model
from pixeldoubt.runs.log import finite
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.seeding import seeded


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
    """The same for the encoder, the decoder and the head."""
    skipped: Literal["not_finite", "overflow"] | None
    """Why the model was left as it was. An overflow is how float16 finds its loss scale."""


def learning_rate(config: TrainConfig, step: int) -> float:
    """The rate of a step from 1 to `config.steps`."""
    warmup = round(config.warmup * config.steps)
    if step <= warmup:
        return config.learning_rate * step / warmup
    progress = (step - 1 - warmup) / (config.steps - warmup)
    return config.learning_rate * (1 + math.cos(math.pi * progress)) / 2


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
        self.parameters = list(trained.values())
        self._by_module: dict[str, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in trained.items():
            self._by_module[name.removeprefix("network.").partition(".")[0]].append(parameter)

        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.ndim > 1]},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, weight_decay=self.config.weight_decay)
        self.dtype = _dtype(self.config.precision, world.device)
        self.scaler = torch.GradScaler(world.device.type, enabled=self.dtype == torch.float16)

        self._forward: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = model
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
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.model.train()
        if step > self.config.steps - round(self.config.frozen_norm * self.config.steps):
            _freeze_batch_norm(self.model)
        self.adam.zero_grad()
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]

        loss, pixels = self._accumulate(step, passes)
        self.scaler.unscale_(self.adam)
        norms = {name: finite(_norm(group)) for name, group in self._by_module.items()}
        norm = float(nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm or math.inf))

        # The loss and the gradient are sums over all ranks, so all decide alike.
        skipped: Literal["not_finite", "overflow"] | None = None
        if math.isfinite(loss + norm):
            self.scaler.step(self.adam)
        else:
            is_overflow = math.isfinite(loss) and self.scaler.is_enabled()
            skipped = "overflow" if is_overflow else "not_finite"
            for buffer, before in buffers:  # BatchNorm has taken in whatever it saw
                buffer.copy_(before)
        self.scaler.update()
        return Update(finite(loss), pixels, rate, finite(norm), norms, skipped)

    def _accumulate(self, step: int, passes: Sequence[Batch]) -> tuple[float, int]:
        """Leave the gradient of the whole batch's mean loss. Gives that loss, and its pixels."""
        world, device, valid = self.world, self.world.device, self.model.likelihood.valid
        passes = [(images.to(device), targets.to(device)) for images, targets in passes]
        pixels = int(world.sum(torch.stack([valid(targets).sum() for _, targets in passes]).sum()))
        loss = torch.zeros((), device=device)
        for index, batch in enumerate(passes):
            # Keyed by the part of the batch, so that a part draws the same on whichever rank.
            key = self.model.recipe.seed, "step", step, index * world.size + world.rank
            with self._locally() if index + 1 < len(passes) else nullcontext():
                with (
                    seeded(device, *key),
                    torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32),
                ):
                    total, _ = self._forward(*batch)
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


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type != "cuda":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16
