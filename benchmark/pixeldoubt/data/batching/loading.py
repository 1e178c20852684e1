"""Training batches, as a function of the seed and the step."""

import copy
import signal
from collections.abc import Generator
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
from pixeldoubt.data.checks.survey import Reading, reading_of, survey_of
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.dataset import Sample, Split
from pixeldoubt.data.files.photos import Photo
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.distributed import World

Batch = tuple[Tensor, Tensor]
"""Images, (B, 3, H, W), and targets, (B, H, W)."""

_MEMORY = 4e9
"""In bytes."""


def as_tensor(images: Photo) -> Tensor:
    """RGB bytes, (..., H, W, 3), as a network's input, (..., 3, H, W) from 0 to 1."""
    return torch.from_numpy(np.ascontiguousarray(images)).movedim(-1, -3) / 255


class TrainingSet(Dataset[Batch]):
    """A split at its working size.

    Making one has the ranks read every frame between them, so that a bad file stops a run before
    its first step.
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
        self._alteration = alteration
        self._frames, self._config, self._seed = split.frames, config, seed
        self._views, self._mirrors = augmentation.views, augmentation.mirror
        self._augment = Augmentation(augmentation, split.spec.task)
        self._augment_whole = Augmentation(replace(augmentation, crop=None), split.spec.task)
        self._missing = MISSING[split.spec.task]
        self._spec = split.spec
        self._kept: dict[int, Sample] = {}
        first = self.sample(0)
        room = int(
            config.in_memory * _MEMORY // (sum(x.nbytes for x in (first.image, *first.targets)))
        )
        world, indices = world or World(), list(range(len(self)))
        mine = world.share(indices)
        wanted = sorted({*mine, *indices[:room]})
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as progress:
            checked = pool.map(lambda index: self._check(index, keep=index < room), wanted)
            shown = progress.track(checked, len(wanted), description="Reading")
            found = dict(zip(wanted, shown, strict=True))
        self.survey = survey_of(split, world.gather([found[index] for index in mine]))

    def __len__(self) -> int:
        return len(self._frames)

    def sample(self, index: int) -> Sample:
        return self._kept.get(index) or self._fit(self._frames[index].read())

    def uncropped(self) -> Self:
        """The same set, with all the augmentation but the crop."""
        other = copy.copy(self)
        other._augment = self._augment_whole
        return other

    def indices(self, positions: range) -> list[int]:
        """The samples that come up in a stretch of training, which is counted in images."""
        return sorted({self._index_at(position) for position in positions[: 2 * len(self)]})

    def forms(self, index: int) -> list[Photo]:
        """All those of an image under an augmentation that `repeats`."""
        if self._views:
            return [self._drawn(index, epoch).image for epoch in range(self._views)]
        return [self.sample(index).image[:, ::side] for side in (1, -1)[: 1 + self._mirrors]]

    def batches(
        self, steps: range, batch_size: int, rank: int = 0, ranks: int = 1, passes: int = 1
    ) -> Generator[list[Batch], None, None]:
        """This rank's passes for each step. Close it, to stop the workers.

        Steps count from 0. The epochs run on without a break, each in its own order. A batch is
        dealt out into `ranks × passes` parts. One that gets no image still has to be run, since
        the ranks keep in step, so it repeats an image with no target.
        """
        count = ranks * passes

        def positions(step: int, part: int) -> range:
            first = step * batch_size + part % batch_size
            return range(first, (step + 1) * batch_size if part < batch_size else first, count)

        loader = DataLoader(
            self,
            batch_size=None,
            sampler=(positions(step, part) for step in steps for part in range(rank, count, ranks)),
            num_workers=self._config.workers,
            worker_init_fn=_start_worker,
        )
        parts: Any = iter(loader)
        try:
            for _ in steps:
                yield [next(parts) for _ in range(passes)]
        finally:
            if loader.num_workers:  # they ignore the SIGTERM with which Python would end them
                parts._shutdown_workers()

    def __getitem__(self, positions: range) -> Batch:
        drawn = positions or [positions.start]
        samples = [self._drawn(self._index_at(x), x // len(self)) for x in drawn]
        images = _stack([sample.image for sample in samples], 0)
        targets = _stack([sample.target for sample in samples], self._missing)
        if not positions:
            targets[:] = self._missing
        return as_tensor(images), torch.from_numpy(targets)

    def _drawn(self, index: int, epoch: int) -> Sample:
        sample, name = self.sample(index), self._frames[index].id
        rater = seed_of("rater", self._seed, epoch, name) % len(sample.targets)
        sample, alter = Sample(sample.image, sample.targets[rater]), self._alteration
        if alter and (altered := alter(self._augment, sample, self._seed, epoch, name)):
            return altered
        view = epoch % self._views if self._views else epoch
        return self._augment(sample, self._seed, view, name)

    def _index_at(self, position: int) -> int:
        epoch, offset = divmod(position, len(self))
        return int(_order(self._seed, epoch, len(self))[offset])

    def _check(self, index: int, keep: bool) -> Reading:
        frame = self._frames[index]
        sample = frame.read()
        if keep:
            self._kept[index] = self._fit(sample)
        return reading_of(self._spec, frame, sample)

    def _fit(self, sample: Sample) -> Sample:
        size = self._config.working_size(sample.image)
        plain = Sample(resize_photo(sample.image, size), sample.target, raters=sample.raters)
        return plain.with_targets(lambda target: resize_target(target, size))


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed_of("order", seed, epoch)).permutation(count)


def _stack(arrays: list[NDArray[Any]], padding: float) -> NDArray[Any]:
    shape = np.max([array.shape for array in arrays], axis=0)
    batch = np.full((len(arrays), *shape), padding, arrays[0].dtype)
    for slot, array in zip(batch, arrays, strict=True):
        slot[: array.shape[0], : array.shape[1]] = array
    return batch


def _start_worker(_worker: int) -> None:
    cv2.setNumThreads(0)  # a forked worker cannot use its parent's thread pool
    # A cluster signals every process of a job. A worker that died of it would take its rank along
    # before that had saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
