"""Reading a study's file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.errors import blaming, look_up, require
from pixeldoubt.evaluation.studies import claims, grid
from pixeldoubt.evaluation.studies.cells import Cell
from pixeldoubt.evaluation.studies.shapes import mapping, named
from pixeldoubt.files import check_format
from pixeldoubt.runs.recipe_files import STUDIES
from pixeldoubt.yaml_files import is_yaml, read_yaml

FORMAT = 1
_OF_A_PART = *grid.KEYS, *claims.KEYS
_KEYS = "format", "about", "claim", "parts", *_OF_A_PART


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

    @property
    def cells(self) -> list[Cell]:
        return [cell for part in self.parts for cell in part.cells]


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(STUDIES.glob("*.yaml"))}


def load_study(source: str, root: str | None = None) -> Study:
    """Read a shipped study or a YAML file, and check every cell's settings.

    Args:
        root: The folder of the training data, in place of what the file says.
    """
    require(
        not is_yaml(source) or Path(source).is_file(), f"There is no file {source}. Check the path."
    )
    path = Path(source) if is_yaml(source) else look_up("study", source, shipped_studies())
    given, text = read_yaml(path), read_yaml(path, as_text=True)
    with blaming(str(path)):
        given = mapping("A study", given, _KEYS)
        check_format(path, given.get("format", FORMAT), FORMAT)
        parts = list(_parts(path.parent, given, text or {}, root))
        claim, about = (claims.prose(key, text) for key in ("claim", "about"))
        study = Study(path.stem, claim, about, parts)
        require(
            all(bool(part.criteria.tests) == bool(claim) for part in parts),
            "A `claim` needs `tests` in each part, and tests need a claim. Add what is missing.",
        )
        names = [x.name for x in study.cells] + [f"{y}/" for x in study.cells for y in x.scorings]
        (name, count), *_ = Counter(name.casefold() for name in names).most_common(1)
        require(count == 1, f"Two cells would share the name {name}. Remove or rename one.")
    return study


def _parts(
    folder: Path, given: dict[str, Any], text: dict[str, Any], root: str | None
) -> Iterator[Part]:
    room = grid.MOST_CELLS
    for name, own in (named("parts", given.get("parts"), text.get("parts")) or {"": None}).items():
        with blaming(name and f"the part {name}"):
            own = mapping("A part", own, _OF_A_PART)
            own_text = text["parts"][name] if own else {}
            cells = grid.Grid(folder, given | own, text | own_text, root).cells(room)
            room -= len(cells)
            yield Part(name, cells, claims.criteria_of(text, own_text, cells))
