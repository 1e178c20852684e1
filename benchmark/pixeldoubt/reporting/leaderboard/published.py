"""Figures from papers, which are shown beside the boards and never ranked."""

from dataclasses import dataclass

from pixeldoubt.common.schemas import parse
from pixeldoubt.common.yaml_files import read_yaml
from pixeldoubt.data.description.spec import DATASETS
from pixeldoubt.reporting.leaderboard.entries import Contest


@dataclass(frozen=True)
class Published:
    """One table of a paper, as a data set's `published.yaml` gives it."""

    source: str
    link: str
    differences: str
    """What keeps these figures from being compared with the leaderboard's."""
    metrics: list[str]
    methods: dict[str, list[str]]
    """Each method's value of each metric. They are text, to keep the digits of their source."""


def published_for(dataset: str) -> list[Published]:
    """Return the published tables of a shipped data set. Any other data set has none."""
    files = {path.parent.name: path for path in DATASETS.glob("*/published.yaml")}
    if dataset not in files:
        return []
    return parse(list[Published], read_yaml(files[dataset]))


def published_beside(contest: Contest) -> list[Published]:
    """Return the published tables that may stand beside a board: one of a clean test split."""
    if contest.title != f"{contest.dataset} test":
        return []
    return published_for(contest.dataset)
