"""Which metrics an evaluation computes."""

from collections.abc import Collection, Sequence
from typing import Any

from pixeldoubt.common.targets import Task
from pixeldoubt.data import Protocol, Spec
from pixeldoubt.errors import look_up, require
from pixeldoubt.metrics import (
    DepthMetrics,
    DepthSuite,
    Metrics,
    SegmentationMetrics,
    SegmentationSuite,
    Suite,
)
from pixeldoubt.metrics.anomalies import AnomalySuite
from pixeldoubt.metrics.glossary import score_in
from pixeldoubt.metrics.plugins import PluginMetric
from pixeldoubt.metrics.suite import checked_choice
from pixeldoubt.options import NOVELTY_MAPS


class ChosenMetrics:
    """The names in `--metrics`, as built-in metrics and as the user's plug-ins."""

    def __init__(self, names: Sequence[str], task: Task) -> None:
        self.plugins = [PluginMetric(name) for name in names if ":" in name]
        self.wants = checked_choice(sorted({name for name in names if ":" not in name}), task)
        """Says whether any built-in metric that matches some patterns is to be computed."""
        plugin_metrics = [name for plugin in self.plugins for name in plugin.better]
        require(
            len(set(plugin_metrics)) == len(plugin_metrics),
            "Two of --metrics share a name. Keep one.",
        )

    @property
    def built_in(self) -> list[str]:
        """The built-in metrics that were named. Empty means all."""
        return list(self.wants.names)

    def check_scores(self, score_names: Sequence[str]) -> None:
        """Refuse a metric such as `ood_ap_knn` of a score that the method does not give."""
        known_scores = dict.fromkeys([*NOVELTY_MAPS, *score_names])
        for name in self.built_in:
            if score := score_in(name):
                look_up("score of this method", score, known_scores)


def suite_for(
    spec: Spec,
    protocol: Protocol,
    pavpu_threshold: float | None = None,
    class_shares: Sequence[float] = (),
    only: Collection[str] = (),
) -> Suite[Any]:
    """Return the metrics of a data set's task under a protocol.

    Args:
        pavpu_threshold: The uncertainty above which `pavpu` calls a patch uncertain.
        class_shares: Each class's share of the training pixels.
        only: The metrics to compute. Empty means all.
    """
    if protocol.least_components:
        return AnomalySuite(protocol.least_components, only)
    if spec.task == "depth":
        depth_metrics = DepthMetrics(protocol.depth_range, protocol.average, protocol.clamp)
        return DepthSuite(depth_metrics, pavpu_threshold, only)
    class_metrics = SegmentationMetrics(spec.classes, spec.void_classes)
    return SegmentationSuite(class_metrics, pavpu_threshold, class_shares, only)


def metrics_for(spec: Spec, protocol: Protocol) -> Metrics[Any]:
    """Return the basic metrics of a data set's task under a protocol."""
    return suite_for(spec, protocol).metrics
