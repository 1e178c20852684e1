"""Lists of scores as `--scores` gives them. A score may have settings, as `knn(k=5)` has."""

from collections.abc import Sequence

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.options.flags import NOVELTY, OBJECT_NOVELTY


def score_named(scores: Sequence[str], name: str) -> str | None:
    """Return the score of this name, with its settings in their standard form, or else None."""
    for score in map(Plugin.named, scores):
        if score.name == name:
            return str(score)
    return None


def with_scores(scores: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    """Return the scores, followed by those of `more` whose names are not among them."""
    added = [score for score in more if not score_named(scores, Plugin.named(score).name)]
    return (*scores, *added)


def is_novelty_map(score: str) -> bool:
    """Return whether a score is `novelty`, or `object_novelty` with any settings."""
    return score == NOVELTY or Plugin.named(score).name == OBJECT_NOVELTY
