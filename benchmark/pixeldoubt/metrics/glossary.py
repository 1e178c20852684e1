"""What each metric means, which way is better, and which have changed their meaning."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from pixeldoubt.common.targets import Task
from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import KINDS

DEFINITIONS = 3
"""Every record states the version that it was scored under. One that states none is of 1."""

_REDEFINED: dict[int, dict[Kind, tuple[str, ...]]] = {
    2: {
        "segmentation": ("pavpu", "conformal_coverage", "conformal_set_size", "conformal_empty"),
        "depth": ("pavpu", "error_auroc", "aurc"),
    },
    3: {"segmentation": ("dice", "ged", "ged_dice", "rater_dice", "image_aurc")},
}
"""By the version that brought the change. `image_aurc` stands for every metric that begins so."""
_BACKGROUND_VERSION = 3
"""It changed only which class is the background, and so nothing for most data sets."""
_FORMER = {
    f"{name}_v{version - 1}"
    for version, tasks in _REDEFINED.items()
    for names in tasks.values()
    for name in names
}
LOWER, HIGHER, NEITHER = -1, 1, 0


def name_today(metric: str, task: Kind, definitions: int, has_same_background: bool) -> str:
    """Return a stored metric's name, which is one such as `aurc_v1` if it has been redefined.

    Args:
        definitions: The version that it was scored under.
        has_same_background: Whether that version took the same class for the background.
    """
    family = "image_aurc" if metric.startswith("image_aurc_") else metric
    for version, tasks in _REDEFINED.items():
        if version <= definitions or (version == _BACKGROUND_VERSION and has_same_background):
            continue
        if family in tasks.get(task, ()):
            return f"{family}_v{version - 1}{metric.removeprefix(family)}"
    return metric


def successor_of(metric: str) -> str | None:
    """Today's metric, if this name is of an earlier definition of one."""
    if former := re.fullmatch(r"image_aurc_v\d+(_.+)", metric):
        return f"image_aurc{former[1]}"
    return metric.rpartition("_v")[0] if metric in _FORMER else None


class Meaning(NamedTuple):
    text: str
    better: int = NEITHER
    best_at: float | None = None
    """Where neither end is better, but this value is."""

    def of(self, ranking: str) -> "Meaning":
        return Meaning(self.text.format(ranking), self.better)

    def __str__(self) -> str:
        return f"{self.text} {self.advice.capitalize()}." if self.advice else self.text

    @property
    def advice(self) -> str:
        ends = {LOWER: "lower is better", HIGHER: "higher is better", NEITHER: ""}
        return ends[self.better] if self.best_at is None else f"best at {self.best_at}"

    def shortfall(self, value: float) -> float:
        """What sorts the best first, or else the least."""
        return abs(value - self.best_at) if self.best_at else value * (-self.better or 1)


