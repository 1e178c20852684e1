"""One update of the weights, on any number of ranks and in any precision."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.runs import Model
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.seeding import seeded


@dataclass(frozen=True)
class Update:
    loss: float
    """The mean over the valid pixels of all ranks."""
    pixels: int
    learning_rate: float
    gradient_norm: float | None
    """Before clipping. None if float16 overflowed, and the update was skipped."""


def learning_rate(config: TrainConfig, step: int) -> float:
    """The rate of a step from 1 to `config.steps`."""
    warmup = round(config.warmup * config.steps)
    if step <= warmup:
        return config.learning_rate * step / warmup
    progress = (step - 1 - warmup) / (config.steps - warmup)
    return config.learning_rate * (1 + math.cos(math.pi * progress)) / 2


class Optimiser:
    def __init__(self, model: Model, world: World) -> None:
        self.model, self.world, self.config = model, world, model.recipe.train
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.ndim > 1]},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, weight_decay=self.config.weight_decay)
        self.dtype = _dtype(self.config.precision, world.device)
        self.scaler = torch.GradScaler(world.device.type, enabled=self.dtype == torch.float16)
        self._forward: nn.Module = model
        if world.size > 1:
            # Some encoders keep a classifier's layers, which a decoder never reaches.
            self._forward = DistributedDataParallel(model, find_unused_parameters=True)

    def update(self, step: int, images: Tensor, targets: Tensor) -> Update:
        """Take a step on this rank's share of the batch."""
        device, rate = self.world.device, learning_rate(self.config, step)
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.model.train()
        self.adam.zero_grad()

        with (
            seeded(device, self.model.recipe.seed, "step", step, self.world.rank),
            torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32),
        ):
            total, count = self._forward(images.to(device), targets.to(device))
        pixels = int(self.world.sum(count))
        share = total / max(pixels, 1)
        # DDP averages the ranks' gradients, and it is their sum that one process would get.
        self.scaler.scale(share * self.world.size).backward()

        self.scaler.unscale_(self.adam)
        norm = float(nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm or math.inf))
        loss = float(self.world.sum(share))
        require(
            math.isfinite(loss) and (math.isfinite(norm) or self.scaler.is_enabled()),
            f"Training diverged at step {step}: the loss is {loss:.3g} and the gradient's norm "
            f"{norm:.3g}. Train again in another --out, with a lower train.learning_rate.",
        )
        self.scaler.step(self.adam)
        self.scaler.update()
        return Update(loss, pixels, rate, norm if math.isfinite(norm) else None)


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type != "cuda":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16
