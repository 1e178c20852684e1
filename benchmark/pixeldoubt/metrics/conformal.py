"""How often conformal sets hold the target, and how large they are."""

from typing import Any

import numpy as np
import torch

from pixeldoubt.inference.conformal import Conformal
from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.sums import Statistics, ratio


class ConformalMetrics(Measure):
    """Means over each image and then over the images, as that is what the level promises."""

    def __init__(self, conformal: Conformal[Any]) -> None:
        self._conformal = conformal
        self._names = [f"conformal_{name}" for name in ("coverage", *conformal.measures)]

    def statistics(self, pixels: Pixels) -> Statistics:
        prediction, target = pixels.prediction, pixels.truth.target
        valid = torch.from_numpy(pixels.valid).to(target.device)
        conformal, count = self._conformal, int(valid.sum())
        covered = conformal.scores(prediction, target, valid) <= conformal.threshold
        values = covered, *(size[valid] for size in conformal.sizes(prediction))
        means = (np.float64(x.double().sum().item() / max(count, 1)) for x in values)
        return dict(zip(self._names, means, strict=True)) | {
            "conformal_images": np.int64(count > 0)
        }

    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["conformal_images"]) for name in self._names}
