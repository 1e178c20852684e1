"""Data sets as YAML: the shipped `datasets/<name>/dataset.yaml`, and a user's own file."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from pixeldoubt.common.files import check_format
from pixeldoubt.common.schemas import Listed, Schema, parse
from pixeldoubt.common.targets import VOID, background_in
from pixeldoubt.common.yaml_files import is_yaml, read_yaml, typed
from pixeldoubt.data.description.colours import default_colours, rgb_of
from pixeldoubt.data.description.spec import (
    ANOMALY_CLASSES,
    DATASETS,
    TRACKS,
    Folder,
    Kind,
    OwnSpec,
    Protocol,
    Source,
    Spec,
)
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import UserError, error_context, look_up, require, unknown_name_error

FORMAT = 1
_COLOUR = "#[0-9a-fA-F]{6}"
_KEYS_OF: dict[Kind, tuple[str, ...]] = {
    "segmentation": ("classes", "labels", "colours"),
    "depth": ("units_per_metre", "max_depth"),
    "anomaly": ("normal", "anomaly"),
}
_OF_ANOMALIES: dict[str, Any] = {
    "task": "segmentation",
    "is_anomaly": True,
    "classes": ANOMALY_CLASSES,
    "palette": [[70, 70, 70], [255, 160, 0]],
    "protocols": TRACKS,
}


def _name(name: str) -> str:
    require(not set(name) & set("/\\"), f"The name '{name}' goes into file names: drop the slash.")
    return name


_Name = Annotated[str, AfterValidator(_name)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class _Folder(Schema):
    folder: str
    suffix: str | None = None


_Entry = Annotated[_Folder, BeforeValidator(lambda x: x if isinstance(x, dict) else {"folder": x})]


@dataclass(frozen=True, kw_only=True)
class _Files(Schema):
    """Of one split, or of all that do not say."""

    images: _Entry | None = None
    targets: Any = None
    region: _Entry | None = None


@dataclass(frozen=True)
class _Split(_Files):
    ids: Any = None
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Annotated[int, Field(ge=2)] | None = None


@dataclass(frozen=True)
class _OwnFile(_Files):
    """The keys of a user's own data set."""

    task: Kind
    splits: Annotated[dict[_Name, _Split], Field(min_length=1)]
    format: int = FORMAT
    name: str = ""
    size: tuple[PositiveInt, PositiveInt] | None = None
    target_suffix: str = ""
    blocks: Literal["images", "folders"] | None = None
    groups: str | None = None
    photo_range: tuple[int, int] | None = None
    ignore: Listed[str] = field(default_factory=list)
    classes: list[str] | None = None
    labels: Annotated[dict[str, str], Field(min_length=1)] | None = None
    colours: dict[str, str] | None = None
    units_per_metre: _Positive | None = None
    max_depth: _Positive | None = None
    normal: Listed[str] | None = None
    anomaly: Listed[str] | None = None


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
        raise unknown_name_error("data set", name, dataset_names())
    path = DATASETS / name / "dataset.yaml"
    facts = typed(read_yaml(path))
    check_format(path, facts.pop("format"), FORMAT)
    facts |= {key: tuple(facts[key]) for key in ("size", "usual_depth") if key in facts}
    if facts["task"] == "anomaly":
        track = facts.pop("track")
        return Spec(name, **facts | _OF_ANOMALIES | {"protocols": {track: TRACKS[track]}})
    facts["protocols"] = {key: Protocol(key, **rules) for key, rules in facts["protocols"].items()}
    facts.setdefault("classes", list(facts.get("label_ids", ())))
    return Spec(name, **facts)


def _own(path: Path) -> OwnSpec:
    require(path.is_file(), f"There is no file {path}. Check the path.")
    content = read_yaml(path)
    with error_context(str(path)):
        if isinstance(content, dict):  # first, since a later format may have other keys
            check_format(Path("It"), parse(int, content.get("format") or FORMAT, "format"), FORMAT)
        given = parse(_OwnFile, content)
        name, ends = _name(given.name or path.stem), given.photo_range
        require(
            not ends or 0 <= ends[0] < ends[1] < 2**16,
            "photo_range must be [black, white], rising from 0 to 65535, as in [0, 4095].",
        )
        for key in (x for kind, keys in _KEYS_OF.items() if kind != given.task for x in keys):
            message = f"'{key}' has no meaning for the task {given.task}. Remove it."
            require(getattr(given, key) is None, message)
        folds = [split.folds for split in given.splits.values() if split.folds]
        require(len(folds) < 2, "Only one split can have folds. Give the others a fraction.")
        facts = {"segmentation": _label_facts, "depth": _depth_facts, "anomaly": _anomaly_facts}
        return OwnSpec(
            # A record of a user's own frames must not pass for one of the official data set.
            name=f"{name}.yaml" if name in dataset_names() else name,
            size=given.size,
            splits=dict.fromkeys(given.splits),
            obtain="It is a data set of your own.",
            file=path,
            sources={name: _source(name, given) for name in given.splits},
            groups=_groups(given),
            folds=next(iter(folds), None),
            blocks=given.blocks,
            photo_range=Levels(*ends, is_declared=True) if ends else None,
            **facts[given.task](given),
        )


