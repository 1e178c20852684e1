"""Every metric of a set of anomalies, whatever the method predicts."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pixeldoubt.common.spooling import Spool
from pixeldoubt.common.targets import VOID
from pixeldoubt.data.dataset import LazyMap
from pixeldoubt.data.description.spec import ANOMALY_CLASSES
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.breakdowns import Breakdowns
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
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import Reduced, Truth, names_under, suffix_of
from pixeldoubt.metrics.reductions import later
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.suite import Suite
from pixeldoubt.metrics.sums import Statistics


class AnomalySuite(Suite[Any]):
    """For the component metrics, the maps come to the host and wait in a temporary file."""

    task = "segmentation"
    doubt = "total"

    def __init__(self, least_components: Sequence[int], only: Collection[str] = ()) -> None:
        super().__init__(
            SegmentationMetrics(ANOMALY_CLASSES), 1, None, (), Breakdowns((), {}), only
        )
        self._least = least_components
        self._has_components = self.wants("ood_siou*", "ood_ppv*", "ood_f1*")
        self._spool = Spool[Any]()
        self._waiting: list[dict[str, int]] = []
        """For each image, the indices in the spool of its labels and its maps."""

    def _of_one_rater(self, prediction: Prediction, truth: Truth) -> Reduced:
        labels = truth.target
        normal = labels.masked_fill(labels == ANOMALY, VOID)
        known = replace(truth, target=normal, unseen=labels == ANOMALY)
        found: Reduced = {"pixels": (labels != VOID).count_nonzero()}
        if self._has_components:
            found["small_anomalies"] = later(self._keep, labels, prediction.uncertainty_maps)
        return found | self._ood.statistics(self._maps_alone(prediction, known))

    def _keep(self, labels: Labels, maps: dict[str, Any]) -> int:
        arrays = {"labels": labels, **maps}
        self._waiting.append({name: self._spool.append(x) for name, x in arrays.items()})
        return too_small(labels, self._least)

    def completed(self, images: list[Statistics], gather: Gather) -> list[Statistics]:
        added = {}
        for ranking in names_under("ood/", images[0]) if self._has_components else ():
            maps = LazyMap(partial(self._load, ranking), self._waiting)
            threshold = best_threshold(maps, gather)
            mine = [component_sums(x >= threshold, labels, self._least) for x, labels in maps]
            added[f"components/{ranking}"] = gather(mine)
        self._spool = Spool()
        self._waiting = []
        return [Packed({**x, **{k: added[k][i] for k in added}}) for i, x in enumerate(images)]

    def _values(self, total: Statistics) -> dict[str, float]:
        values = self._ood.values(total)
        for ranking, sums in names_under("components/", total).items():
            found = component_metrics(sums)
            values |= {f"ood_{name}{suffix_of(ranking)}": x for name, x in found.items()}
        return values

    def _load(self, ranking: str, indices: dict[str, int]) -> tuple[Map, Labels]:
        return self._spool[indices[ranking]].astype(np.float64), self._spool[indices["labels"]]
