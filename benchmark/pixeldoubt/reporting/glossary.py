"""Each task's words for things."""

from typing import NamedTuple

from pixeldoubt.common.targets import Task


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
