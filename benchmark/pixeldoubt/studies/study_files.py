"""Reading a study's file into its parts and cells."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.common.files import check_format
from pixeldoubt.common.schemas import parse
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.common.yaml_files import is_yaml, read_yaml
from pixeldoubt.errors import error_context, look_up, require
from pixeldoubt.studies.cells import Cell
from pixeldoubt.studies.claims import Criteria, criteria_of
from pixeldoubt.studies.grid import MOST_CELLS, Grid
from pixeldoubt.studies.schema import FORMAT, PartEntry, StudyFile

_APPENDED_KEYS = "tests", "controls", "figures"
"""The lists of the file that a part adds to. A part's other keys replace the file's."""


class Part(NamedTuple):
    """One grid, which usually means one data set. A study without parts has one, with no name."""

    name: str
    cells: list[Cell]
    criteria: Criteria
    titles: Mapping[str, str]
    """What the findings call some of the methods, by their keys."""


class Study(NamedTuple):
    """Grids of methods to train and evaluate, and any claim that they test."""

    name: str
    claim: str
    about: str
    parts: list[Part]
    source: str = ""
    """The paper that makes the claim. Without one, the claim is the study's own."""
    link: str = ""

    @property
    def cells(self) -> list[Cell]:
        """The cells of all the parts, in the order that `--cell` counts them."""
        return [cell for part in self.parts for cell in part.cells]


def load_study(source: str, flags: Mapping[str, Any] | None = None) -> Study:
    """Read a study, and check every cell's settings.

    Args:
        source: The name of a shipped study, or the path of a YAML file.
        flags: Recipe keys for every cell, in place of what the file says.
    """
    path = _path_of(source)
    content = read_yaml(path)
    with error_context(str(path)):
        # The format is checked first, since a later format may have other keys.
        if isinstance(content, dict):
            check_format(path, parse(int, content.get("format") or FORMAT, "format"), FORMAT)
        file = parse(StudyFile, content)
        study = Study(
            name=path.stem,
            claim=file.claim,
            about=file.about,
            parts=_parts_of(file, path.parent, flags or {}),
            source=file.source,
            link=file.link,
        )
        require(
            all(bool(part.criteria.tests) == bool(study.claim) for part in study.parts),
            "A `claim` needs `tests` in each part, and tests need a claim. Add what is missing.",
        )
        _check_names_differ(study.cells)
        _check_titles(study, file.titles)
    return study


def _path_of(source: str) -> Path:
    if not is_yaml(source):
        return look_up("study", source, shipped_studies())
    require(Path(source).is_file(), f"There is no file {source}. Check the path.")
    return Path(source)


def _parts_of(file: StudyFile, folder: Path, flags: Mapping[str, Any]) -> list[Part]:
    """Return a study's parts. `folder` holds the file, and its relative paths start there."""
    keys_by_part = file.parts or {"": {}}
    parts = []
    cells_left = MOST_CELLS
    for name, keys in keys_by_part.items():
        with error_context(f"the part {name}" if name else ""):
            entry = _with_keys_of_part(file, keys)
            cells = Grid(folder, entry, flags).cells(limit=cells_left)
            cells_left -= len(cells)
            parts.append(Part(name, cells, criteria_of(entry, cells), file.titles))
    return parts


def _with_keys_of_part(file: StudyFile, keys: Mapping[str, Any]) -> PartEntry:
    """Return the file's keys, with those that one part gives in their place or appended."""
    part = parse(PartEntry, keys)
    changes = {key: getattr(part, key) for key in keys}
    for key in _APPENDED_KEYS:
        inherited = getattr(file, key) if part.inherits_tests else []
        changes[key] = inherited + getattr(part, key)
    return replace(file, **changes)


def _check_names_differ(cells: Sequence[Cell]) -> None:
    """Refuse two cells, or two records, that would share a folder where case is ignored."""
    names = [cell.name for cell in cells]
    for cell in cells:
        # The slash lets a record have the name of a cell, whose folder is elsewhere.
        names += [f"{record}/" for record in cell.scorings]
    counts = Counter(name.casefold() for name in names)
    name, count = counts.most_common(1)[0]
    require(count == 1, f"Two cells would share the name {name}. Remove or rename one.")


def _check_titles(study: Study, titles: Mapping[str, str]) -> None:
    """Refuse a title of no method, and two methods of one part that would read the same."""
    methods = dict.fromkeys(cell.method for cell in study.cells)
    for method in titles:
        look_up("method in titles", method, methods)
    for part in study.parts:
        keys = {cell.method for cell in part.cells}
        shown = {titles.get(key, key) for key in keys}
        require(len(shown) == len(keys), "Two methods have one title. Change one.")
