"""Training batches, as a function of the seed and the step."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pixeldoubt.console import progress_bar
from pixeldoubt.data.augmentation import Augmentation, AugmentationConfig
from pixeldoubt.data.fingerprint import Fingerprint, combined, fingerprint_of
from pixeldoubt.data.resizing import fitted, resize_photo, resize_target
from pixeldoubt.data.sample import Photo, Sample, Split
from pixeldoubt.data.spec import Spec
from pixeldoubt.data.spec_files import load_spec
from pixeldoubt.errors import require
from pixeldoubt.resampling import Size
from pixeldoubt.seeding import seed_of
from pixeldoubt.targets import MISSING
from pixeldoubt.yaml_files import is_yaml

_LARGEST = 480, 640
_MEMORY = 4e9
"""In bytes."""


@dataclass
class DataConfig:
    name: str = "scenes"
    """The data set: a name, or the YAML file of your own."""
    root: str | None = None
    """Its folder. Null means $PIXELDOUBT_DATA/<name>, or the folder of that file."""
    size: tuple[int, int] | None = None
    """Images are scaled to as many pixels as this [height, width]. Null is the data set's own."""
    in_memory: bool = False
    """Keep the decoded training set in memory, up to 4 GB of it."""
    workers: int = 0
    """Processes that prepare batches, for each rank."""

    def __post_init__(self) -> None:
        require(min(self.size or [1]) > 0, f"data.size must be positive, not {self.size}.")
        require(self.workers >= 0, f"data.workers cannot be {self.workers}.")
        # The run keeps these paths, and may be evaluated from another folder.
        if self.root is not None:
            self.root = str(Path(self.root).expanduser().absolute())
        if is_yaml(self.name):
            self.name = str(Path(self.name).expanduser().absolute())

    @cached_property
    def spec(self) -> Spec:
        return load_spec(self.name)

    def working_size(self, image: Photo) -> Size:
        """The size at which a network sees an image. If none is set, only a large one shrinks."""
        size = image.shape[0], image.shape[1]
        return fitted(size, self.size or self.spec.size or min(size, _LARGEST, key=math.prod))


def as_tensor(images: Photo) -> Tensor:
    """RGB bytes, (..., H, W, 3), as a network's input, (..., 3, H, W) from 0 to 1."""
    return torch.from_numpy(np.ascontiguousarray(images)).movedim(-1, -3) / 255


class TrainingSet(Dataset[tuple[Tensor, Tensor]]):
    """A split at its working size.

    Making one reads every frame, so that a bad file stops a run before its first step.
    """

    def __init__(
        self, split: Split, config: DataConfig, augmentation: AugmentationConfig, seed: int
    ) -> None:
        self._frames, self._config, self._seed = split.frames, config, seed
        self._augment = Augmentation(augmentation, split.spec.task)
        self._missing = MISSING[split.spec.task]
        self._kept: dict[int, Sample] = {}
        first = self.sample(0)
        self._room = config.in_memory * _MEMORY // (first.image.nbytes + first.target.nbytes)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as progress:
            checked = pool.map(self._check, range(len(self)))
            self.fingerprint = combined(progress.track(checked, len(self), description="Reading"))

    def __len__(self) -> int:
        return len(self._frames)

    def sample(self, index: int) -> Sample:
        return self._kept.get(index) or self._fit(self._frames[index].read())

    def batches(
        self, steps: range, batch_size: int, rank: int = 0, ranks: int = 1
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """This rank's share of each step's batch: images (B, 3, H, W) and targets (B, H, W).

        Steps count from 0. The epochs run on without a break, each in its own order.
        """
        shares = (range(s * batch_size + rank, (s + 1) * batch_size, ranks) for s in steps)
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=shares,
            num_workers=self._config.workers,
            worker_init_fn=_single_threaded,
        )

    def __getitem__(self, positions: range) -> tuple[Tensor, Tensor]:
        samples = []
        for position in positions:
            epoch, offset = divmod(position, len(self._frames))
            index = int(_order(self._seed, epoch, len(self._frames))[offset])
            key = self._seed, epoch, self._frames[index].id
            samples.append(self._augment(self.sample(index), *key))
        images = _stack([sample.image for sample in samples], 0)
        targets = _stack([sample.target for sample in samples], self._missing)
        return as_tensor(images), torch.from_numpy(targets)

    def _check(self, index: int) -> Fingerprint:
        frame = self._frames[index]
        sample = frame.read()
        if index < self._room:
            self._kept[index] = self._fit(sample)
        return fingerprint_of(frame.id, sample)

    def _fit(self, sample: Sample) -> Sample:
        size = self._config.working_size(sample.image)
        return Sample(resize_photo(sample.image, size), resize_target(sample.target, size))


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed_of("order", seed, epoch)).permutation(count)


def _stack(arrays: list[NDArray[Any]], padding: float) -> NDArray[Any]:
    shape = np.max([array.shape for array in arrays], axis=0)
    batch = np.full((len(arrays), *shape), padding, arrays[0].dtype)
    for slot, array in zip(batch, arrays, strict=True):
        slot[: array.shape[0], : array.shape[1]] = array
    return batch


def _single_threaded(_worker: int) -> None:
    cv2.setNumThreads(0)  # a forked worker cannot use its parent's thread pool
