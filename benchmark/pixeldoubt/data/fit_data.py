"""The data that a method may learn from before it is scored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import has_depth, has_label
from pixeldoubt.data.checks.fingerprint import Fingerprint, combine_fingerprints, fingerprint_of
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
    has_labels: bool = True
    """Whether the targets are true ones. Otherwise they only stand in, or mean nothing."""
    target_of: Callable[[Sample], NDArray[Any]] | None = None
    """Gives each sample another target. It may run a network."""
    is_training_split: bool = True
    """False for other photos, which the user has named."""

    def counted(self, sample: Sample) -> NDArray[np.bool_]:
        """Return the (H, W) pixels that may be learnt from: those with a target, if any has one.

        A class that is held out has no target.
        """
        if not self.has_labels:
            return np.ones(sample.image.shape[:2], bool)
        has_target = has_depth if self.train.spec.task == "depth" else has_label
        return has_target(torch.from_numpy(sample.target)).numpy()

    def read(self, frame: Frame) -> Sample:
        """Return a frame's sample, with the target that `target_of` gives it."""
        return self._with_target(frame.read())

    def _with_target(self, sample: Sample) -> Sample:
        if self.target_of is None:
            return sample
        return replace(sample, target=self.target_of(sample), raters={})

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The fingerprint of the training and validation frames. Every rank must ask for it."""
        frames = [*self.train.frames, *self.validation().frames]
        own = [fingerprint_of(frame.id, frame.read()) for frame in self.world.share(frames)]
        return combine_fingerprints(self.world.gather(own))

    @property
    def summary(self) -> dict[str, Any]:
        """What a record says of these photos. Every rank must ask for it."""
        return {
            "name": self.train.spec.name,
            "images": len(self.train.frames) + len(self.validation().frames),
            "is_training_split": self.is_training_split,
            "content_hash": self.fingerprint.content,
        }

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
                    result = function(self._with_target(sample))
                yield result

    def map_all_frames(
        self, function: Callable[[Sample], T], frames: list[Frame], what: str
    ) -> list[T]:
        """Return `function(sample)` for every frame, in order. Every rank must call this."""
        return self.world.gather(list(self.map_own_frames(function, frames, what)))
