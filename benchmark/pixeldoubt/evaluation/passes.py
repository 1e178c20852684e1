"""One pass of a method over a split, which goes on where an earlier command has stopped."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Frame, Sample
from pixeldoubt.data.checks.fingerprint import digest_of
from pixeldoubt.evaluation.progress import Journal, Progress
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.metrics import Truth


class LoadedFrame(NamedTuple):
    """A frame that has been read, with its tensors on the rank's device."""

    request: Request
    sample: Sample
    truth: Truth
    target: Tensor
    """The (H, W) target, with a void label or a hole at every pixel that does not count."""


class Outcome(NamedTuple):
    """What a pass has made of one frame."""

    value: Any
    """Anything that `value_files` can store. None ends this rank's pass, and is not saved."""
    maps: Iterable[Tensor] = ()
    """The method's maps of the frame. A resumed command checks that they are unchanged."""


@dataclass(frozen=True)
class SplitPass:
    """A method, the split that it predicts, and the place where finished frames are saved."""

    method: PreparedMethod
    split: ScoredSplit
    requests: Mapping[str, Request]
    """What to ask of the method for each frame, by the frame's id."""
    progress: Progress = field(default_factory=Progress)

    def values(
        self,
        description: str,
        work: Callable[[LoadedFrame], Outcome],
        *,
        key: object = None,
        prepare_truth: Callable[[Truth], Truth] | None = None,
        is_intact: Callable[[str], bool] | None = None,
    ) -> Iterator[tuple[Frame, Any]]:
        """Yield this rank's frames in order, each with its saved value or that of its `work`.

        Every rank must call this.

        Args:
            description: Names the pass, in the progress bar and among the job's other passes.
            key: What `work` depends on, apart from the method, the split and the frame.
            prepare_truth: Work on the ground truth, done in the thread that reads the next frame.
            is_intact: Says whether the files that `work` wrote for a frame's id are still there.
        """
        journal = self._resumed_journal(description, work, key, is_intact)

        def read(frame: Frame) -> tuple[Sample, Truth, str]:
            sample = frame.read()
            truth = self.split.truth(frame, sample)
            if prepare_truth is not None:
                truth = prepare_truth(truth)
            return sample, truth, "" if journal is None else self._inputs_hash(frame, sample)

        def read_unless_finished(frame: Frame) -> tuple[Sample, Truth, str] | None:
            return None if journal is not None and frame.id in journal else read(frame)

        frames = self.split.own_frames
        readings = prefetched(read_unless_finished, frames)
        with progress_bar() as bar:
            tracked = bar.track(frames, description=description)
            for frame, reading in zip(tracked, readings, strict=True):
                value = None if journal is None else journal.recall(frame.id)
                if value is None:
                    sample, truth, inputs = reading or read(frame)
                    value, maps = work(self._on_device(frame, sample, truth))
                    if value is None:
                        return
                    if journal is not None:
                        journal.save(frame.id, inputs, maps, value)
                    del maps  # before the next frame's are made
                yield frame, value

    def gathered(self, own_values: list[Any]) -> list[Any]:
        """Return the values of all ranks. If a pass ended early, every rank raises its error.

        A pass ends early at a frame whose maps are not finite.
        """
        unreached = [None] * (len(self.split.own_frames) - len(own_values))
        values = self.split.world.gather(own_values + unreached)
        for frame, value in zip(self.split.split.frames, values, strict=True):
            if value is None:
                raise self.method.method.not_finite_error(self.requests[frame.id])
        return values

    def load(self, frame: Frame) -> LoadedFrame:
        """Read a frame."""
        sample = frame.read()
        return self._on_device(frame, sample, self.split.truth(frame, sample))

    def _on_device(self, frame: Frame, sample: Sample, truth: Truth) -> LoadedFrame:
        truth = truth.to(self.split.world.device)
        return LoadedFrame(self.requests[frame.id], sample, truth, self.split.scored_target(truth))

    def _resumed_journal(
        self,
        description: str,
        work: Callable[[LoadedFrame], Outcome],
        key: object,
        is_intact: Callable[[str], bool] | None,
    ) -> Journal | None:
        split = self.split
        frames = {frame.id: frame for frame in split.own_frames}
        role = self.requests[split.split.frames[0].id].role
        name = f"{description} {role}"
        journal = self.progress.journal(
            name, self.method, split.world, split.split.spec, split.protocol, key
        )
        if journal is None:
            return None

        def inputs_of(frame_id: str) -> str:
            if is_intact is not None and not is_intact(frame_id):
                return ""
            return self._inputs_hash(frames[frame_id], frames[frame_id].read())

        def maps_of(frame_id: str) -> Iterable[Tensor]:
            return work(self.load(frames[frame_id])).maps

        journal.resume(description, list(frames), inputs_of, maps_of)
        return journal

    def _inputs_hash(self, frame: Frame, sample: Sample) -> str:
        """Return a hash of a frame's request, its every array, and any stored prediction of it."""
        request = self.requests[frame.id]
        arrays = vars(sample) | {f"rater {number}": mask for number, mask in sample.raters.items()}
        digests = {
            name: digest_of(array)
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        return hash_of(repr(request), repr(digests), self.method.method.stored_hash(request))
