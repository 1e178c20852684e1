"""Finding which of a model's classes make up each class of a data set."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.common.schemas import Listed, parse
from pixeldoubt.common.yaml_files import read_yaml
from pixeldoubt.data.description.spec import DATASETS
from pixeldoubt.data.description.spec_files import dataset_names, load_spec
from pixeldoubt.errors import (
    UserError,
    error_context,
    first_few,
    look_up,
    require,
    unknown_name_error,
)


def matched_classes(
    dataset_classes: Sequence[str], model_classes: Sequence[str], file: Path | None
) -> list[list[int]]:
    """Return, for each class of the data set, the indices of the model's classes that form it.

    Args:
        file: A YAML file that lists the model's classes for some of the data set's. The other
            classes are matched by name, whatever their case and punctuation.
    """
    listed = _read_groups(file, dataset_classes, model_classes) if file else {}
    groups = []
    unmatched = []
    for name in dataset_classes:
        group = listed.get(name, indices_named(name, model_classes))
        groups.append(group)
        if not group and name not in listed:
            unmatched.append(name)
    if unmatched:
        raise UserError(
            f"The model has no class named {first_few(unmatched)}. Give --classes a YAML file with "
            f"the model's classes for each, as in `{unmatched[0]}: [{model_classes[0]}]`, or [] "
            f"for none. It has: {', '.join(model_classes)}."
        )

    uses = Counter(index for group in groups for index in group)
    used_twice = sorted({model_classes[index] for index, count in uses.items() if count > 1})
    require(
        not used_twice,
        f"{first_few(used_twice)} would count for two classes. List it once in --classes.",
    )
    require(bool(uses), "No class of the model is used. List some in --classes.")
    require(
        sum(bool(group) for group in groups) > 1,
        "Every pixel would get the same class. In --classes, list some of the model's classes for "
        f"at least two of the data set's. It has: {', '.join(model_classes)}.",
    )
    return groups


def shipped_mapping(model_classes: Sequence[str], dataset: str) -> Path | None:
    """Return the shipped file that maps these classes onto a data set's, if there is one.

    `datasets/camvid/mappings/cityscapes.yaml` serves every model that has Cityscapes' classes.
    """
    if dataset not in dataset_names():
        return None
    names = sorted(_plain(name) for name in model_classes)
    for file in sorted((DATASETS / dataset / "mappings").glob("*.yaml")):
        if names == sorted(_plain(name) for name in load_spec(file.stem).classes):
            return file
    return None


def _read_groups(
    file: Path, dataset_classes: Sequence[str], model_classes: Sequence[str]
) -> dict[str, list[int]]:
    """Return the groups in a file, which gives a model's class by its name or by its index."""
    content = read_yaml(file)
    groups = {}
    with error_context(str(file)):
        for name, entries in parse(dict[str, Listed[str]], content).items():
            look_up("class of the data set", name, dict.fromkeys(dataset_classes))
            group: set[int] = set()
            for entry in entries:
                indices = indices_named(entry, model_classes)
                if not indices:
                    indices = [index for index in range(len(model_classes)) if str(index) == entry]
                if not indices:
                    raise unknown_name_error("class of the model", entry, model_classes)
                group.update(indices)
            groups[name] = sorted(group)
    return groups


def indices_named(name: str, classes: Sequence[str]) -> list[int]:
    """Return the indices of the classes with this name, whatever their case and punctuation."""
    return [index for index, other in enumerate(classes) if _plain(other) == _plain(name)]


def _plain(name: str) -> str:
    """Return a name without case or punctuation, unless nothing else would be left."""
    return re.sub(r"[\W_]", "", name.casefold()) or name
