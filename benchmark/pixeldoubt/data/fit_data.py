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
    """The splits on which a score or a sampler is fitted, and the ranks that share the work."""

    world: World
    train: Split
    validation: Callable[[], Split]
    """Returns the validation split, which is opened only if a method asks for it."""

    def map_own_frames(
        self, function: Callable[[Sample], T], frames: list[Frame], what: str
    ) -> Iterator[T]:
        """Yield `function(sample)` for this rank's share of the frames.

        The function runs without gradients, and its random draws depend on the frame's id alone.

        Args:
            what: What is being fitted, for the progress bar.
        """
        own_frames = self.world.share(frames)
        with progress_bar() as progress:
            tracked = progress.track(own_frames, description=f"Fitting {what}")
            samples = prefetched(lambda frame: frame.read(), own_frames)
            for frame, sample in zip(tracked, samples, strict=True):
                with seeded(self.world.device, "fit", frame.id), torch.no_grad():
                    result = function(sample)
                yield result

    def map_all_frames(
        self, function: Callable[[Sample], T], frames: list[Frame], what: str
    ) -> list[T]:
        """Return `function(sample)` for every frame, in order. Every rank must call this."""
        return self.world.gather(list(self.map_own_frames(function, frames, what)))
