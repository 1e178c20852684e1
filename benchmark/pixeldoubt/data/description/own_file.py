"""The YAML file in which a user describes a data set of their own: its keys, and their checks."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from pixeldoubt.common.files import check_format
from pixeldoubt.common.schemas import Listed, Schema, parse
from pixeldoubt.common.targets import VOID, background_index
from pixeldoubt.common.yaml_files import read_yaml
from pixeldoubt.data.description.colours import default_colours, rgb_of
from pixeldoubt.data.description.spec import (
    ANOMALY_CLASSES,
    ANOMALY_TRACKS,
    FILE_FORMAT,
    Folder,
    Kind,
    OwnSpec,
    Protocol,
    Source,
)
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import UserError, error_context, look_up, require

_COLOUR = "#[0-9a-fA-F]{6}"
_WHOLE_NUMBER = r"-?\d{1,18}"
"""So few digits always fit in an int64."""
_KEYS_OF_TASK: dict[Kind, tuple[str, ...]] = {
    "segmentation": ("classes", "things", "labels", "colours"),
    "depth": ("units_per_metre", "max_depth"),
    "anomaly": ("normal", "anomaly"),
}


def _checked_name(name: str) -> str:
    """Return the name of a data set or a split, if it can be part of a file's name."""
    has_slash = "/" in name or "\\" in name
    require(not has_slash, f"The name '{name}' goes into file names: drop the slash.")
    return name


def _expand_bare_path(entry: Any) -> Any:
    """Let `images: photos` stand for `images: {folder: photos}`."""
    return entry if isinstance(entry, dict) else {"folder": entry}


@dataclass(frozen=True)
class _FolderKeys(Schema):
    folder: str
    suffix: str | None = None


