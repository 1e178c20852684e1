"""Data sets as YAML: the shipped `datasets/<name>/dataset.yaml`, and a user's own file."""

import math
import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pixeldoubt.data.photo_files import Levels
from pixeldoubt.data.spec import DATASETS, OwnSpec, Protocol, Spec
from pixeldoubt.errors import UserError, look_up, require, unknown
from pixeldoubt.files import check_format
from pixeldoubt.targets import VOID, Task
from pixeldoubt.yaml_files import is_yaml, read_yaml

FORMAT = 1
_KEYS = "format", "name", "task", "splits", "size", "target_suffix", "blocks", "photo_range"
_TASK_KEYS = {
    "segmentation": ("classes", "labels", "ignore"),
    "depth": ("units_per_metre", "max_depth", "ignore"),
}


def dataset_names() -> list[str]:
    return sorted(path.parent.name for path in DATASETS.glob("*/dataset.yaml"))


def load_spec(dataset: str | Path) -> Spec:
    """The facts of a shipped data set by name, or of a user's own by the path of its YAML file."""
    if is_yaml(dataset):
        return _own(Path(dataset).expanduser().absolute())
    require(
        str(dataset) in dataset_names() or not Path(dataset).is_dir(),
        f"{dataset} is a folder. Give a data set's name, with the folder as --data.root, or the "
        "YAML file that describes your own data.",
    )
    return _shipped(str(dataset))


@cache
def _shipped(name: str) -> Spec:
    if name not in dataset_names():
        raise unknown("data set", name, dataset_names())
    path = DATASETS / name / "dataset.yaml"
    facts = read_yaml(path)
    check_format(path, facts.pop("format"), FORMAT)
    facts |= {key: tuple(facts[key]) for key in ("size", "usual_depth") if key in facts}
    facts["protocols"] = {key: Protocol(key, **rules) for key, rules in facts["protocols"].items()}
    facts.setdefault("classes", list(facts.get("label_ids", ())))
    return Spec(name, **facts)


def _own(path: Path) -> OwnSpec:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    given = read_yaml(path, as_text=True)
    try:
        facts = _own_facts(path, _mapping("The file", given))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return OwnSpec(file=path, **facts)


def _own_facts(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in given.items() if value != ""}  # `ignore:` and no more
    check_format(Path("It"), _number("format", given.get("format", FORMAT), int), FORMAT)
    _check_keys("key", given, {*_KEYS, *(key for keys in _TASK_KEYS.values() for key in keys)})
    task = _choice("task", given.get("task"), get_args(Task))
    for key in given.keys() - {*_KEYS, *_TASK_KEYS[task]}:
        raise UserError(f"'{key}' has no meaning for the task {task}. Remove it.")

    name = _name(given.get("name", path.stem))
    folders = {
        _name(split): _folders(split, value)
        for split, value in _mapping("splits", given.get("splits")).items()
    }
    facts: dict[str, Any] = {
        # A record of a user's own frames must not pass for one of the official data set.
        "name": f"{name}.yaml" if name in dataset_names() else name,
        "task": task,
        "obtain": "It is a data set of your own.",
        "splits": dict.fromkeys(folders),
        "folders": folders,
        "target_suffix": _text("target_suffix", given.get("target_suffix", "")),
        "blocks": _choice("blocks", given.get("blocks", "images"), ("images", "folders")),
    }
    if "size" in given:
        facts["size"] = size = tuple(_number("size", side, int) for side in _list(given["size"]))
        require(len(size) == 2 and min(size) > 0, "size must be [height, width], both positive.")
    if "photo_range" in given:
        ends = [_number("photo_range", end, int) for end in _list(given["photo_range"])]
        require(
            len(ends) == 2 and 0 <= ends[0] < ends[1] < 2**16,
            "photo_range must be [black, white], rising from 0 to 65535, as in [0, 4095].",
        )
        facts["photo_range"] = Levels(ends[0], ends[1], is_declared=True)
    return facts | (_label_facts if task == "segmentation" else _depth_facts)(given)


