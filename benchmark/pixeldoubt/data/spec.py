"""The facts about a data set, from `datasets/<name>/dataset.yaml`."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import yaml

from pixeldoubt.errors import look_up, unknown
from pixeldoubt.files import SHIPPED, check_format
from pixeldoubt.resampling import Size
from pixeldoubt.targets import Task

FORMAT = 1
_FOLDER = SHIPPED / "datasets"


@dataclass(frozen=True)
class Protocol:
    """Which pixels are scored, and how their errors are averaged."""

    name: str
    rows: list[int] | None = None
    """[first, past the last], in a frame of the data set's own size."""
    columns: list[int] | None = None
    depth_range: list[float] | None = None
    """Only targets strictly inside it count, and predictions are clamped to it. In metres."""
    average: Literal["pixel", "image"] = "pixel"
    """How depth errors are averaged. Every other metric pools all pixels."""

    @property
    def region(self) -> tuple[slice, slice]:
        rows, columns = (
            slice(*ends) if ends else slice(None) for ends in (self.rows, self.columns)
        )
        return rows, columns


@dataclass(frozen=True)
class Spec:
    name: str
    task: Task
    size: Size
    splits: dict[str, int]
    """The number of frames in each split of a whole copy."""
    protocols: dict[str, Protocol]
    classes: list[str] = field(default_factory=list)
    palette: list[list[int]] = field(default_factory=list)
    ignore: list[int] = field(default_factory=list)
    """The values that mean void in the label files."""
    units_per_metre: float | None = None

    def protocol(self, name: str | None = None) -> Protocol:
        """The named protocol, or else the first."""
        return look_up(f"{self.name} protocol", name or next(iter(self.protocols)), self.protocols)

    def official_ids(self, split: str) -> list[str]:
        return (_FOLDER / self.name / f"{split}.txt").read_text(encoding="utf-8").split()


def dataset_names() -> list[str]:
    return sorted(path.parent.name for path in _FOLDER.glob("*/dataset.yaml"))


@cache
def load_spec(name: str) -> Spec:
    if name not in dataset_names():
        raise unknown("data set", name, dataset_names())
    path = _FOLDER / name / "dataset.yaml"
    facts = yaml.safe_load(path.read_bytes())
    check_format(path, facts.pop("format"), FORMAT)
    facts["size"] = tuple(facts["size"])
    facts["protocols"] = {key: Protocol(key, **rules) for key, rules in facts["protocols"].items()}
    return Spec(name, **facts)
