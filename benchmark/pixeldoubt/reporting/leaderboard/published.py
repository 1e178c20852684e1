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
    protocol: str
    """The protocol of ours that these figures may stand beside."""
    differences: str
    """How the paper's setting differs from ours. A footnote in a user's table prints this."""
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
    """Return the published tables of a board's protocol, if it is of an unshifted test split."""
    if contest.title != f"{contest.dataset} test":
        return []
    return [table for table in published_for(contest.dataset) if table.protocol == contest.protocol]
