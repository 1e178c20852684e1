"""Augmentation that depends on its key alone, and never invents a label or a depth."""

import os
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.targets import MISSING, Task
from pixeldoubt.data.dataset import Sample
from pixeldoubt.data.resizing import resize_photo, resize_target, scaled
from pixeldoubt.errors import require


@dataclass
class AugmentationConfig:
    """Random changes to training samples, applied in this order."""

    zoom: tuple[float, float] | None = None
    """Magnify each image by a random factor in this range, such as [0.5, 2]."""
    zoom_rescales_depth: bool = True
    """Divide depth by the magnification, as if the camera had moved closer."""
    rotation: float = 0.0
    """Rotate each image by a random angle of up to this many degrees, either way."""
    crop: tuple[int, int] | None = None
    """Cut a random crop of this [height, width], padded if need be. Null keeps the image's size."""
    mirror: bool = True
    """Swap left and right in half of the images."""
    colour: float = 0.0
    """Change brightness, contrast and saturation at random by up to this share, such as 0.2."""
    views: int | None = None
    """Give each image only this many augmented views, so that their features can be cached. Null
    gives it a new view in each epoch."""

    def __post_init__(self) -> None:
        require(
            self.zoom is None or 0 < self.zoom[0] <= self.zoom[1],
            f"augmentation.zoom must be [least, greatest], both positive, not {self.zoom}.",
        )
        require(0 <= self.rotation <= 180, "augmentation.rotation must be from 0 to 180 degrees.")
        require(self.crop is None or min(self.crop) > 0, "augmentation.crop must be positive.")
        require(0 <= self.colour <= 1, "augmentation.colour must be between 0 and 1.")
        require(self.views is None or self.views > 0, "augmentation.views must be positive.")

    @property
    def repeats(self) -> bool:
        """Whether each image has so few views that their features are worth caching."""
        only_mirrors = not (self.zoom or self.rotation or self.crop or self.colour)
        return self.views is not None or only_mirrors


class Augmentation:
    """Applies an `AugmentationConfig` to an image and its target together.

    Pixels that rotation or padding adds are black, and have no target.
    """

    def __init__(self, config: AugmentationConfig, task: Task) -> None:
        self._config = config
        self._missing_target = MISSING[task]
        self._rescales_depth = config.zoom_rescales_depth and task == "depth"
        self._pipeline_by_crop: dict[Size, Any] = {}

    def __call__(self, sample: Sample, *key: int | str) -> Sample:
        """Return the augmented image and target. The same key gives the same random draws."""
        crop = self._config.crop
        if crop is None:
            crop = sample.image.shape[0], sample.image.shape[1]
        if self._config.zoom:
            rng = np.random.default_rng(seed_of("zoom", *key))
            sample = self._zoom(sample, factor=rng.uniform(*self._config.zoom))

        if crop not in self._pipeline_by_crop:
            self._pipeline_by_crop[crop] = self._build_pipeline(crop)
        pipeline = self._pipeline_by_crop[crop]
        # Left to itself, albumentations repeats its draws in every epoch of a loader's worker.
        pipeline.set_random_seed(seed_of("augment", *key))
        augmented = pipeline(image=sample.image, mask=sample.target)
        return Sample(augmented["image"], augmented["mask"])

    def _zoom(self, sample: Sample, factor: float) -> Sample:
        height, width = sample.image.shape[:2]
        size = scaled((height, width), factor)
        target = resize_target(sample.target, size)
        if self._rescales_depth:
            target = target / np.float32(factor)
        return Sample(resize_photo(sample.image, size), target)

    def _build_pipeline(self, crop: Size) -> Any:
        """Return the albumentations pipeline of every step after the zoom."""
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or the import looks for updates online.
        import albumentations

        config = self._config
        padding = {"border_mode": cv2.BORDER_CONSTANT, "fill": 0, "fill_mask": self._missing_target}
        steps = []
        if config.rotation:
            steps.append(
                albumentations.Rotate(
                    limit=config.rotation, mask_interpolation=cv2.INTER_NEAREST, p=1, **padding
                )
            )
        steps.append(
            albumentations.RandomCrop(*crop, pad_if_needed=True, pad_position="random", **padding)
        )
        if config.mirror:
            steps.append(albumentations.HorizontalFlip(p=0.5))
        if config.colour:
            amount = config.colour
            steps.append(
                albumentations.ColorJitter(
                    brightness=amount, contrast=amount, saturation=amount, hue=0, p=1
                )
            )
        return albumentations.Compose(steps, strict=True)