MEANINGS = {
    "miou": Meaning("Mean intersection over union.", HIGHER),
    "dice": Meaning("Dice coefficient, as a mean over the classes but the background.", HIGHER),
    "accuracy": Meaning("Share of pixels that are right.", HIGHER),
    "nll": Meaning("Negative log likelihood of the target, in nats.", LOWER),
    "brier": Meaning("Squared error of the probabilities, summed over classes.", LOWER),
    "ece": Meaning("Expected calibration error: the gap of confidence from accuracy.", LOWER),
    "ece_by_class": Meaning("The same within each predicted class, averaged over them.", LOWER),
    "calibration_mse": Meaning("Kendall and Gal's mean squared gap from the diagonal.", LOWER),
    "logit_variance_mean": Meaning("Variance of the logits over the weight samples."),
    "logit_sigma_mean": Meaning("The learnt standard deviation of the logits."),
    "abs_rel": Meaning("Absolute error over true depth.", LOWER),
    "rmse": Meaning("Root mean squared error, in metres.", LOWER),
    "log10": Meaning("Absolute error of log₁₀ depth.", LOWER),
    "delta1": Meaning("Share of pixels within a factor of 1.25.", HIGHER),
    "delta2": Meaning("The same within 1.25².", HIGHER),
    "delta3": Meaning("The same within 1.25³.", HIGHER),
    "coverage_68": Meaning("Share of targets in the central 68% interval.", best_at=0.68),
    "coverage_95": Meaning("Share of targets in the central 95% interval.", best_at=0.95),
    "auce": Meaning("Area under the calibration error: of the intervals' coverage.", LOWER),
    "crps": Meaning("Continuous ranked probability score of a matched Gaussian, in metres.", LOWER),
    "width_68": Meaning("Mean width of the moment-matched 68% interval, in metres."),
    "width_95": Meaning("Mean width of the moment-matched 95% interval, in metres."),
    "conformal_coverage": Meaning("Mean share of an image that its conformal sets hold."),
    "conformal_width": Meaning("Mean width of the conformal intervals, in metres."),
    "conformal_set_size": Meaning("Mean number of classes in a conformal set."),
    "conformal_empty": Meaning("Share of the conformal sets that hold no class, which is 0."),
    "aleatoric_mean": Meaning("Uncertainty put down to noise in the data, in the maps' units."),
    "epistemic_mean": Meaning("Uncertainty put down to the model's ignorance, in the same units."),
    "epistemic_share": Meaning("The epistemic mean over the sum of the two means."),
    "error_auroc": Meaning(
        "Total uncertainty as a detector of wrong pixels; for depth, σ over depth.", HIGHER
    ),
    "aurc": Meaning("Area under the risk–coverage curve of wrong pixels.", LOWER),
    "pavpu": Meaning(
        "Share of patches that are right and certain, or wrong and uncertain.", HIGHER
    ),
    "kind_correlation": Meaning("Rank correlation of aleatoric with epistemic. At 1 they are one."),
    "noise_correlation": Meaning("Rank correlation of aleatoric with the true noise.", HIGHER),
    "noise_correlation_of_depth": Meaning("The same of the predicted depth, as a control."),
    "noise_error": Meaning("Mean gap between the aleatoric entropy or σ and the true one.", LOWER),
    "ged": Meaning("Generalised energy distance of sampled masks from the raters', by IoU.", LOWER),
    "ged_dice": Meaning("The same by Dice.", LOWER),
    "rater_dice": Meaning("Dice between the raters themselves: the level of a person."),
    "rater_ncc": Meaning("Correlation of aleatoric with the raters' variance, by image.", HIGHER),
    "rater_auroc": Meaning("Aleatoric as a detector of pixels on which raters differ.", HIGHER),
    "rater_ncc_logit_sigma": Meaning("rater_ncc of the learnt σ.", HIGHER),
    "rater_auroc_logit_sigma": Meaning("rater_auroc of the learnt σ.", HIGHER),
}
_OF_A_RANKING = {
    "ause": Meaning("Area under the sparsification error: ranking by {}, against by error.", LOWER),
    "error_auroc": Meaning("AUROC of {} as a detector of wrong pixels.", HIGHER),
    "aurc": Meaning("Area under the risk–coverage curve of wrong pixels, by {}.", LOWER),
    "ood_auroc": Meaning("AUROC of {} on out-of-distribution pixels.", HIGHER),
    "ood_ap": Meaning("Average precision of {} on out-of-distribution pixels.", HIGHER),
    "ood_fpr95": Meaning("False alarms when {} finds 95% of out-of-distribution pixels.", LOWER),
    "ood_siou": Meaning("Mean overlap of an anomaly with what {} flags there (sIoU).", HIGHER),
    "ood_ppv": Meaning("Mean share of a region flagged by {} that is anomalous (PPV).", HIGHER),
    "ood_f1": Meaning("F1 of {} over whole objects, averaged over thresholds.", HIGHER),
    "aleatoric_correlation": Meaning("Rank correlation of {} with the aleatoric map."),
}
_OF_KINDS = ["ause", "ood_auroc", "ood_ap", "ood_fpr95", "ood_siou", "ood_ppv", "ood_f1"]
for _name, _how in {
    "mean": "the mean of {}",
    "window": "the worst window of {}",
    "above": "the mean of {} above its threshold",
}.items():
    _OF_KINDS += [f"image_aurc_{_name}", f"image_ood_auroc_{_name}"]
    _OF_A_RANKING |= {
        _OF_KINDS[-2]: Meaning(f"Area under whole images' error, ranked by {_how}.", LOWER),
        _OF_KINDS[-1]: Meaning(f"AUROC of {_how} on out-of-distribution images.", HIGHER),
    }
for _name in _OF_KINDS:
    for _kind, _suffix in KINDS.items():
        MEANINGS[_name + _suffix] = _OF_A_RANKING[_name].of(_kind)
for _error in "abs_rel", "rmse", "delta1":
    MEANINGS |= {
        f"poggi_ause_{_error}": Meaning(f"Poggi et al.'s AUSE of {_error}, by image.", LOWER),
        f"poggi_aurg_{_error}": Meaning("Its gain over a random ranking.", HIGHER),
    }
for _map in "aleatoric", "epistemic", "logit_variance", "logit_sigma":
    MEANINGS |= {
        f"{_map}_unseen": Meaning(f"Mean of {_map} on out-of-distribution pixels."),
        f"{_map}_seen": Meaning("The same on the others."),
        f"{_map}_ratio": Meaning("The first over the second."),
    }
_OF_THE_OTHER_TASK: dict[Task, str] = {
    "segmentation": "abs_rel|rmse|log10|delta|coverage|auce|crps|width|conformal_width|poggi",
    "depth": "miou|dice|accuracy|brier|ece|logit|conformal_(set|empty)|ged|rater",
}


def is_of_task(metric: str, task: Task) -> bool:
    return not re.match(_OF_THE_OTHER_TASK[task], metric)


def meaning_of(metric: str) -> Meaning | None:
    """None for a name that is not of one of our overall metrics."""
    if successor := successor_of(metric):
        return Meaning(f"An earlier definition of {successor}, which cannot be compared with it.")
    if score := score_in(metric):
        return _OF_A_RANKING[metric.removesuffix(f"_{score}")].of(f"the score {score}")
    return MEANINGS.get(metric)


@cache
def choice_of(metric: str) -> str | None:
    """The name by which one of our metrics is chosen. None for a plug-in's."""
    family, *place = metric.split("/", maxsplit=1)
    if place:
        return {"iou": "miou", "dice": "dice", "ece": "ece_by_class"}.get(family, "breakdowns")
    return metric if meaning_of(metric) else None


def score_in(metric: str) -> str | None:
    """The name of the score that this is a metric of, if it is of one."""
    found = re.fullmatch(f"(?:{'|'.join(_OF_A_RANKING)})_(.+)", metric)
    return found[1] if found and metric not in MEANINGS and not successor_of(metric) else None


def headline_extras(metrics: Iterable[str]) -> list[str]:
    """Of these, the plug-ins', and those that best sum up a score."""
    leading = "ause_", "ood_auroc_", "ood_ap_"
    return [x for x in metrics if not meaning_of(x) or (score_in(x) and x.startswith(leading))]
