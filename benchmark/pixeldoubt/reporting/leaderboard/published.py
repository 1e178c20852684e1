"""Figures from papers, which are shown beside the boards and never ranked."""

from dataclasses import dataclass

from pixeldoubt.common.schemas import parse
from pixeldoubt.common.yaml_files import read_yaml
from pixeldoubt.data.description.spec import DATASETS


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
    return parse(list[Published], read_yaml(files[dataset]))
