"""Reading a study's file."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.common.files import check_format
from pixeldoubt.common.schemas import parse
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.common.yaml_files import is_yaml, read_yaml
from pixeldoubt.errors import error_context, look_up, require
from pixeldoubt.studies import claims, grid
from pixeldoubt.studies.cells import Cell
from pixeldoubt.studies.schema import FORMAT, PartEntry, StudyFile

_JOINED = "tests", "controls", "figures"
"""A part adds to these of the file. Its other keys replace the file's."""


class Part(NamedTuple):
    """One grid, which usually means one data set. A study without parts has one, with no name."""

    name: str
    cells: list[Cell]
    criteria: claims.Criteria


class Study(NamedTuple):
    name: str
    claim: str
    about: str
    parts: list[Part]
    source: str = ""
    """The paper whose claim it is. Without one, it is the study's own."""
    link: str = ""

    @property
    def cells(self) -> list[Cell]:
        return [cell for part in self.parts for cell in part.cells]


def load_study(source: str, flags: Mapping[str, Any] | None = None) -> Study:
    """Read a shipped study or a YAML file, and check every cell's settings.

    Args:
        flags: Recipe keys for every cell, in place of what the file says.
    """
    require(
        not is_yaml(source) or Path(source).is_file(), f"There is no file {source}. Check the path."
    )
    path = Path(source) if is_yaml(source) else look_up("study", source, shipped_studies())
    content = read_yaml(path)
    with error_context(str(path)):
        if isinstance(content, dict):  # first, since a later format may have other keys
            check_format(path, parse(int, content.get("format") or FORMAT, "format"), FORMAT)
        given = parse(StudyFile, content)
        parts, claim = list(_parts(path.parent, given, flags or {})), given.claim
        study = Study(path.stem, claim, given.about, parts, given.source, given.link)
        require(
            all(bool(part.criteria.tests) == bool(claim) for part in parts),
            "A `claim` needs `tests` in each part, and tests need a claim. Add what is missing.",
        )
        names = [x.name for x in study.cells] + [f"{y}/" for x in study.cells for y in x.scorings]
        (name, count), *_ = Counter(name.casefold() for name in names).most_common(1)
        require(count == 1, f"Two cells would share the name {name}. Remove or rename one.")
    return study


def _parts(folder: Path, given: StudyFile, flags: Mapping[str, Any]) -> Iterator[Part]:
    room = grid.MOST_CELLS
    for name, keys in (given.parts or {"": {}}).items():
        with error_context(name and f"the part {name}"):
            own = parse(PartEntry, keys)
            changes = {key: getattr(own, key) for key in keys}
            changes |= {key: getattr(given, key) + getattr(own, key) for key in _JOINED}
            part = replace(given, **changes)
            cells = grid.Grid(folder, part, flags).cells(room)
            room -= len(cells)
            yield Part(name, cells, claims.criteria_of(part, cells))
