"""The facts about a data set."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pixeldoubt.common.files import SHIPPED
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.targets import Task, background_in
from pixeldoubt.data.description.colours import default_colours
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import look_up

DATASETS = SHIPPED / "datasets"
Kind = Literal[Task, "anomaly"]
"""The `task` of a data set's file, and of a record."""
Align = Literal["median", "scale", "scale_shift", "inverse"]


@dataclass(frozen=True)
class Protocol:
    """Which pixels are scored, and how their errors are averaged."""

    name: str
    rows: list[int] | None = None
    """[first, past the last], in a frame of the data set's own size."""
    columns: list[int] | None = None
    depth_range: list[float] | None = None
    """Only targets strictly inside it count. In metres."""
    clamp: bool = True
    """Whether predictions are clamped to that range before their errors are taken."""
    average: Literal["pixel", "image"] = "pixel"
    """How depth errors are averaged. Every other metric pools all pixels."""
    align: Align | None = None
    """How a relative depth is fitted to each image's ground truth first."""
    least_components: list[int] | None = None
    """For anomalies: the pixels that a predicted component needs to count, and a true one."""

    @property
    def region(self) -> tuple[slice, slice]:
        rows, columns = (
            slice(*ends) if ends else slice(None) for ends in (self.rows, self.columns)
        )
        return rows, columns


ANOMALY_CLASSES = ["normal", "anomaly"]
TRACKS = {
    name: Protocol(name, least_components=least)
    for name, least in {"anomaly-track": [500, 100], "obstacle-track": [50, 10]}.items()
}
"""The protocols of SegmentMeIfYouCan (Chan et al. 2021)."""


@dataclass(frozen=True)
class Spec:
    name: str
    task: Task
    size: Size | None = None
    splits: dict[str, int | None] = field(default_factory=dict)
    """The number of frames in each split of a whole copy, where there is an official one."""
    protocols: dict[str, Protocol] = field(default_factory=lambda: {"full": Protocol("full")})
    validation_split: str = "val"
    """The split that training is followed on."""
    calibration_split: str | None = None
    """The split that `calibrate` takes by default, if not that one."""
    reported_split: str = "test"
    refused_splits: dict[str, str] = field(default_factory=dict)
    """Splits that a copy has but that must not be scored, with the reason."""
    shares_files_with: str | None = None
    """The data set whose folder, frame lists and downloads serve this one too."""
    obtain: str = ""
    """How to get it, where that is not `data download`."""

    is_anomaly: bool = False
    """Its masks are read as a segmentation into `ANOMALY_CLASSES`, which no method predicts."""
    groups: str | None = None
    """A pattern. What it captures in an id, such as a patient, must keep to one split."""
    folds: int | None = None
    """How many there are, if one split is a fold."""
    classes: list[str] = field(default_factory=list)
    palette: list[list[int]] = field(default_factory=list)
    label_ids: dict[str, list[int]] = field(default_factory=dict)
    """The publisher's values for each class, where they are not its index."""
    label_colours: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """For each class and for `void`, the publisher's names and colours that it takes in."""
    ignore: list[float] = field(default_factory=list)
    """The stored values that mean void, where labels are class indices; or a hole, in depth."""

    units_per_metre: float | None = None
    usual_depth: tuple[float, float] = (0.1, 200)
    """A median depth outside this range, in metres, points to a wrong scale."""

    @property
    def family(self) -> str:
        return self.shares_files_with or self.name

    @property
    def kind(self) -> Kind:
        return "anomaly" if self.is_anomaly else self.task

    def shares_files(self, other: "Spec") -> bool:
        """Whether these are two tasks on the same photos."""
        return self.name != other.name and self.family == other.family

    @property
    def void_classes(self) -> list[str]:
        """The classes whose own value is ignored, such as an `unlabelled` at index 0."""
        return [name for index, name in enumerate(self.classes) if index in self.ignore]

    @property
    def is_handed(self) -> bool:
        """Whether its classes tell left from right, so that a mirror image has the wrong labels."""
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", " ".join(self.classes))
        return {"left", "right"} <= set(map(str.lower, words))

    @property
    def class_colours(self) -> list[list[int]]:
        return self.palette or default_colours(len(self.classes), background_in(self.classes))

    def protocol(self, name: str | None = None, align: Align | None = None) -> Protocol:
        """The named protocol, or else the first. An alignment makes another of it."""
        found = look_up(f"{self.name} protocol", name or next(iter(self.protocols)), self.protocols)
        return replace(found, name=f"{found.name}+{align}", align=align) if align else found

    def official_ids(self, split: str) -> list[str]:
        return (DATASETS / self.family / f"{split}.txt").read_text(encoding="utf-8").split()


class Folder(NamedTuple):
    path: Path
    suffix: str = ""
    """What the name of a file in it adds to an id."""


@dataclass(frozen=True)
class Source:
    """Where a split's files are, and which of them are its own."""

    images: Folder
    targets: list[Folder]
    has_raters: bool = False
    """Whether `targets` was given as a list, with one for each rater."""
    region: Folder | None = None
    """Or one file, for all the images."""
    ids: Path | list[str] | None = None
    fraction: float | None = None
    folds: int | None = None

    def __str__(self) -> str:
        return ", ".join(f"{path}/" for path, _ in (self.images, *self.targets))


@dataclass(frozen=True, kw_only=True)
class OwnSpec(Spec):
    """A user's own data set."""

    file: Path
    sources: dict[str, Source]
    """Of each split, relative to the file."""
    blocks: Literal["images", "folders"] | None = None
    """What is independent of the rest: each image, or each innermost folder. None if not said."""
    labels: dict[int | str, int] = field(default_factory=dict)
    """If given, the index of a class, or VOID, for each stored value or "#rrggbb"."""
    max_depth: float | None = None
    """In metres. What lies there or beyond is a hole."""
    photo_range: Levels | None = None
