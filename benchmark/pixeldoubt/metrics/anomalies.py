"""Every metric of a set of anomalies, whatever the method predicts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch import Tensor

from pixeldoubt.common.targets import VOID
from pixeldoubt.data.dataset import Mapped
from pixeldoubt.data.spec import ANOMALY_CLASSES
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.components import (
    ANOMALY,
    Gather,
    Labels,
    Map,
    best_threshold,
    component_metrics,
    component_sums,
    too_small,
)
from pixeldoubt.metrics.pixels import Truth, below, suffix_of
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.suite import Suite
from pixeldoubt.metrics.sums import Packed, Statistics


class AnomalySuite(Suite[Any]):
    """Between `statistics` and `completed`, the maps wait in a temporary folder."""

    doubt = "total"

    def __init__(self, least_components: Sequence[int]) -> None:
        super().__init__(SegmentationMetrics(ANOMALY_CLASSES), 1, None, ())
        self.measures, self._least = [self._ood], least_components
        self._waiting: list[Path] = []
        self._folder: TemporaryDirectory[str] | None = None

    def statistics(self, prediction: Prediction, truth: Truth) -> Statistics:
        labels = truth.target.cpu().numpy()
        normal = truth.target.masked_fill(truth.target == ANOMALY, VOID)
        pixels = self._pixels(prediction, replace(truth, target=normal, unseen=labels == ANOMALY))
        self._folder = self._folder or TemporaryDirectory()
        self._waiting.append(Path(self._folder.name, f"{len(self._waiting)}.npz"))
        maps: dict[str, Any] = {name: _compact(pixels.maps[name]) for name in pixels.rankings}
        np.savez(self._waiting[-1], labels=labels, **maps)
        counts = {
            "pixels": (labels != VOID).sum(),
            "small_anomalies": too_small(labels, self._least),
        }
        found = {**counts, **self._ood.statistics(pixels)}
        return self._with_those_of_the_image(found, prediction, truth)

    def completed(self, images: list[Statistics], gather: Gather) -> list[Statistics]:
        added = {}
        for ranking in below("ood/", images[0]):
            maps = Mapped(partial(_load, ranking), self._waiting)
            threshold = best_threshold(maps, gather)
            mine = [component_sums(x >= threshold, labels, self._least) for x, labels in maps]
            added[f"components/{ranking}"] = gather(mine)
        if self._folder:
            self._folder.cleanup()
        self._folder, self._waiting = None, []
        return [Packed({**x, **{k: added[k][i] for k in added}}) for i, x in enumerate(images)]

    def values(self, total: Statistics) -> dict[str, float]:
        values = self._ood.values(total)
        for ranking, sums in below("components/", total).items():
            found = component_metrics(sums)
            values |= {f"ood_{name}{suffix_of(ranking)}": x for name, x in found.items()}
        return values

    def _per_pixel(self, prediction: Any, truth: Truth, valid: Tensor) -> dict[str, Tensor]:
        return {}


def _compact(plane: Map) -> Any:
    with np.errstate(over="ignore"):
        single = plane.astype(np.float32)
    return single if np.array_equal(single, plane) else plane


def _load(ranking: str, path: Path) -> tuple[Map, Labels]:
    with np.load(path) as arrays:
        return arrays[ranking].astype(np.float64), arrays["labels"]
