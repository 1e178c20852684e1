"""Figures from papers, which are shown beside the boards and never ranked."""

from dataclasses import dataclass

from pixeldoubt.data.spec import DATASETS
from pixeldoubt.yaml_files import read_yaml


@dataclass(frozen=True)
class Published:
    """The numbers are text, with the digits that their source gives."""

    source: str
    link: str
    differences: str
    """What keeps them from being compared with ours."""
    metrics: list[str]
    methods: dict[str, list[str]]


def published_for(dataset: str) -> list[Published]:
    files = {path.parent.name: path for path in DATASETS.glob("*/published.yaml")}
    if dataset not in files:
        return []
    return [Published(**table) for table in read_yaml(files[dataset], as_text=True)]
