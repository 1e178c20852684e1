"""What the metrics mean, which way is better, and each task's words for things."""

from typing import NamedTuple

from pixeldoubt.errors import look_up
from pixeldoubt.metrics.definitions import successor_of
from pixeldoubt.metrics.pixels import KINDS
from pixeldoubt.targets import Task

LOWER, HIGHER, NEITHER = -1, 1, 0


class Meaning(NamedTuple):
    text: str
    better: int = NEITHER

    def __str__(self) -> str:
        advice = {LOWER: " Lower is better.", HIGHER: " Higher is better.", NEITHER: ""}
        return self.text + advice[self.better]


class Words(NamedTuple):
    risk: str
    precision: str
    error: str
    uncertainty: str
    under_corruption: tuple[str, ...]
    on_leaderboard: tuple[str, ...]


WORDS: dict[Task, Words] = {
    "segmentation": Words(
        "Brier score",
        "accuracy",
        "share of wrong pixels",
        "entropy (nats)",
        ("miou", "accuracy", "nll", "ece"),
        ("miou", "nll", "ece", "calibration_mse", "ause"),
    ),
    "depth": Words(
        "RMSE (m)",
        "share within a factor of 1.25",
        "abs_rel",
        "variance (m²)",
        ("abs_rel", "rmse", "nll", "auce"),
        ("abs_rel", "rmse", "nll", "auce", "ause"),
    ),
}
BREAKDOWNS = {
    "boundary": "distance to a boundary",
    "size": "the object's share of the image",
    "depth": "depth",
    "noise": "the true σ of the target",
    "rarity": "the class's share of the training pixels",
    "class": "class",
}

_MEANINGS = {
    "miou": Meaning("Mean intersection over union.", HIGHER),
    "accuracy": Meaning("Share of pixels that are right.", HIGHER),
    "nll": Meaning("Negative log likelihood of the target, in nats.", LOWER),
    "brier": Meaning("Squared error of the probabilities, summed over classes.", LOWER),
    "ece": Meaning("Mean gap between confidence and accuracy.", LOWER),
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
    "coverage_68": Meaning("Share of targets in the central 68% interval. Best at 0.68."),
    "coverage_95": Meaning("Share of targets in the central 95% interval. Best at 0.95."),
    "auce": Meaning("Mean gap between an interval's probability and its coverage.", LOWER),
    "crps": Meaning("Ranked probability score of a moment-matched Gaussian, in metres.", LOWER),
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
    "aurc": Meaning("Area under the share that is wrong, against the share kept.", LOWER),
    "pavpu": Meaning(
        "Share of patches that are right and certain, or wrong and uncertain.", HIGHER
    ),
    "kind_correlation": Meaning("Rank correlation of aleatoric with epistemic. At 1 they are one."),
    "noise_correlation": Meaning("Rank correlation of aleatoric with the true noise.", HIGHER),
    "noise_correlation_of_depth": Meaning("The same of the predicted depth, as a control."),
    "noise_error": Meaning("Mean gap between the aleatoric entropy or σ and the true one.", LOWER),
}
for _kind, _suffix in KINDS.items():
    _MEANINGS |= {
        f"ause{_suffix}": Meaning(f"How far ranking by {_kind} is from ranking by error.", LOWER),
        f"ood_auroc{_suffix}": Meaning(f"AUROC of {_kind} on unfamiliar pixels.", HIGHER),
        f"ood_ap{_suffix}": Meaning(f"Average precision of {_kind} on them.", HIGHER),
        f"ood_fpr95{_suffix}": Meaning(f"False alarms when {_kind} finds 95% of them.", LOWER),
    }
for _error in "abs_rel", "rmse", "delta1":
    _MEANINGS |= {
        f"poggi_ause_{_error}": Meaning(f"Poggi et al.'s AUSE of {_error}, by image.", LOWER),
        f"poggi_aurg_{_error}": Meaning("Its gain over a random ranking.", HIGHER),
    }
for _map in "aleatoric", "epistemic", "logit_variance", "logit_sigma":
    _MEANINGS |= {
        f"{_map}_unseen": Meaning(f"Mean of {_map} on unfamiliar pixels."),
        f"{_map}_seen": Meaning("The same on familiar ones."),
        f"{_map}_ratio": Meaning("The first over the second."),
    }


def check_metric(name: str) -> None:
    """Refuse a name that no record can have. Classes and strata are known only to a record."""
    first, *rest = name.split("/")
    if not rest:
        look_up("metric", name, _MEANINGS)
    elif first not in ("iou", "ece"):
        look_up("breakdown", rest[0], BREAKDOWNS)


def meaning_of(metric: str) -> Meaning:
    if successor := successor_of(metric):
        return Meaning(f"An earlier definition of {successor}, which cannot be compared with it.")
    return _MEANINGS.get(metric, Meaning(""))
