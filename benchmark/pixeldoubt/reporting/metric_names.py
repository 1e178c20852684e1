"""Metrics as a paper prints them, and the few that matter most."""

import re
from collections.abc import Collection, Mapping

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import KINDS, NOVELTY
from pixeldoubt.metrics.glossary import (
    HIGHER,
    LOWER,
    Meaning,
    meaning_of,
    score_in,
    successor_of,
)

_TITLES = {
    "miou": "mIoU",
    "abs_rel": "AbsRel",
    "log10": "log10",
    **{f"delta{power}": f"δ{power}" for power in (1, 2, 3)},
    **{f"{x}_{y}": f"{x.capitalize()} at {y}%" for x in ("coverage", "width") for y in (68, 95)},
    "aleatoric_mean": "Mean aleatoric",
    "epistemic_mean": "Mean epistemic",
    "ged_dice": "GED by Dice",
}
_OF_A_CLASS = {"iou": "IoU", "dice": "Dice", "ece": "ECE"}
_CAPITALS = "nll ece mse rmse auce crps ause aurg aurc auroc ood ap fpr95 ppv f1 ged ncc"
_WORDS = {word: word.upper() for word in _CAPITALS.split()}
_WORDS |= {"pavpu": "PAvPU", "siou": "sIoU", "dice": "Dice", "sigma": "σ"}
_SHARES = re.compile(
    r"(miou|dice|accuracy|ece|auce|delta\d|pavpu|rater_dice|(conformal_)?coverage|aurc"
    r"|(image_)?ood_[a-z0-9]+|(error|rater)_auroc)(_.+)?"
)
_USUAL: dict[Kind, tuple[str, ...]] = {
    "segmentation": ("miou", "nll", "ece", "ause", "calibration_mse", "accuracy", "error_auroc"),
    "depth": ("abs_rel", "rmse", "nll", "auce", "ause", "coverage_95", "delta1", "error_auroc"),
    "anomaly": (),
}
ON_ANOMALIES = "ap", "fpr95", "auroc", "siou", "ppv", "f1"


def title_of(metric: str) -> str:
    """A plug-in's keeps its name."""
    if successor := successor_of(metric):
        return f"{title_of(successor)}, as first defined"
    quantity, *place = metric.split("/", maxsplit=2)
    if quantity == "training" and place:
        return place[0].replace("_", " ").capitalize()
    if place and quantity in _OF_A_CLASS:
        return f"{_OF_A_CLASS[quantity]} ({'/'.join(place)})"
    if len(place) == 2:  # a mean within a stratum
        return f"{quantity.replace('_', ' ')} ({place[0]}: {place[1]})"
    if metric in _TITLES or not meaning_of(metric):
        return _TITLES.get(metric, metric)
    ranking = score_in(metric) or next((x for x in KINDS if metric.endswith(f"_{x}")), None)
    words = " ".join(_WORDS.get(x, x) for x in metric.removesuffix(f"_{ranking}").split("_"))
    return words[0].upper() + words[1:] + (f" ({ranking})" if ranking else "")


def ranking_of(metric: str) -> str:
    """Return the name of the map that an `ood_*` metric is measured on."""
    return score_in(metric) or "total uncertainty"


def with_arrow(title: str, meaning: Meaning) -> str:
    return title + {HIGHER: " ↑", LOWER: " ↓"}.get(meaning.better, "")


def is_share(metric: str) -> bool:
    """Whether it may be given in percent."""
    if "/" in metric:
        return metric.partition("/")[0] in (*_OF_A_CLASS, "share")
    return bool(_SHARES.fullmatch(metric) and meaning_of(metric))


def key_metrics(task: Kind, values: Mapping[str, float], count: int) -> list[str]:
    """Up to `count` that apply. What a split or a flag has added comes before the usual ones."""
    scores = sorted({x for name in values if (x := score_in(name))}, key=lambda x: x != NOVELTY)
    first, *others = [f"_{score}" for score in scores] or [""]
    usual, of_ood = _USUAL[task], ON_ANOMALIES if task == "anomaly" else ON_ANOMALIES[:3]
    wanted = [
        *(name for name in values if not meaning_of(name)),
        *(["dice", "ged", "rater_auroc"] if "ged" in values else []),
        *usual[:2],
        *(f"ood_{name}{first}" for name in of_ood),
        *(f"ood_ap{suffix}" for suffix in (*others, "_epistemic")),
        *("conformal_coverage", "conformal_width", "conformal_set_size"),
        *usual[2:5],
        *(f"ause_{score}" for score in scores if score != NOVELTY),
        *usual[5:],
        *("aleatoric_mean", "epistemic_mean", "ood_ap", "ood_auroc", "ood_auroc_epistemic"),
    ]
    return _applying(wanted, values)[:count] or list(values)[:count]


def _applying(names: Collection[str], values: Mapping[str, float]) -> list[str]:
    """With one sample there is no epistemic uncertainty, and its metrics are a coin's."""
    has_epistemic = values.get("epistemic_mean", values.get("epistemic_seen", 1)) > 0
    found = (name for name in dict.fromkeys(names) if name in values)
    return [name for name in found if has_epistemic or "epistemic" not in name]
