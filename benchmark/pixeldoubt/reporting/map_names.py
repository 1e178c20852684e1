"""The maps of an evaluation, by the names that `--maps` takes, such as `total` or `max_logit`."""

from collections.abc import Collection, Mapping

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import UNCERTAINTY_KINDS
from pixeldoubt.metrics.glossary import meaning_of, score_in
from pixeldoubt.metrics.pixels import suffix_of
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.reporting.metric_names import scores_in

TOTAL = "total"
_SIGNS_OF_A_MAP = "ood_ap", "ood_auroc", "ood_fpr95", "ause"
"""Metrics that exist for each map, and so show which maps a record was scored on."""


def metric_on(metric: str, map_name: str) -> str:
    """Return a metric's name for one map: `ood_ap_knn` for `knn`, and `ood_ap` for `total`."""
    return metric + suffix_of(map_name)


def has_one_for_each_map(metric: str) -> bool:
    """Return whether a name such as `ood_ap` stands for a metric that each score has too."""
    if score_in(metric) or not meaning_of(metric):
        return False
    return score_in(metric_on(metric, NOVELTY)) == NOVELTY


def maps_in(values: Mapping[str, float]) -> list[str]:
    """Return the maps that these metrics are measured on: the kinds of uncertainty, then scores."""
    kinds = []
    for kind in UNCERTAINTY_KINDS:
        if any(metric_on(metric, kind) in values for metric in _SIGNS_OF_A_MAP):
            kinds.append(kind)
    return kinds + scores_in(values)


def default_map(task: Kind, maps: Collection[str]) -> str | None:
    """Return the map that stands for a method, of those that it has.

    The best of several maps is never taken, since that would be a choice made on the test set. A
    method that has several scores and nothing else therefore has no default map.
    """
    scores = [name for name in maps if name not in UNCERTAINTY_KINDS]
    preferred = [TOTAL]
    if task == "anomaly":
        only_score = scores if len(scores) == 1 else []
        preferred = [OBJECT_NOVELTY, NOVELTY, *only_score, TOTAL]
    return next((name for name in preferred if name in maps), None)


def map_title(map_name: str, task: Kind, values: Mapping[str, float]) -> str:
    """Return a map's name as a paper prints it, such as "entropy" or "max logit".

    Args:
        values: The record's metrics. On an anomaly set, only they show whether the method is a
            classifier, whose total uncertainty is an entropy.
    """
    if map_name != TOTAL:
        return map_name.replace("_", " ")
    if task == "segmentation" or "logit_variance_seen" in values:
        return "entropy"
    return "variance" if task == "depth" else "total uncertainty"
