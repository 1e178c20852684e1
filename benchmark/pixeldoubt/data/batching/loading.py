"""Training batches, as a function of the seed and the step.

Training sees one endless stream of images: epoch after epoch, each in its own random order. A
position is an index into that stream, and step `s` takes the `batch_size` positions from
`s × batch_size` on. No batch depends on the number of ranks or workers, or on an interruption.
"""

import copy
import signal
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.signals import STOP_SIGNALS
from pixeldoubt.common.targets import MISSING
from pixeldoubt.data.batching.alteration import Alteration
from pixeldoubt.data.batching.augmentation import Augmentation, AugmentationConfig
from pixeldoubt.data.checks.survey import Reading, Survey, reading_of, survey_of
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.dataset import Sample, Split
from pixeldoubt.data.files.photos import Photo
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.distributed import World

Batch = tuple[Tensor, Tensor]
"""Images, (B, 3, H, W), and targets, (B, H, W)."""

_MOST_BYTES_IN_MEMORY = 4_000_000_000


def as_tensor(images: Photo) -> Tensor:
    """Return RGB bytes, (..., H, W, 3), as a network's input: (..., 3, H, W), from 0 to 1."""
    return torch.from_numpy(np.ascontiguousarray(images)).movedim(-1, -3) / 255


class TrainingSet(Dataset[Batch]):
    """A training split at its working size, which yields augmented batches.

    Every rank must create it. Between them the ranks read every frame, so that a bad file stops a
    run before its first step.

    Args:
        alteration: Changes some images beyond the augmentation, when a student is trained.

    Attributes:
        survey: What reading every frame found.
    """

    def __init__(
        self,
        split: Split,
        config: DataConfig,
        augmentation: AugmentationConfig,
        seed: int,
        world: World | None = None,
        alteration: Alteration | None = None,
    ) -> None:
        self._frames = split.frames
        self._task = split.spec.task
        self._config = config
        self._augmentation = augmentation
        self._augment = Augmentation(augmentation, self._task)
        self._alteration = alteration
        self._seed = seed
        self._in_memory: dict[int, Sample] = {}
        self.survey = self._read_every_frame(split, World() if world is None else world)

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, positions: range) -> Batch:
        """Return the batch at some positions of the stream, padded to its largest image.

        An empty range gives the image at its start, with no target at any pixel.
        """
        missing = MISSING[self._task]
        if not positions:
            image, target = self[range(positions.start, positions.start + 1)]
            return image, target.fill_(missing)
        samples = [
            self._augmented(self._index_at(position), epoch=position // len(self))
            for position in positions
        ]
        images = _stack_padded([sample.image for sample in samples], padding=0)
        targets = _stack_padded([sample.target for sample in samples], padding=missing)
        return as_tensor(images), torch.from_numpy(targets)

    def batches(
        self, steps: range, batch_size: int, rank: int = 0, ranks: int = 1, passes: int = 1
    ) -> Generator[list[Batch], None, None]:
        """Yield this rank's parts of each step's batch. Close the generator to stop its workers.

        A batch is dealt out into `ranks × passes` parts. The ranks keep in step, so a part that
        gets no image still has to be run. Such a part repeats an image, with no target.

        Args:
            steps: They count from 0.
            batch_size: The images of one step, over all ranks and passes.
            passes: The forward passes that each rank makes in a step, one for each part.
        """
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=_positions_of_parts(steps, batch_size, rank, ranks, passes),
            num_workers=self._config.workers,
            worker_init_fn=_start_worker,
        )
        parts: Any = iter(loader)
        try:
            for _ in steps:
                yield [next(parts) for _ in range(passes)]
        finally:
            if loader.num_workers:  # They ignore the SIGTERM with which Python would end them.
                parts._shutdown_workers()

    def sample(self, index: int) -> Sample:
        """Return a frame at the working size, without augmentation."""
        if index in self._in_memory:
            return self._in_memory[index]
        return self._at_working_size(self._frames[index].read())

    def uncropped(self) -> Self:
        """Return the same set with all its augmentation but the crop."""
        uncropped = copy.copy(self)
        uncropped._augment = Augmentation(replace(self._augmentation, crop=None), self._task)
        return uncropped

    def indices(self, positions: range) -> list[int]:
        """Return the sorted indices of the frames that come up at these positions of the stream."""
        # A stretch as long as two epochs holds a whole one, and so every frame.
        return sorted({self._index_at(position) for position in positions[: 2 * len(self)]})

    def all_views(self, index: int) -> list[Photo]:
        """Return every augmented view that training shows of an image.

        Call this only if the views are few: the augmentation sets `views`, or at most mirrors.
        """
        if self._augmentation.views:
            epochs = range(self._augmentation.views)
            return [self._augmented(index, epoch).image for epoch in epochs]
        image = self.sample(index).image
        return [image, image[:, ::-1]] if self._augmentation.mirror else [image]

    def _augmented(self, index: int, epoch: int) -> Sample:
        """Return a frame as it is seen in an epoch, with the target of one random rater."""
        frame_id = self._frames[index].id
        sample = self.sample(index)
        rater = seed_of("rater", self._seed, epoch, frame_id) % len(sample.targets)
        sample = Sample(sample.image, sample.targets[rater])

        if self._alteration is not None:
            altered = self._alteration(self._augment, sample, self._seed, epoch, frame_id)
            if altered is not None:
                return altered
        view = epoch
        if self._augmentation.views:  # The epochs cycle through a fixed number of views.
            view = epoch % self._augmentation.views
        return self._augment(sample, self._seed, view, frame_id)

    def _index_at(self, position: int) -> int:
        """Return the index of the frame at a position of the stream."""
        epoch, offset = divmod(position, len(self))
        return int(_epoch_order(self._seed, epoch, len(self))[offset])

    def _read_every_frame(self, split: Split, world: World) -> Survey:
        """Return the survey of the split, for which each rank reads its share of the frames.

        Every rank also reads the frames that fit in memory, and keeps them.
        """
        kept_indices = range(self._count_to_keep())
        own_indices = world.share(list(range(len(self))))
        indices_to_read = sorted({*own_indices, *kept_indices})

        def read(index: int) -> Reading:
            frame = self._frames[index]
            sample = frame.read()
            if index in kept_indices:
                self._in_memory[index] = self._at_working_size(sample)
            return reading_of(split.spec, frame, sample)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as progress:
            results = pool.map(read, indices_to_read)
            tracked = progress.track(results, total=len(indices_to_read), description="Reading")
            readings = dict(zip(indices_to_read, tracked, strict=True))
        return survey_of(split, world.gather([readings[index] for index in own_indices]))

    def _count_to_keep(self) -> int:
        """Return how many frames are kept in memory, if each is as large as the first."""
        budget = _MOST_BYTES_IN_MEMORY if self._config.in_memory else 0
        first = self.sample(0)
        bytes_per_frame = first.image.nbytes + sum(target.nbytes for target in first.targets)
        return min(budget // bytes_per_frame, len(self))

    def _at_working_size(self, sample: Sample) -> Sample:
        """Return a sample's image and targets, resized, without what only evaluation uses."""
        size = self._config.working_size(sample.image)
        resized = Sample(resize_photo(sample.image, size), sample.target, raters=sample.raters)
        return resized.with_targets(lambda target: resize_target(target, size))


def _positions_of_parts(
    steps: range, batch_size: int, rank: int, ranks: int, passes: int
) -> Iterator[range]:
    """Yield the positions of each of a rank's parts, step by step. Images are dealt like cards."""
    part_count = ranks * passes
    for step in steps:
        batch = range(step * batch_size, (step + 1) * batch_size)
        for part in range(rank, part_count, ranks):
            if part < batch_size:
                yield batch[part::part_count]
            else:  # No image is left. The range is empty, and starts at the image to repeat.
                repeated = batch[part % batch_size]
                yield range(repeated, repeated)


@lru_cache(maxsize=2)  # A batch may span two epochs.
def _epoch_order(seed: int, epoch: int, frame_count: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed_of("order", seed, epoch)).permutation(frame_count)


def _stack_padded(arrays: list[NDArray[Any]], padding: float) -> NDArray[Any]:
    """Stack (H, W, ...) arrays, each padded at its bottom and right to the largest size."""
    largest_shape = np.max([array.shape for array in arrays], axis=0)
    batch = np.full((len(arrays), *largest_shape), padding, arrays[0].dtype)
    for index, array in enumerate(arrays):
        height, width = array.shape[:2]
        batch[index, :height, :width] = array
    return batch


def _start_worker(_worker_id: int) -> None:
    """Prepare a data loader's worker process."""
    cv2.setNumThreads(0)  # A forked worker cannot use its parent's thread pool.
    # A cluster signals every process of a job. A worker that died of the signal would take its
    # rank down before the rank had saved a checkpoint.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
