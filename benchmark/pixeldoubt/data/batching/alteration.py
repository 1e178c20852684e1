"""Training images that are changed beyond the recipe's augmentation, for a student to learn from.

A teacher is sure of the images that it was trained on. Those alone would show a student little of
the teacher's uncertainty.
"""

import numpy as np

from pixeldoubt.common.seeding import hash_of, seed_of
from pixeldoubt.common.targets import Task
from pixeldoubt.data.batching.augmentation import Augmentation, AugmentationConfig
from pixeldoubt.data.dataset import Sample
from pixeldoubt.data.shifts import corrupted_photo
from pixeldoubt.options.corruptions import ALL, corruptions_named

_STRONG_AUGMENTATION = AugmentationConfig(zoom=(0.9, 1.6), rotation=10, colour=0.4)
_CORRUPTED_SHARE = 2 / 3


class Alteration:
    """Zooms, rotates and recolours a share of the images, and corrupts two in three of those.

    Args:
        share: The probability that an image is altered in an epoch.
        views: If given, each image has only this many altered views, so that their features can
            be cached. Otherwise it has a new one in each epoch.
    """

    def __init__(self, task: Task, share: float, views: int | None = None) -> None:
        self._share = share
        self._views = views
        self._augment_strongly = Augmentation(_STRONG_AUGMENTATION, task)
        self._corruptions = corruptions_named(ALL, severity=None)

    def __call__(
        self, augment: Augmentation, sample: Sample, seed: int, epoch: int, name: str
    ) -> Sample | None:
        """Return the altered sample, or None if this image is not altered in this epoch.

        Args:
            augment: The recipe's own augmentation, which is applied first.
            name: The image's id.
        """
        epoch_rng = np.random.default_rng(seed_of("altered", seed, epoch, name))
        if epoch_rng.random() >= self._share:
            return None
        view = int(epoch_rng.integers(self._views)) if self._views else epoch

        # From here on, the draws depend on the view and not on the epoch.
        view_key = hash_of("view", seed, view, name)
        sample = augment(sample, view_key)
        sample = self._augment_strongly(sample, view_key, "strong")
        view_rng = np.random.default_rng(seed_of(view_key))
        if view_rng.random() >= _CORRUPTED_SHARE:
            return sample
        corruption = self._corruptions[view_rng.integers(len(self._corruptions))]
        return Sample(corrupted_photo(sample.image, corruption, view_key), sample.target)
