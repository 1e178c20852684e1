"""What each step does, as a function of its number."""

import math
from dataclasses import dataclass

from pixeldoubt.runs.recipe import TrainConfig


@dataclass(frozen=True)
class Stage:
    """A stretch of steps whose batches are made alike."""

    steps: range
    """Counted from 0, as the batches are."""
    batch_size: int
    crops: bool
    passes: int
    """Of each rank, in each step."""

    def within(self, first: int, last: int) -> range:
        return range(max(self.steps.start, first), min(self.steps.stop, last))


def stages(config: TrainConfig, ranks: int) -> list[Stage]:
    def stage(steps: range, size: int, crops: bool) -> Stage:
        share = math.ceil(size / ranks)
        return Stage(steps, size, crops, math.ceil(share / (config.micro_batch_size or share)))

    change = config.steps - config.steps_of(config.whole_images)
    both = (
        stage(range(change), config.batch_size, crops=True),
        stage(range(change, config.steps), config.whole_batch_size, crops=False),
    )
    return [each for each in both if each.steps]


def learning_rate(config: TrainConfig, step: int) -> float:
    """The rate of a step from 1 to `config.steps`. Each snapshot's cycle has the whole schedule."""
    step = min(step, config.steps - config.steps_of(config.swag) + 1)  # from there on it holds
    start = max((end for end in config.cycle_ends if end < step), default=0)
    length = min(end for end in config.cycle_ends if end >= step) - start
    step, warmup = step - start, round(config.warmup * length)
    if step <= warmup:
        return config.learning_rate * step / warmup
    if config.schedule == "constant":
        return config.learning_rate
    progress = (step - 1 - warmup) / (length - warmup)
    return config.learning_rate * (1 + math.cos(math.pi * progress)) / 2
