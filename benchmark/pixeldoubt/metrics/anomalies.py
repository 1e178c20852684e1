"""Every metric of an anomaly data set, whatever the method predicts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from pixeldoubt.common.spooling import Spool
from pixeldoubt.common.targets import VOID
from pixeldoubt.data.description.spec import ANOMALY_CLASSES
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.components import (
    ANOMALY,
    Gather,
    Labels,
    Scores,
    best_threshold,
    component_metrics,
    component_sums,
    count_small_anomalies,
)
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import Truth, names_under, suffix_of
from pixeldoubt.metrics.reductions import count_of, to_numpy
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.suite import Suite
from pixeldoubt.metrics.sums import Statistics

_LABELS = "labels"


class _SpooledMaps:
    """The labels and one map of each image, which wait in a spool and can be read many times."""

    def __init__(self, spool: Spool[NDArray[Any]]) -> None:
        self._spool = spool
        self._indices: list[tuple[int, int]] = []

    def append(self, scores: NDArray[Any], labels_index: int) -> None:
        """Store an image's map. Its labels are in the spool already, since its maps share them."""
        self._indices.append((self._spool.append(scores), labels_index))

    def __iter__(self) -> Iterator[tuple[Scores, Labels]]:
        for scores_index, labels_index in self._indices:
            yield self._spool[scores_index].astype(np.float64), self._spool[labels_index]


class AnomalySuite(Suite[Any]):
    """The pixel and the component metrics of each (H, W) map of uncertainty, on an anomaly set.

    The target is (H, W): 0 for a normal pixel, 1 for an anomaly, and 255 for one that is ignored.
    The component metrics need a threshold from the whole split. So pass each image's
    `maps_to_keep` to `keep_maps`. They wait in a temporary file until `completed` is called.

    Args:
        least_components: The pixels under which a predicted component is dropped, and those under
            which a true one is ignored.
        only: The metrics that are wanted, by name. No work is done for the others.
    """

    task = "segmentation"
    uncertainty = "total"
    power = 1.0

    def __init__(self, least_components: Sequence[int], only: Collection[str] = ()) -> None:
        super().__init__(SegmentationMetrics(ANOMALY_CLASSES), only=only)
        self._least_sizes = least_components
        self._wants_components = self.wants("ood_siou*", "ood_ppv*", "ood_f1*")
        self._forget_maps()

    def maps_to_keep(self, prediction: Prediction, truth: Truth) -> dict[str, NDArray[Any]]:
        """Return an image's labels and its maps, or nothing if no component metric is wanted."""
        if not self._wants_components:
            return {}
        planes = {_LABELS: truth.target, **prediction.uncertainty_maps}
        return {name: to_numpy(plane) for name, plane in planes.items()}

    def keep_maps(self, maps: Mapping[str, NDArray[Any]]) -> None:
        """Store the `maps_to_keep` of this rank's next image."""
        if not maps:
            return
        labels_index = self._spool.append(maps[_LABELS])
        for ranking, scores in maps.items():
            if ranking != _LABELS:
                self._maps_of(ranking).append(scores, labels_index)

    @override
    def completed(self, images: list[Statistics], gather: Gather) -> list[Statistics]:
        if not self._wants_components:
            return images
        sums_by_name = {}
        for ranking in names_under("ood/", images[0]):
            sums_by_name[f"components/{ranking}"] = self._component_sums(ranking, gather)
        self._forget_maps()

        completed: list[Statistics] = []
        for index, image in enumerate(images):
            components = {name: sums[index] for name, sums in sums_by_name.items()}
            completed.append(Packed({**image, **components}))
        return completed

    @override
    def _rater_statistics(self, prediction: Prediction, truth: Truth) -> Statistics:
        sums: dict[str, Any] = {"pixels": count_of(truth.target != VOID)}
        if self._wants_components:
            labels = to_numpy(truth.target)
            sums["small_anomalies"] = count_small_anomalies(labels, self._least_sizes)

        is_anomaly = truth.target == ANOMALY
        truth = replace(truth, target=truth.target.masked_fill(is_anomaly, VOID), unseen=is_anomaly)
        sums |= self._out_of_distribution.statistics(self._map_pixels(prediction, truth))
        return sums

    @override
    def _all_values(self, total: Statistics) -> dict[str, float]:
        values = self._out_of_distribution.values(total)
        for ranking, sums in names_under("components/", total).items():
            for metric, value in component_metrics(sums).items():
                values[f"ood_{metric}{suffix_of(ranking)}"] = value
        return values

    def _forget_maps(self) -> None:
        self._spool = Spool[NDArray[Any]]()
        self._maps: dict[str, _SpooledMaps] = {}

    def _maps_of(self, ranking: str) -> _SpooledMaps:
        """Return this rank's maps of one ranking. A rank that had no image has none."""
        return self._maps.setdefault(ranking, _SpooledMaps(self._spool))

    def _component_sums(self, ranking: str, gather: Gather) -> list[NDArray[np.float64]]:
        """Return the sums of every rank's images, at the best threshold of one map."""
        maps = self._maps_of(ranking)
        threshold = best_threshold(maps, gather)
        own_sums = [
            component_sums(scores >= threshold, labels, self._least_sizes)
            for scores, labels in maps
        ]
        return gather(own_sums)
