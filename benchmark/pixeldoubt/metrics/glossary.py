"""What each metric means, which way is better, and which metrics have changed their meaning."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from pixeldoubt.common.targets import Task
from pixeldoubt.data.description.spec import Kind
from pixeldoubt.inference.prediction import UNCERTAINTY_KINDS

LOWER = -1
HIGHER = 1
NEITHER = 0


class Meaning(NamedTuple):
    """What a metric measures, in a sentence for the user, and which values of it are good."""

    text: str
    better: int = NEITHER
    """`LOWER`, `HIGHER` or `NEITHER`."""
    best_at: float | None = None
    """The ideal value, for a metric such as a coverage that can be too high or too low."""

    def __str__(self) -> str:
        return f"{self.text} {self.advice.capitalize()}." if self.advice else self.text

    @property
    def advice(self) -> str:
        """A few words on which values are good, or nothing if none is better than another."""
        if self.best_at is not None:
            return f"best at {self.best_at}"
        return {LOWER: "lower is better", HIGHER: "higher is better", NEITHER: ""}[self.better]

    def of(self, ranking: str) -> "Meaning":
        """Return the meaning with a map's name in place of the {} in its text."""
        return Meaning(self.text.format(ranking), self.better)

    def shortfall(self, value: float) -> float:
        """Return a key that sorts the best value first, or the least if none is best."""
        if self.best_at is not None:
            return abs(value - self.best_at)
        return -value if self.better == HIGHER else value


