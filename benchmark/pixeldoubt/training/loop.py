"""The training loop, for both tasks, on any number of ranks and in any precision."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext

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
from pixeldoubt.training.schedule import trains_mean_only


class _Objective(nn.Module):
    """The network and its loss as one module, so that DDP and the compiler see both."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = model.network
        self.likelihood = model.likelihood

    def forward(self, images: Tensor, targets: Tensor, mean_only: bool) -> Tensor:
        """Return the loss summed over the valid pixels. A student's targets are teacher's maps."""
        output = self.network(images)
        if isinstance(self.likelihood, Distilled):
            loss, _ = self.likelihood.summed_distillation_loss(output, targets)
        else:
            loss, _ = self.likelihood.summed_loss(output, targets, mean_only=mean_only)
        return loss


class Learner:
    """The forward pass, the backward pass and the optimiser's step, on one rank.

    A step's batch is dealt out to the ranks, and each rank takes its share in one or more passes.
    The gradient is that of the mean loss over the valid pixels of the whole batch.
    """

    def __init__(self, model: Model, world: World) -> None:
        self.model = model
        self.world = world
        self.optimiser = Optimiser(model, world)
        self._generators = generators_of(model)

        self._objective: Callable[..., Tensor] = _Objective(model)
        self._ddp: DistributedDataParallel | None = None
        if world.size > 1:
            # Some encoders keep a classifier's layers, which a decoder never reaches.
            self._ddp = DistributedDataParallel(self._objective, find_unused_parameters=True)
            self._objective = self._ddp
        if model.recipe.train.compile:
            self._objective = torch.compile(self._objective)

    @full_float32()  # under half precision too, for the head and the loss
    def update(self, step: int, passes: Sequence[Batch]) -> Update:
        """Take a step on this rank's share of the batch. Every rank must have as many passes."""
        world = self.world
        device = world.device
        optimiser = self.optimiser
        optimiser.begin(step)
        mean_only = trains_mean_only(self.model.recipe.train, step)
        passes = [(images.to(device), targets.to(device)) for images, targets in passes]
        pixels = self._count_valid_pixels(passes)

        own_loss = torch.zeros((), device=device)
        for index, (images, targets) in enumerate(passes):
            # Keyed by the part of the batch, so that a part draws the same on whichever rank.
            part = index * world.size + world.rank
            key = (self.model.recipe.seed, "step", step, part)
            with self._gradient_sync(enabled=index == len(passes) - 1):
                with seeded(device, *key, held=self._generators), optimiser.autocast():
                    loss = self._objective(images, targets, mean_only) / max(pixels, 1)
                # DDP averages the ranks' gradients, but one process would get their sum.
                optimiser.scaler.scale(loss * world.size).backward()
            own_loss += loss.detach()
        return optimiser.step(float(world.sum(own_loss)), pixels, mean_only)

    def _count_valid_pixels(self, passes: Sequence[Batch]) -> int:
        """Return the number of pixels that have a target, in the passes of all ranks."""
        likelihood = self.model.likelihood
        counts = []
        for _, targets in passes:
            if isinstance(likelihood, Distilled):
                counts.append(likelihood.has_teacher_maps(targets).sum())
            else:
                counts.append(likelihood.valid(targets).sum())
        return int(self.world.sum(torch.stack(counts).sum()))

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        """Return a context in which the ranks exchange their gradients only if `enabled`."""
        if enabled or self._ddp is None:
            return nullcontext()
        return self._ddp.no_sync()


def train_to(
    last_step: int, learner: Learner, bookkeeping: Bookkeeping, stop_request: StopRequest
) -> int:
    """Train up to `last_step`. Return the number of the signal that stopped it early, or 0."""
    config = bookkeeping.config
    steps_taken = bookkeeping.resume(last_step)
    batches = bookkeeping.inputs.batches(steps_taken, last_step)
    with progress_bar() as bar, closing(batches):
        task = bar.add_task("Training", total=config.steps, completed=steps_taken)
        for step in range(steps_taken + 1, last_step + 1):
            began_at = time.perf_counter()
            passes = next(batches)
            loaded_at = time.perf_counter()
            update = learner.update(step, passes)
            bookkeeping.open_step(step, update, began_at, loaded_at)

            signal_number = learner.world.greatest(stop_request.number)
            is_stopping = signal_number != 0 or step == last_step
            # Before a validation too, which may outlast the notice that a cluster gives.
            if is_stopping or step % config.checkpoint_every == 0 or bookkeeping.is_validation_due:
                bookkeeping.save_checkpoint()
            if signal_number:
                bookkeeping.log.close()
                return signal_number

            bookkeeping.conclude_step()
            status = "skipped" if update.loss is None else f"loss {update.loss:7.4f}"
            bar.update(task, completed=step, description=f"Training, {status}")

    if bookkeeping.progress.step == config.steps:
        bookkeeping.finish()
    return 0
