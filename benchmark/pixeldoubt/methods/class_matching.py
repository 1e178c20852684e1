"""Which of a model's classes make up each class of a data set."""

import re
from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.common.schemas import Listed, parse
from pixeldoubt.common.yaml_files import read_yaml
from pixeldoubt.errors import (
    UserError,
    error_context,
    first_few,
    look_up,
    require,
    unknown_name_error,
)


def matched_classes(
    ours: Sequence[str], theirs: Sequence[str], file: Path | None
) -> list[list[int]]:
    """For each of `ours`, indices into `theirs`. What the file does not list goes by its name."""

    def named(name: str) -> list[int]:
        return [index for index, other in enumerate(theirs) if _plain(other) == _plain(name)]

    def listed(name: str) -> list[int]:
        found = named(name) or [i for i in range(len(theirs)) if str(i) == name]
        if not found:
            raise unknown_name_error("class of the model", name, theirs)
        return found

    groups: dict[str, list[int]] = {}
    if file:
        content = read_yaml(file)
        with error_context(str(file)):
            for name, names in parse(dict[str, Listed[str]], content).items():
                look_up("class of the data set", name, dict.fromkeys(ours))
                groups[name] = sorted({index for each in names for index in listed(each)})
    if unmatched := [name for name in ours if name not in groups and not named(name)]:
        raise UserError(
            f"The model has no class named {first_few(unmatched)}. Give --classes a YAML file with "
            f"the model's classes for each, as in `{unmatched[0]}: [{theirs[0]}]`, or [] for none. "
            f"It has: {', '.join(theirs)}."
        )
    found = [groups.get(name, named(name)) for name in ours]
    used = [index for group in found for index in group]
    twice = sorted({theirs[index] for index in used if used.count(index) > 1})
    require(
        not twice, f"{first_few(twice)} would count for two classes. List it once in --classes."
    )
    require(bool(used), "No class of the model is used. List some in --classes.")
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name