_SINGLE_METRICS = {
    "miou": Meaning("Mean intersection over union.", HIGHER),
    "dice": Meaning("Dice coefficient, as a mean over the classes but the background.", HIGHER),
    "accuracy": Meaning("Share of pixels that are right.", HIGHER),
    "nll": Meaning("Negative log likelihood of the target, in nats.", LOWER),
    "brier": Meaning("Squared error of the probabilities, summed over classes.", LOWER),
    "ece": Meaning("Expected calibration error: the gap of confidence from accuracy.", LOWER),
    "ece_by_class": Meaning("ECE within each predicted class, averaged over them.", LOWER),
    "calibration_mse": Meaning("Kendall and Gal's mean squared gap from the diagonal.", LOWER),
    "logit_variance_mean": Meaning("Variance of the logits over the weight samples."),
    "logit_sigma_mean": Meaning("The learnt standard deviation of the logits."),
    "abs_rel": Meaning("Absolute error over true depth.", LOWER),
    "rmse": Meaning("Root mean squared error, in metres.", LOWER),
    "log10": Meaning("Absolute error of log₁₀ depth.", LOWER),
    "delta1": Meaning("Share of pixels within a factor of 1.25.", HIGHER),
    "delta2": Meaning("Share of pixels within a factor of 1.25².", HIGHER),
    "delta3": Meaning("Share of pixels within a factor of 1.25³.", HIGHER),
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
    "epistemic_mean": Meaning("Uncertainty put down to the model's ignorance, in the maps' units."),
    "epistemic_share": Meaning("The epistemic mean over the sum of the two means."),
    "error_auroc": Meaning(
        "Total uncertainty as a detector of wrong pixels; for depth, σ over depth.", HIGHER
    ),
    "aurc": Meaning("Area under the risk–coverage curve of wrong pixels.", LOWER),
    "pavpu": Meaning(
        "Share of patches that are right and certain, or wrong and uncertain.", HIGHER
    ),
    "flagged_share": Meaning("Share of the scored pixels that lie above the threshold."),
    "kept_error": Meaning("Share of the pixels kept by the threshold that are wrong.", LOWER),
    "false_alarm_rate": Meaning("Share of in-distribution pixels above the threshold.", LOWER),
    "flagged_recall": Meaning("Share of out-of-distribution pixels above the threshold.", HIGHER),
    "kind_correlation": Meaning("Rank correlation of aleatoric with epistemic. At 1 they are one."),
    "noise_correlation": Meaning("Rank correlation of aleatoric with the true noise.", HIGHER),
    "noise_correlation_of_depth": Meaning(
        "Rank correlation of the predicted depth with the true noise, as a control."
    ),
    "noise_error": Meaning("Mean gap between the aleatoric entropy or σ and the true one.", LOWER),
    "ged": Meaning("Generalised energy distance of sampled masks from the raters', by IoU.", LOWER),
    "ged_dice": Meaning(
        "Generalised energy distance of sampled masks from the raters', by Dice.", LOWER
    ),
    "rater_dice": Meaning("Dice between the raters themselves: the level of a person."),
    "rater_ncc": Meaning("Correlation of aleatoric with the raters' variance, by image.", HIGHER),
    "rater_auroc": Meaning("Aleatoric as a detector of pixels on which raters differ.", HIGHER),
    "rater_ncc_logit_sigma": Meaning("rater_ncc of the learnt σ.", HIGHER),
    "rater_auroc_logit_sigma": Meaning("rater_auroc of the learnt σ.", HIGHER),
}
_PIXEL_FAMILIES = {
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
"""Metrics that exist for each map that ranks pixels. The map's name takes the place of {}."""
_FAMILIES_OF_EACH_KIND = "ause", "ood_auroc", "ood_ap", "ood_fpr95", "ood_siou", "ood_ppv", "ood_f1"
"""The pixel families that each kind of uncertainty has. A score has all the families."""
_AGGREGATIONS = {
    "mean": "the mean of {}",
    "window": "the worst window of {}",
    "above": "the mean of {} above its threshold",
}


def _image_families() -> dict[str, Meaning]:
    """Return the metrics that exist for each map that ranks whole images."""
    families = {}
    for aggregation, words in _AGGREGATIONS.items():
        families[f"image_aurc_{aggregation}"] = Meaning(
            f"Area under whole images' error, ranked by {words}.", LOWER
        )
        families[f"image_ood_auroc_{aggregation}"] = Meaning(
            f"AUROC of {words} on out-of-distribution images.", HIGHER
        )
    return families


_FAMILIES = _PIXEL_FAMILIES | _image_families()


def _all_meanings() -> dict[str, Meaning]:
    meanings = dict(_SINGLE_METRICS)
    for family in (*_FAMILIES_OF_EACH_KIND, *_image_families()):
        for kind, suffix in UNCERTAINTY_KINDS.items():
            meanings[family + suffix] = _FAMILIES[family].of(kind)
    for error in ("abs_rel", "rmse", "delta1"):
        meanings[f"poggi_ause_{error}"] = Meaning(
            f"Poggi et al.'s AUSE of {error}, by image.", LOWER
        )
        meanings[f"poggi_aurg_{error}"] = Meaning(
            f"Poggi et al.'s gain in {error} over a random ranking, by image.", HIGHER
        )
    for name in ("aleatoric", "epistemic", "logit_variance", "logit_sigma"):
        meanings[f"{name}_unseen"] = Meaning(f"Mean of {name} on out-of-distribution pixels.")
        meanings[f"{name}_seen"] = Meaning(f"Mean of {name} on in-distribution pixels.")
        meanings[f"{name}_ratio"] = Meaning(f"{name}_unseen over {name}_seen.")
    return meanings


MEANINGS = _all_meanings()
"""Every overall metric but those of scores, whose names are not known beforehand."""

_PREFIXES_OF_THE_OTHER_TASK: dict[Task, str] = {
    "segmentation": "abs_rel|rmse|log10|delta|coverage|auce|crps|width|conformal_width|poggi",
    "depth": "miou|dice|accuracy|brier|ece|logit|conformal_(set|empty)|ged|rater",
}
_CHOICES_OF_CLASS_METRICS = {"iou": "miou", "dice": "dice", "ece": "ece_by_class"}


def meaning_of(metric: str) -> Meaning | None:
    """Return a built-in overall metric's meaning, or None for any other name."""
    successor = successor_of(metric)
    if successor:
        return Meaning(f"An earlier definition of {successor}, which cannot be compared with it.")
    score = score_in(metric)
    if score:
        family = metric.removesuffix(f"_{score}")
        return _FAMILIES[family].of(f"the score {score}")
    return MEANINGS.get(metric)


def is_of_task(metric: str, task: Task) -> bool:
    """Return whether a task can have this built-in metric."""
    return re.match(_PREFIXES_OF_THE_OTHER_TASK[task], metric) is None


@cache
def choice_of(metric: str) -> str | None:
    """Return the name that chooses a metric, such as `miou` for `iou/road`. A plug-in has None."""
    if "/" in metric:
        family, _, _ = metric.partition("/")
        return _CHOICES_OF_CLASS_METRICS.get(family, "breakdowns")
    return metric if meaning_of(metric) else None


def score_in(metric: str) -> str | None:
    """Return the score that a metric is of, such as `knn` for `ood_ap_knn`, or else None."""
    if metric in MEANINGS or successor_of(metric):
        return None
    match = re.fullmatch(f"(?:{'|'.join(_FAMILIES)})_(.+)", metric)
    return match[1] if match else None


def headline_extras(metrics: Iterable[str]) -> list[str]:
    """Return the metrics to show beside the headline: plug-ins', and the main ones of scores."""
    extras = []
    for metric in metrics:
        is_plugin = meaning_of(metric) is None
        is_main_family = metric.startswith(("ause_", "ood_auroc_", "ood_ap_"))
        if is_plugin or (is_main_family and score_in(metric)):
            extras.append(metric)
    return extras


DEFINITIONS_VERSION = 3
"""The version of the metrics' definitions. A record that states none was scored under version 1."""

_REDEFINED: dict[int, dict[Kind, tuple[str, ...]]] = {
    2: {
        "segmentation": ("pavpu", "conformal_coverage", "conformal_set_size", "conformal_empty"),
        "depth": ("pavpu", "error_auroc", "aurc"),
    },
    3: {"segmentation": ("dice", "ged", "ged_dice", "rater_dice", "image_aurc")},
}
"""The metrics that each version changed. `image_aurc` stands for every metric that begins so."""
_BACKGROUND_VERSION = 3
"""The version that changed only which class is the background, and so nothing for most data."""


def name_today(metric: str, task: Kind, definitions: int, has_same_background: bool) -> str:
    """Return a stored metric's name, which is one such as `aurc_v1` if it has been redefined.

    Args:
        definitions: The version that it was scored under.
        has_same_background: Whether that version took the same class for the background.
    """
    family = "image_aurc" if metric.startswith("image_aurc_") else metric
    for version, redefined in _REDEFINED.items():
        if version <= definitions or (version == _BACKGROUND_VERSION and has_same_background):
            continue
        if family in redefined.get(task, ()):
            return f"{family}_v{version - 1}{metric.removeprefix(family)}"
    return metric


def successor_of(metric: str) -> str | None:
    """Return today's metric for a name such as `aurc_v1`, or None for any other name."""
    match = re.fullmatch(r"image_aurc_v\d+(_.+)", metric)
    if match:
        return f"image_aurc{match[1]}"
    return _successors().get(metric)


@cache
def _successors() -> dict[str, str]:
    """Return today's name for the name of each earlier definition."""
    successors: dict[str, str] = {}
    for version, redefined in _REDEFINED.items():
        for metrics in redefined.values():
            successors |= {f"{metric}_v{version - 1}": metric for metric in metrics}
    return successors
