"""Training images that are changed beyond the recipe's augmentation, for a student to learn from.

A teacher is sure of the images that it was trained on, so those alone would not show its doubt.
"""

import numpy as np

from pixeldoubt.common.seeding import hash_of, seed_of
from pixeldoubt.common.targets import Task
from pixeldoubt.data.batching.augmentation import Augmentation, AugmentationConfig
from pixeldoubt.data.dataset import Sample
from pixeldoubt.data.shifts import ALL, corruptions_named

_STRONG = AugmentationConfig(zoom=(0.9, 1.6), rotation=10, colour=0.4)
_CORRUPTED = 2 / 3


class Alteration:
    """Zooms, turns and recolours a share of the images, and corrupts two in three of those.

    Args:
        views: If given, an image has only so many altered forms, whose features can be cached.
    """

    def __init__(self, task: Task, share: float, views: int | None = None) -> None:
        self._strong, self._share, self._views = Augmentation(_STRONG, task), share, views
        self._corruptions = corruptions_named(ALL, None)

    def __call__(
        self, augment: Augmentation, sample: Sample, seed: int, epoch: int, name: str
    ) -> Sample | None:
        """The sample under the usual augmentation and more, or None if this is not its turn."""
        choice = np.random.default_rng(seed_of("altered", seed, epoch, name))
        if choice.random() >= self._share:
            return None
        view = int(choice.integers(self._views)) if self._views else epoch
        key = hash_of("view", seed, view, name)
        sample = self._strong(augment(sample, key), key, "strong")
        rng = np.random.default_rng(seed_of(key))
        if rng.random() >= _CORRUPTED:
            return sample
        corruption = self._corruptions[rng.integers(len(self._corruptions))]
        return Sample(corruption(sample.image, key), sample.target)