_FolderEntry = Annotated[_FolderKeys, BeforeValidator(_expand_bare_path)]
_SplitName = Annotated[str, AfterValidator(_checked_name)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class _LocationKeys(Schema):
    """Where the files are. At the top of the file, these keys are the defaults of every split."""

    images: _FolderEntry | None = None
    targets: Any = None
    """A folder, or a list with a folder for each rater."""
    region: _FolderEntry | None = None


@dataclass(frozen=True)
class _SplitKeys(_LocationKeys):
    """The keys of one entry of `splits`."""

    ids: Any = None
    """A list of ids, or the path of a file that lists them."""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Annotated[int, Field(ge=2)] | None = None


@dataclass(frozen=True)
class _FileKeys(_LocationKeys):
    """The keys at the top of the file. docs/own-data.md says what each one means."""

    task: Kind
    splits: Annotated[dict[_SplitName, _SplitKeys], Field(min_length=1)]
    format: int = FILE_FORMAT
    name: str = ""
    size: tuple[PositiveInt, PositiveInt] | None = None
    target_suffix: str = ""
    blocks: Literal["images", "folders"] | None = None
    groups: str | None = None
    photo_range: tuple[int, int] | None = None
    ignore: Listed[str] = field(default_factory=list)
    classes: list[str] | None = None
    things: Listed[str] | None = None
    labels: Annotated[dict[str, str], Field(min_length=1)] | None = None
    colours: dict[str, str] | None = None
    units_per_metre: _Positive | None = None
    max_depth: _Positive | None = None
    normal: Listed[str] | None = None
    anomaly: Listed[str] | None = None


class _Meaning(NamedTuple):
    """What one value or colour in a mask stands for."""

    stored: int | str
    """A value, or "#rrggbb"."""
    label: int
    """The index of a class, or VOID."""


def load_own_spec(path: Path, shipped_names: Collection[str]) -> OwnSpec:
    """Return the facts in a user's file. Every error names the file.

    Args:
        shipped_names: A data set with one of these names gets `.yaml` added to it, so that a record
            of a user's own frames cannot pass for a record of the official data set.
    """
    require(path.is_file(), f"There is no file {path}. Check the path.")
    content = read_yaml(path)
    with error_context(str(path)):
        keys = _parse_keys(content)
        name = _checked_name(keys.name or path.stem)
        if name in shipped_names:
            name += ".yaml"
        photo_range = _photo_range(keys)
        _check_no_keys_of_other_tasks(keys)
        folds = _fold_count(keys)

        spec = OwnSpec(
            name=name,
            task="depth" if keys.task == "depth" else "segmentation",
            size=keys.size,
            splits=dict.fromkeys(keys.splits),
            obtain="It is a data set of your own.",
            file=path,
            sources={split_name: _source(split_name, keys) for split_name in keys.splits},
            groups=_groups_pattern(keys),
            folds=folds,
            blocks=keys.blocks,
            photo_range=photo_range,
        )
        if keys.task == "depth":
            return _with_depth_facts(spec, keys)
        if keys.task == "anomaly":
            return _with_anomaly_facts(spec, keys)
        return _with_segmentation_facts(spec, keys)


def _parse_keys(content: Any) -> _FileKeys:
    """Return the file's keys. Its format is checked first, as a later one may have other keys."""
    if isinstance(content, dict):
        file_format = parse(int, content.get("format") or FILE_FORMAT, "format")
        check_format(Path("It"), file_format, FILE_FORMAT)  # The caller names the file.
    return parse(_FileKeys, content)


def _photo_range(keys: _FileKeys) -> Levels | None:
    """Return the black and white that the file declares for 16-bit photos, if it does."""
    if keys.photo_range is None:
        return None
    black, white = keys.photo_range
    require(
        0 <= black < white < 2**16,
        "photo_range must be [black, white], rising from 0 to 65535, as in [0, 4095].",
    )
    return Levels(black, white, is_declared=True)


def _check_no_keys_of_other_tasks(keys: _FileKeys) -> None:
    for task, task_keys in _KEYS_OF_TASK.items():
        if task == keys.task:
            continue
        for key in task_keys:
            require(
                getattr(keys, key) is None,
                f"'{key}' has no meaning for the task {keys.task}. Remove it.",
            )


def _fold_count(keys: _FileKeys) -> int | None:
    """Return the `folds` of the one split that may have them."""
    counts = [split.folds for split in keys.splits.values() if split.folds]
    require(len(counts) < 2, "Only one split can have folds. Give the others a fraction.")
    return counts[0] if counts else None


def _groups_pattern(keys: _FileKeys) -> str | None:
    """Return `groups`, once it is known to be a regular expression."""
    if keys.groups is None:
        return None
    require(keys.blocks != "folders", "groups and blocks both say what goes together. Keep one.")
    try:
        return re.compile(keys.groups).pattern
    except re.error as error:
        raise UserError(f"groups is no regular expression: {error}. Correct it.") from error


def _source(split_name: str, keys: _FileKeys) -> Source:
    """Return where a split's files are. A folder that it does not name is the top-level one."""
    split = keys.splits[split_name]
    place = f"splits.{split_name}"
    images = split.images or keys.images
    targets = split.targets or keys.targets
    region = split.region or keys.region
    if not images:
        raise UserError(f"{place}.images is missing. Name its folder.")
    if not targets:
        raise UserError(f"{place}.targets is missing. Name its folder.")

    target_entries = parse(Listed[_FolderEntry], targets, f"{place}.targets")
    has_raters = isinstance(targets, list) and keys.task == "segmentation"
    require(
        has_raters or len(target_entries) == 1,
        f"Only a segmentation can have several raters. Give {place}.targets one folder.",
    )

    choices = [key for key in (split.ids, split.fraction, split.folds) if key is not None]
    require(len(choices) < 2, f"{place} has more than one of ids, fraction and folds. Keep one.")
    ids: Path | list[str] | None = None
    if isinstance(split.ids, str):
        ids = _path(split.ids)
    elif split.ids is not None:
        ids = parse(list[str], split.ids, f"{place}.ids")

    return Source(
        images=_folder(images),
        targets=[_folder(entry, default_suffix=keys.target_suffix) for entry in target_entries],
        has_raters=has_raters,
        region=_folder(region) if region else None,
        ids=ids,
        fraction=split.fraction,
        folds=split.folds,
    )


def _folder(entry: _FolderKeys, default_suffix: str = "") -> Folder:
    return Folder(_path(entry.folder), default_suffix if entry.suffix is None else entry.suffix)


def _path(text: str) -> Path:
    """Return a path that may have been written on Windows, or with `~`."""
    return Path(text.replace("\\", "/")).expanduser()


def _with_depth_facts(spec: OwnSpec, keys: _FileKeys) -> OwnSpec:
    """Return the spec with the scale of its depth maps, their holes and their protocol."""
    if keys.max_depth is None:
        protocol = Protocol("full")
    else:
        # The cap is in the name, so that results under different caps are not ranked together.
        protocol = Protocol(f"under-{keys.max_depth:g}m", depth_range=[0, keys.max_depth])
    return replace(
        spec,
        ignore=parse(list[float], keys.ignore, "ignore"),
        units_per_metre=keys.units_per_metre,
        max_depth=keys.max_depth,
        protocols={protocol.name: protocol},
    )


def _with_anomaly_facts(spec: OwnSpec, keys: _FileKeys) -> OwnSpec:
    """Return the spec with the values that mean `normal` and `anomaly` in its masks."""
    meanings = []
    for label, key in enumerate(ANOMALY_CLASSES):
        values = getattr(keys, key)
        require(bool(values), f"{key} must list its values in a mask, as in `{key}: [{label}]`.")
        meanings += [_Meaning(_value_or_colour(value, key), label) for value in values]
    labels = _label_table(meanings, keys.ignore, declared_in="normal, anomaly")
    return replace(spec.as_anomaly_set(ANOMALY_TRACKS), labels=labels)


def _with_segmentation_facts(spec: OwnSpec, keys: _FileKeys) -> OwnSpec:
    """Return the spec with its classes, their colours, and what the values in its masks mean."""
    classes = _checked_classes(keys.classes or [])
    indices = {name: index for index, name in enumerate(classes)}
    things = list(keys.things or ())
    for name in things:
        look_up("class in things", name, indices)
    spec = replace(spec, classes=classes, things=things, palette=_palette(classes, keys.colours))

    if not keys.labels:  # Each value in a mask is then the index of its class.
        require(
            not any(value.startswith("#") for value in keys.ignore),
            "ignore can hold a colour only if `labels` gives each class its colour too.",
        )
        return replace(spec, ignore=[*parse(list[int], keys.ignore, "ignore")])

    meanings = []
    for text, class_name in keys.labels.items():
        stored = _value_or_colour(text, "A key of labels")
        meanings.append(_Meaning(stored, look_up("class in labels", class_name, indices)))
    return replace(spec, labels=_label_table(meanings, keys.ignore, declared_in="labels"))


def _checked_classes(classes: list[str]) -> list[str]:
    require(
        2 <= len(classes) <= VOID,
        f"classes must list 2 to {VOID} names in the order of their values, as in [road, car].",
    )
    commonest, count = Counter(classes).most_common(1)[0]
    require(count == 1, f"The class '{commonest}' is listed twice. Rename one.")
    return classes


def _palette(classes: list[str], colours: dict[str, str] | None) -> list[list[int]]:
    """Return the RGB colour of each class, or nothing if the file chooses no colours.

    A class that is not in `colours` gets a default colour that no chosen class has.
    """
    if not colours:
        return []
    chosen = {}
    for name, colour in colours.items():
        look_up("class in colours", name, dict.fromkeys(classes))
        require(
            bool(re.fullmatch(_COLOUR, colour)),
            f'The colour of {name} cannot be {colour!r}. Give one in quotes, as in "#ffffff".',
        )
        chosen[name] = rgb_of(colour)

    # The second half of the defaults is spare, for classes whose own default has been chosen.
    defaults = default_colours(2 * len(classes), background_index(classes))
    spare = [rgb for rgb in defaults[len(classes) :] if rgb not in chosen.values()]
    palette = []
    for name, default in zip(classes, defaults, strict=False):
        if name in chosen:
            palette.append(chosen[name])
        elif default in chosen.values():
            palette.append(spare.pop(0))
        else:
            palette.append(default)
    return palette


def _label_table(
    meanings: list[_Meaning], ignore: list[str], declared_in: str
) -> dict[int | str, int]:
    """Return the label of each stored value or colour, with VOID for those in `ignore`.

    Args:
        declared_in: The keys that gave the `meanings`, for an error message.
    """
    meanings = meanings + [_Meaning(_value_or_colour(text, "ignore"), VOID) for text in ignore]
    table = {meaning.stored: meaning.label for meaning in meanings}
    for meaning in meanings:
        require(
            table[meaning.stored] == meaning.label,
            f"{meaning.stored} has two meanings, between {declared_in} and ignore. Keep one.",
        )
    return table


def _value_or_colour(text: str, place: str) -> int | str:
    """Return a whole number, or "#rrggbb" in lower case. `place` names the text in an error."""
    if re.fullmatch(_COLOUR, text):
        return text.lower()
    require(
        bool(re.fullmatch(_WHOLE_NUMBER, text)),
        f'{place} cannot be {text!r}. Give a whole number, or a colour in quotes: "#ff0000".',
    )
    return int(text)