def _source(name: str, file: _OwnFile) -> Source:
    given, place = file.splits[name], f"splits.{name}"
    images, targets = given.images or file.images, given.targets or file.targets
    if not (images and targets):
        raise UserError(f"{place}.{'targets' if images else 'images'} is missing. Name its folder.")
    entries = parse(Listed[_Entry], targets, f"{place}.targets")
    has_raters = isinstance(targets, list) and file.task == "segmentation"
    require(
        has_raters or len(entries) == 1,
        f"Only a segmentation can have several raters. Give {place}.targets one folder.",
    )
    require(
        [given.ids, given.fraction, given.folds].count(None) >= 2,
        f"{place} has more than one of ids, fraction and folds. Keep one.",
    )
    ids = given.ids
    if ids is not None:
        ids = _path(ids) if isinstance(ids, str) else parse(list[str], ids, f"{place}.ids")
    region = given.region or file.region
    return Source(
        _folder(images),
        [_folder(entry, file.target_suffix) for entry in entries],
        has_raters,
        _folder(region) if region else None,
        ids,
        given.fraction,
        given.folds,
    )


def _folder(entry: _Folder, usual_suffix: str = "") -> Folder:
    return Folder(_path(entry.folder), usual_suffix if entry.suffix is None else entry.suffix)


def _groups(given: _OwnFile) -> str | None:
    if given.groups is None:
        return None
    require(given.blocks != "folders", "groups and blocks both say what goes together. Keep one.")
    try:
        return re.compile(given.groups).pattern
    except re.error as error:
        raise UserError(f"groups is no regular expression: {error}. Correct it.") from error


def _path(text: str) -> Path:
    return Path(text.replace("\\", "/")).expanduser()


def _label_facts(given: _OwnFile) -> dict[str, Any]:
    classes = given.classes or []
    require(
        2 <= len(classes) <= VOID,
        f"classes must list 2 to {VOID} names in the order of their values, as in [road, car].",
    )
    ((commonest, count),) = Counter(classes).most_common(1)
    require(count == 1, f"The class '{commonest}' is listed twice. Rename one.")
    facts = {"task": given.task, "classes": classes, "palette": _palette(classes, given.colours)}
    if not given.labels:
        require(
            not any(x.startswith("#") for x in given.ignore),
            "ignore can hold a colour only if `labels` gives each class its colour too.",
        )
        return facts | {"ignore": parse(list[int], given.ignore, "ignore")}
    indices = {name: index for index, name in enumerate(classes)}
    meanings = [
        (_stored("A key of labels", key), look_up("class in labels", name, indices))
        for key, name in given.labels.items()
    ]
    return facts | {"labels": _labels(meanings, given, "labels")}


def _palette(classes: list[str], colours: dict[str, str] | None) -> list[list[int]]:
    """A class that is not listed gets a default colour that no listed one has."""
    chosen = {}
    for name, colour in (colours or {}).items():
        look_up("class in colours", name, dict.fromkeys(classes))
        require(
            bool(re.fullmatch(_COLOUR, colour)),
            f'The colour of {name} cannot be {colour!r}. Give one in quotes, as in "#ffffff".',
        )
        chosen[name] = rgb_of(colour)
    defaults = default_colours(2 * len(classes), background_in(classes))
    spare = (x for x in defaults[len(classes) :] if x not in chosen.values())
    return [
        chosen.get(name) or (next(spare) if colour in chosen.values() else colour)
        for name, colour in zip(classes, defaults, strict=False)
        if chosen
    ]


def _anomaly_facts(given: _OwnFile) -> dict[str, Any]:
    meanings = []
    for index, key in enumerate(ANOMALY_CLASSES):
        values = getattr(given, key)
        require(bool(values), f"{key} must list its values in a mask, as in `{key}: [{index}]`.")
        meanings += [(_stored(key, value), index) for value in values]
    return _OF_ANOMALIES | {"labels": _labels(meanings, given, "normal, anomaly")}


def _labels(
    meanings: list[tuple[int | str, int]], given: _OwnFile, keys: str
) -> dict[int | str, int]:
    meanings = meanings + [(_stored("ignore", value), VOID) for value in given.ignore]
    labels = dict(meanings)
    for stored, meaning in meanings:
        require(
            labels[stored] == meaning,
            f"{stored} has two meanings, between {keys} and ignore. Keep one.",
        )
    return labels


def _stored(what: str, given: str) -> int | str:
    """A value in a mask, or a colour."""
    require(
        bool(re.fullmatch(rf"-?\d{{1,18}}|{_COLOUR}", given)),
        f'{what} cannot be {given!r}. Give a whole number, or a colour in quotes: "#ff0000".',
    )
    return given.lower() if given.startswith("#") else int(given)


def _depth_facts(given: _OwnFile) -> dict[str, Any]:
    protocol, cap = Protocol("full"), given.max_depth
    if cap:  # in the name, so that other caps are not ranked with it
        protocol = Protocol(f"under-{cap:g}m", depth_range=[0, cap])
    return {
        "task": given.task,
        "ignore": parse(list[float], given.ignore, "ignore"),
        "units_per_metre": given.units_per_metre,
        "max_depth": cap,
        "protocols": {protocol.name: protocol},
    }
