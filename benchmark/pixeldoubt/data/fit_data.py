"""The data that a method may learn from before it is scored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.distributed import World

T = TypeVar("T")


@dataclass(frozen=True)
class FitData:
    world: World
    train: Split
    validation: Callable[[], Split]

    def mine(self, function: Callable[[Sample], T], frames: list[Frame], what: str) -> Iterator[T]:
        """The function of this rank's share. Its draws depend on the frame alone."""
        frames = self.world.share(frames)
        with progress_bar() as progress:
            tracked = progress.track(frames, description=f"Fitting {what}")
            for frame, sample in zip(tracked, prefetched(lambda x: x.read(), frames), strict=True):
                with seeded(self.world.device, "fit", frame.id), torch.no_grad():
                    found = function(sample)
                yield found

    def all(self, function: Callable[[Sample], T], frames: list[Frame], what: str) -> list[T]:
        """The same of every rank's, in the order of the frames."""
        return self.world.gather(list(self.mine(function, frames, what)))
