"""The titles of metrics as a paper prints them, and the choice of the few that matter most."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import UNCERTAINTY_KINDS
from pixeldoubt.metrics.glossary import (
    HIGHER,
    LOWER,
    Meaning,
    meaning_of,
    score_in,
    successor_of,
)
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY

OOD_MEASURES = "ap", "fpr95", "auroc", "siou", "ppv", "f1"
"""The `ood_*` metrics of a set of anomalies. The last three count components, and not pixels."""
_PIXEL_OOD_MEASURES = OOD_MEASURES[:3]

_TRIED_FOR_OBJECT_NOVELTY = "road-anomaly", "smiyc-anomaly", "smiyc-obstacle"

_TITLES = {
    "miou": "mIoU",
    "abs_rel": "AbsRel",
    "log10": "log10",
    "delta1": "δ1",
    "delta2": "δ2",
    "delta3": "δ3",
    "coverage_68": "Coverage at 68%",
    "coverage_95": "Coverage at 95%",
    "width_68": "Width at 68%",
    "width_95": "Width at 95%",
    "aleatoric_mean": "Mean aleatoric",
    "epistemic_mean": "Mean epistemic",
    "ged_dice": "GED by Dice",
}
"""The titles that cannot be spelt word by word from the metric's name."""
_PER_CLASS_TITLES = {"iou": "IoU", "dice": "Dice", "ece": "ECE"}
_ACRONYMS = "nll ece mse rmse auce crps ause aurg aurc auroc ood ap fpr95 ppv f1 ged ncc"
_SPELLINGS = {word: word.upper() for word in _ACRONYMS.split()} | {
    "pavpu": "PAvPU",
    "siou": "sIoU",
    "dice": "Dice",
    "sigma": "σ",
}
_ARROWS = {HIGHER: " ↑", LOWER: " ↓"}
_SHARES = re.compile(
    r"(miou|dice|accuracy|ece|auce|delta\d|pavpu|rater_dice|(conformal_)?coverage|aurc"
    r"|(image_)?ood_[a-z0-9]+|(error|rater)_auroc"
    r"|flagged_share|kept_error|false_alarm_rate|flagged_recall)(_.+)?"
)


class _UsualMetrics(NamedTuple):
    """The metrics that every evaluation of a task has, in three tiers of importance."""

    quality: tuple[str, ...] = ()
    uncertainty: tuple[str, ...] = ()
    minor: tuple[str, ...] = ()


_USUAL_METRICS: dict[Kind, _UsualMetrics] = {
    "segmentation": _UsualMetrics(
        quality=("miou", "nll"),
        uncertainty=("ece", "ause", "calibration_mse"),
        minor=("accuracy", "error_auroc"),
    ),
    "depth": _UsualMetrics(
        quality=("abs_rel", "rmse"),
        uncertainty=("nll", "auce", "ause"),
        minor=("coverage_95", "delta1", "error_auroc"),
    ),
    "anomaly": _UsualMetrics(),
}


def title_of(metric: str) -> str:
    """Return a metric's name as a paper prints it, such as "OOD AP (knn)" for `ood_ap_knn`.

    The metric of a plug-in keeps its name.
    """
    if successor := successor_of(metric):
        return f"{title_of(successor)}, as first defined"

    quantity, *path = metric.split("/", maxsplit=2)
    if path and quantity == "training":
        return path[0].replace("_", " ").capitalize()
    if path and quantity in _PER_CLASS_TITLES:
        return f"{_PER_CLASS_TITLES[quantity]} ({'/'.join(path)})"
    if len(path) == 2:
        breakdown, stratum = path
        return f"{quantity.replace('_', ' ')} ({breakdown}: {stratum})"

    if metric in _TITLES:
        return _TITLES[metric]
    return _spelt_out(metric) if meaning_of(metric) else metric


def _spelt_out(metric: str) -> str:
    """Return the words of a metric's name, and then in brackets any map that the name ends with."""
    map_name = score_in(metric)
    if not map_name:
        map_name = next((kind for kind in UNCERTAINTY_KINDS if metric.endswith(f"_{kind}")), None)
    stem = metric.removesuffix(f"_{map_name}") if map_name else metric
    words = " ".join(_SPELLINGS.get(word, word) for word in stem.split("_"))
    title = words[0].upper() + words[1:]
    if map_name == OBJECT_NOVELTY:
        map_name = "object novelty"
    return f"{title} ({map_name})" if map_name else title


def with_arrow(title: str, meaning: Meaning) -> str:
    """Return a title with an arrow towards the better end, if the metric has one."""
    return title + _ARROWS.get(meaning.better, "")


def is_share(metric: str) -> bool:
    """Return whether a metric is a share from 0 to 1, which may be given in percent."""
    if "/" in metric:
        return metric.partition("/")[0] in (*_PER_CLASS_TITLES, "share")
    return bool(_SHARES.fullmatch(metric) and meaning_of(metric))


def key_metrics(task: Kind, values: Mapping[str, float], count: int) -> list[str]:
    """Return up to `count` of the names in `values`, the most important first."""
    # With one sample there is no epistemic uncertainty, and its metrics are those of chance.
    has_epistemic = values.get("epistemic_mean", values.get("epistemic_seen", 1)) > 0
    names = []
    for name in dict.fromkeys(_by_importance(task, values)):
        if name in values and (has_epistemic or "epistemic" not in name):
            names.append(name)
    return names[:count] or list(values)[:count]


def _by_importance(task: Kind, values: Mapping[str, float]) -> list[str]:
    """Return every metric that could be a key one, the most important first.

    What a plug-in, a split or a flag has added comes before most of the usual metrics. A name may
    come twice, and need not be in `values`.
    """
    usual = _USUAL_METRICS[task]
    scores = sorted(scores_in(values), key=lambda score: score != NOVELTY)
    if task == "anomaly":
        scores.sort(key=lambda score: score != OBJECT_NOVELTY)
    main_suffix = f"_{scores[0]}" if scores else ""
    ood_measures = OOD_MEASURES if task == "anomaly" else _PIXEL_OOD_MEASURES

    names = [name for name in values if not meaning_of(name)]  # the metrics of plug-ins
    if "ged" in values:  # the split has several raters
        names += ["dice", "ged", "rater_auroc"]
    names += usual.quality
    names += [f"ood_{measure}{main_suffix}" for measure in ood_measures]
    names += [f"ood_ap_{score}" for score in (*scores[1:], "epistemic")]
    names += ["conformal_coverage", "conformal_width", "conformal_set_size"]
    names += usual.uncertainty
    names += [f"ause_{score}" for score in scores if score not in (NOVELTY, OBJECT_NOVELTY)]
    names += usual.minor
    names += ["aleatoric_mean", "epistemic_mean", "ood_ap", "ood_auroc", "ood_auroc_epistemic"]
    return names


def scores_in(metrics: Iterable[str]) -> list[str]:
    """Return the score maps that these metrics are measured on, in alphabetical order."""
    scores = {score_in(name) for name in metrics}
    return sorted(score for score in scores if score)


def caveats_on_scores(dataset: str, metrics: Iterable[str]) -> list[str]:
    """Return a sentence if one of these metrics is of a score that was designed on the data set."""
    if dataset not in _TRIED_FOR_OBJECT_NOVELTY or OBJECT_NOVELTY not in scores_in(metrics):
        return []
    return [
        "The figures of object_novelty on road-anomaly, smiyc-anomaly and smiyc-obstacle are "
        "optimistic, since its two cues were first tried on those very sets."
    ]
