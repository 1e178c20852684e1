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
    """The least and greatest magnification."""
    zoom_rescales_depth: bool = True
    """Divide depth by the magnification, as if the camera had moved closer."""
    rotation: float = 0.0
    """The greatest angle, in degrees."""
    crop: tuple[int, int] | None = None
    """Height and width of a random crop, padded if need be. Null keeps the image's size."""
    mirror: bool = True
    """Swap left and right half of the time."""
    colour: float = 0.0
    """The greatest relative change of brightness, contrast and saturation."""
    views: int | None = None
    """Each image has only so many altered forms, whose features can then be cached."""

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
        """Whether an image has so few variants that their features are worth keeping."""
        return bool(self.views) or not (self.zoom or self.rotation or self.crop or self.colour)


class Augmentation:
    def __init__(self, config: AugmentationConfig, task: Task) -> None:
        self._config = config
        self._missing = MISSING[task]
        self._rescale = config.zoom_rescales_depth and task == "depth"
        self._pipelines: dict[Size, Any] = {}

    def __call__(self, sample: Sample, *key: int | str) -> Sample:
        image, target = sample.image, sample.target
        size = image.shape[0], image.shape[1]
        if self._config.zoom:
            zoom = np.random.default_rng(seed_of("zoom", *key)).uniform(*self._config.zoom)
            zoomed = scaled(size, zoom)
            image, target = resize_photo(image, zoomed), resize_target(target, zoomed)
            if self._rescale:
                target = target / np.float32(zoom)

        crop = self._config.crop or size
        if crop not in self._pipelines:
            self._pipelines[crop] = self._pipeline(crop)
        # Left to itself, albumentations repeats its draws in every epoch of a loader's worker.
        self._pipelines[crop].set_random_seed(seed_of("augment", *key))
        result = self._pipelines[crop](image=image, mask=target)
        return Sample(result["image"], result["mask"])

    def _pipeline(self, crop: Size) -> Any:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import looks for updates online
        import albumentations

        config = self._config
        padding = {"border_mode": cv2.BORDER_CONSTANT, "fill": 0, "fill_mask": self._missing}
        steps = []
        if config.rotation:
            steps.append(
                albumentations.Rotate(
                    config.rotation, mask_interpolation=cv2.INTER_NEAREST, p=1, **padding
                )
            )
        steps.append(
            albumentations.RandomCrop(*crop, pad_if_needed=True, pad_position="random", **padding)
        )
        if config.mirror:
            steps.append(albumentations.HorizontalFlip(p=0.5))
        if config.colour:
            amount = config.colour
            steps.append(albumentations.ColorJitter(amount, amount, amount, hue=0, p=1))
        return albumentations.Compose(steps, strict=True)
