"""The training loop, for both tasks, on any number of ranks and in any precision."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.precision import full_float32
from pixeldoubt.common.seeding import generators_of, seeded
from pixeldoubt.common.signals import StopRequest
from pixeldoubt.data.batching.loading import Batch
from pixeldoubt.distributed import World
from pixeldoubt.likelihoods.distilled import Distilled
from pixeldoubt.runs import Model
from pixeldoubt.training.bookkeeping import Bookkeeping
from pixeldoubt.training.optimiser import Optimiser, Update


class _Objective(nn.Module):
    """One module, so that DDP and the compiler see the likelihood's own weights and work too."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.likelihood = model.network, model.likelihood

    def forward(self, images: Tensor, targets: Tensor, mean_only: bool) -> Tensor:
        """The loss, summed over the pixels that count. A student's targets are lessons."""
        output = self.network(images)
        if isinstance(self.likelihood, Distilled):
            return self.likelihood.summed_imitation(output, targets)[0]
        return self.likelihood.summed_loss(output, targets, mean_only=mean_only)[0]


class Learner:
    def __init__(self, model: Model, world: World) -> None:
        self.model, self.world, self.optimiser = model, world, Optimiser(model, world)
        self._generators, likelihood = generators_of(model), model.likelihood
        self._counted = likelihood.taught if isinstance(likelihood, Distilled) else likelihood.valid
        self._objective: Callable[..., Tensor] = _Objective(model)
        self._locally: Callable[[], Any] = nullcontext
        if world.size > 1:
            # Some encoders keep a classifier's layers, which a decoder never reaches.
            parallel = DistributedDataParallel(self._objective, find_unused_parameters=True)
            self._objective, self._locally = parallel, parallel.no_sync
        if model.recipe.train.compile:
            self._objective = torch.compile(self._objective)

    @full_float32()  # under half precision too, for the head and the loss
    def update(self, step: int, passes: Sequence[Batch]) -> Update:
        """Take a step on this rank's share of the batch. Every rank must have as many passes."""
        world, device, optimiser = self.world, self.world.device, self.optimiser
        mean_only = optimiser.begin(step)
        passes = [(images.to(device), targets.to(device)) for images, targets in passes]
        pixels = int(world.sum(torch.stack([self._counted(x).sum() for _, x in passes]).sum()))
        total = torch.zeros((), device=device)
        for index, (images, targets) in enumerate(passes):
            # Keyed by the part of the batch, so that a part draws the same on whichever rank.
            key = self.model.recipe.seed, "step", step, index * world.size + world.rank
            with self._locally() if index + 1 < len(passes) else nullcontext():
                with seeded(device, *key, held=self._generators), optimiser.autocast():
                    loss = self._objective(images, targets, mean_only) / max(pixels, 1)
                # DDP averages the ranks' gradients, and it is their sum that one process would get.
                optimiser.scaler.scale(loss * world.size).backward()
            total += loss.detach()
        return optimiser.step(float(world.sum(total)), pixels)


def train_to(last: int, learner: Learner, books: Bookkeeping, request: StopRequest) -> int:
    """Gives the number of the signal that stopped it before that step, or 0."""
    first = books.resume(last)
    with progress_bar() as bar, closing(books.inputs.batches(first, last)) as batches:
        task = bar.add_task("Training", total=books.config.steps, completed=first)
        for step in range(first + 1, last + 1):
            began = time.perf_counter()
            passes = next(batches)
            loaded = time.perf_counter()
            update = learner.update(step, passes)
            books.open_step(step, update, began, loaded)
            # Before validation too, which may outlast the notice that a cluster gives.
            signal = learner.world.greatest(request.number)
            if signal or step == last or step % books.config.checkpoint_every == 0 or books.is_due:
                books.checkpoint()
            if signal:
                books.log.close()
                return signal
            books.conclude_step()
            shown = "skipped" if update.loss is None else f"loss {update.loss:7.4f}"
            bar.update(task, completed=step, description=f"Training, {shown}")
    if books.progress.step == books.config.steps:
        books.finish()
    return 0
