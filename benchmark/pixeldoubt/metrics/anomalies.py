"""Every metric of an anomaly data set, whatever the method predicts."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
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
    map_images,
)
from pixeldoubt.metrics.packing import Packed
from pixeldoubt.metrics.pixels import Truth, names_under, suffix_of
from pixeldoubt.metrics.reductions import count_of, to_numpy
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.suite import Suite, statistics_of, values_of
from pixeldoubt.metrics.sums import Statistics

_LABELS = "labels"

KeptMaps = dict[str, NDArray[Any] | str]
"""An image's labels and maps, by name. A constant map is cut to one pixel, and a duplicate map is
stored as the name of the first."""


class _SpooledMaps:
    """The labels and one map of each image, which wait in a spool and can be read many times."""

    def __init__(self, spool: Spool[NDArray[Any]]) -> None:
        self._spool = spool
        self.indices: list[tuple[int, int]] = []
        """For each image, where its map and its labels are in the spool."""

    def __iter__(self) -> Iterator[tuple[Scores, Labels]]:
        for scores_index, labels_index in self.indices:
            labels = self._spool[labels_index]
            yield np.broadcast_to(self._spool[scores_index], labels.shape), labels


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
        self.measures = list(self._detectors)
        self._least_sizes = least_components
        self._wants_components = self.wants("ood_siou*", "ood_ppv*", "ood_f1*")
        self._forget_maps()

    def maps_to_keep(self, prediction: Prediction, truth: Truth) -> KeptMaps:
        """Return an image's labels and its maps, or nothing if no component metric is wanted."""
        if not self._wants_components:
            return {}
        kept: KeptMaps = {_LABELS: to_numpy(truth.target)}
        distinct: dict[str, Tensor] = {}
        for name, plane in prediction.uncertainty_maps.items():
            least, greatest = plane.aminmax()
            equal_names = [other for other in distinct if plane.equal(distinct[other])]
            if equal_names:
                kept[name] = equal_names[0]
            else:
                distinct[name] = plane
                kept[name] = to_numpy(plane[:1, :1].clone() if least == greatest else plane)
        return kept

    def keep_maps(self, maps: KeptMaps) -> None:
        """Store the `maps_to_keep` of this rank's next image."""
        index_of: dict[str, int] = {}
        for name, kept in maps.items():
            index_of[name] = index_of[kept] if isinstance(kept, str) else self._spool.append(kept)
        for name, index in index_of.items():
            if name != _LABELS:
                self._maps_of(name).indices.append((index, index_of[_LABELS]))

    @override
    def completed(self, images: list[Statistics], gather: Gather) -> list[Statistics]:
        if not self._wants_components:
            return images
        sums_by_name = {}
        sums_by_maps: dict[tuple[tuple[int, int], ...], list[NDArray[np.float64]]] = {}
        for ranking in names_under("ood/", images[0]):
            # Rankings whose maps are the same in every image of every rank share their sums.
            maps = tuple(gather(self._maps_of(ranking).indices))
            if maps not in sums_by_maps:
                sums_by_maps[maps] = self._component_sums(ranking, gather)
            sums_by_name[f"components/{ranking}"] = sums_by_maps[maps]
        self._forget_maps()

        completed: list[Statistics] = []
        for index, image in enumerate(images):
            components = {name: sums[index] for name, sums in sums_by_name.items()}
            completed.append(ChainMap(Packed(components), image))  # type: ignore[arg-type]
        return completed

    @override
    def _rater_statistics(self, prediction: Prediction, truth: Truth) -> Statistics:
        sums: dict[str, Any] = {"pixels": count_of(truth.target != VOID)}
        if self._wants_components:
            labels = to_numpy(truth.target)
            sums["small_anomalies"] = count_small_anomalies(labels, self._least_sizes)

        is_anomaly = truth.target == ANOMALY
        truth = replace(truth, target=truth.target.masked_fill(is_anomaly, VOID), unseen=is_anomaly)
        sums |= statistics_of(self.measures, self._map_pixels(prediction, truth))
        return sums

    @override
    def _all_values(self, total: Statistics) -> dict[str, float]:
        values = values_of(self.measures, total)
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
        # As a scalar, it would be rounded to the type of each map that it is compared with.
        threshold = np.array([best_threshold(maps, gather)])

        def sums_of(scores: Scores, labels: Labels) -> NDArray[np.float64]:
            return component_sums(scores >= threshold, labels, self._least_sizes)

        return gather(list(map_images(sums_of, maps)))