def _label_facts(given: dict[str, Any]) -> dict[str, Any]:
    classes, ignored = _classes(given.get("classes")), _list(given.get("ignore", []))
    if "labels" not in given:
        require(
            not any(str(x).startswith("#") for x in ignored),
            "ignore can hold a colour only if `labels` gives each class its colour too.",
        )
        return {"classes": classes, "ignore": [_number("ignore", x, int) for x in ignored]}
    indices = {name: index for index, name in enumerate(classes)}
    meanings = [
        (_stored("A key of labels", key), look_up("class in labels", _text(key, name), indices))
        for key, name in _mapping("labels", given["labels"]).items()
    ] + [(_stored("ignore", value), VOID) for value in ignored]
    labels = dict(meanings)
    for stored, meaning in meanings:
        require(
            labels[stored] == meaning,
            f"{stored} has two meanings, between labels and ignore. Keep one.",
        )
    return {"classes": classes, "labels": labels}


def _stored(what: str, given: Any) -> int | str:
    """A value in a mask, or a colour."""
    require(
        isinstance(given, str) and bool(re.fullmatch(r"-?\d{1,18}|#[0-9a-fA-F]{6}", given)),
        f'{what} cannot be {given!r}. Give a whole number, or a colour in quotes: "#ff0000".',
    )
    return given.lower() if given.startswith("#") else int(given)


def _depth_facts(given: dict[str, Any]) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "ignore": [_number("ignore", value, float) for value in _list(given.get("ignore", []))]
    }
    for key in given.keys() & {"units_per_metre", "max_depth"}:
        facts[key] = _number(key, given[key], float)
        require(0 < facts[key] < math.inf, f"{key} must be positive.")
    if cap := facts.get("max_depth"):  # in the name, so that other caps are not ranked with it
        protocol = Protocol(f"under-{cap:g}m", depth_range=[0, cap])
        facts["protocols"] = {protocol.name: protocol}
    return facts


def _classes(given: Any) -> list[str]:
    require(
        isinstance(given, list) and 2 <= len(given) <= VOID,
        f"classes must list 2 to {VOID} names in the order of their values, as in [road, car].",
    )
    names = [_text("A class's name", name) for name in given]
    ((commonest, count),) = Counter(names).most_common(1)
    require(count == 1, f"The class '{commonest}' is listed twice. Rename one.")
    return names


def _folders(split: str, given: Any) -> tuple[Path, Path]:
    _check_keys(f"key of splits.{split}", _mapping(f"splits.{split}", given), ("images", "targets"))
    images, targets = (
        Path(_text(f"splits.{split}.{key}", given.get(key)).replace("\\", "/")).expanduser()
        for key in ("images", "targets")
    )
    return images, targets


def _check_keys(kind: str, given: dict[str, Any], known: Collection[str]) -> None:
    for key in given.keys() - set(known):
        raise unknown(kind, key, known)


def _mapping(what: str, given: Any) -> dict[str, Any]:
    require(isinstance(given, dict) and bool(given), f"{what} must hold `key: value` entries.")
    return given


def _list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _text(what: str, given: Any) -> str:
    require(given is not None, f"{what} is missing. Add it.")
    require(isinstance(given, str), f"{what} must be text, not {given}. Put it in quotes.")
    return given


def _name(given: Any) -> str:
    name = _text("A name", given)
    require(not set(name) & set("/\\"), f"The name '{name}' goes into file names: drop the slash.")
    return name


def _choice(key: str, given: Any, choices: Collection[str]) -> Any:
    if _text(key, given) not in choices:
        raise unknown(f"value of {key}", given, choices)
    return given


def _number(key: str, given: Any, kind: type[int] | type[float]) -> Any:
    try:
        return kind(given)
    except (TypeError, ValueError):
        expected = "a whole number" if kind is int else "a number such as 1000 or 25.5"
        raise UserError(f"{key} cannot be {given!r}. Give {expected}.") from None
