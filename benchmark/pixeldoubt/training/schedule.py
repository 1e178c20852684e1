"""The schedule: each step's batch, learning rate and mode, as functions of the step's number."""

import math
from dataclasses import dataclass

from pixeldoubt.runs.recipe import TrainConfig


@dataclass(frozen=True)
class Stage:
    """A stretch of steps whose batches are made in the same way."""

    steps: range
    """Its steps. Unlike those of the log, they count from 0, as the batches do."""
    batch_size: int
    """The number of images in a step, over all ranks together."""
    crops: bool
    """Whether the images are cropped, if the recipe's augmentation asks for that."""
    passes: int
    """The number of forward and backward passes that each rank takes in a step."""

    def within(self, start: int, stop: int) -> range:
        """Return those of its steps that are in `range(start, stop)`."""
        return range(max(self.steps.start, start), min(self.steps.stop, stop))


def stages(config: TrainConfig, ranks: int) -> list[Stage]:
    """Return the stage on crops and then the stage on whole images, leaving out an empty one."""
    steps_on_crops = config.steps - config.steps_of(config.whole_images)
    on_crops = Stage(
        steps=range(steps_on_crops),
        batch_size=config.batch_size,
        crops=True,
        passes=_passes(config.batch_size, config.micro_batch_size, ranks),
    )
    on_whole_images = Stage(
        steps=range(steps_on_crops, config.steps),
        batch_size=config.whole_batch_size,
        crops=False,
        passes=_passes(config.whole_batch_size, config.micro_batch_size, ranks),
    )
    return [stage for stage in (on_crops, on_whole_images) if stage.steps]


def _passes(batch_size: int, micro_batch_size: int | None, ranks: int) -> int:
    if micro_batch_size is None:
        return 1
    images_per_rank = math.ceil(batch_size / ranks)
    return math.ceil(images_per_rank / micro_batch_size)


def learning_rate(config: TrainConfig, step: int) -> float:
    """Return the learning rate of a step from 1 to `config.steps`.

    The rate rises linearly over the warm-up, and then stays constant or falls along a cosine. With
    snapshots, each cycle has that whole schedule. Over SWAG's steps, the rate is held.
    """
    first_swag_step = config.steps - config.steps_of(config.swag) + 1
    step = min(step, first_swag_step)

    steps_before_cycle = max((end for end in config.cycle_ends if end < step), default=0)
    cycle_end = min(end for end in config.cycle_ends if end >= step)
    cycle_length = cycle_end - steps_before_cycle
    step_in_cycle = step - steps_before_cycle

    warmup_steps = round(config.warmup * cycle_length)
    if step_in_cycle <= warmup_steps:
        return config.learning_rate * step_in_cycle / warmup_steps
    if config.schedule == "constant":
        return config.learning_rate
    progress = (step_in_cycle - 1 - warmup_steps) / (cycle_length - warmup_steps)
    return config.learning_rate * (1 + math.cos(math.pi * progress)) / 2


def trains_mean_only(config: TrainConfig, step: int) -> bool:
    """Return whether a step is in the warm-up that trains the mean or the logits without noise."""
    return step <= config.steps_of(config.mean_warmup)


def freezes_batch_norm(config: TrainConfig, step: int) -> bool:
    """Return whether a step is among the last, in which BatchNorm keeps its running statistics."""
    frozen_steps = config.steps_of(max(config.frozen_norm, config.swag))
    return step > config.steps - frozen_steps
