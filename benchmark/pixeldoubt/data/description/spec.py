"""The facts about a data set: its task, splits, classes and protocols, whichever copy is read."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pixeldoubt.common.files import SHIPPED
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.targets import Task, background_index
from pixeldoubt.data.description.colours import default_colours
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import look_up
from pixeldoubt.options import Align

DATASETS = SHIPPED / "datasets"
"""The folder that has a subfolder of facts for each shipped data set."""
FILE_FORMAT = 1
"""The version of a data set's YAML file, whether shipped or a user's own."""

Kind = Literal[Task, "anomaly"]
"""The `task` of a data set's file, and of a record."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
"""One word of a name, such as `left` in `left_lung`, `LeftLung` or `LEFT LUNG`."""


@dataclass(frozen=True)
class Protocol:
    """Which pixels are scored, and how their errors are averaged."""

    name: str
    rows: list[int] | None = None
    """The crop, as [first, past the last], in a frame of the data set's own size."""
    columns: list[int] | None = None
    depth_range: list[float] | None = None
    """[nearest, farthest] in metres. Only targets strictly inside the range count."""
    clamp: bool = True
    """Whether predictions are clamped to `depth_range` before their errors are taken."""
    average: Literal["pixel", "image"] = "pixel"
    """How depth errors are averaged. Every other metric pools all pixels."""
    align: Align | None = None
    """How a relative depth is fitted to each image's ground truth before it is scored."""
    least_components: list[int] | None = None
    """For anomalies: the fewest pixels with which a [predicted, true] component counts."""

    @property
    def region(self) -> tuple[slice, slice]:
        """The crop, as an index into an (H, W) array."""
        rows = slice(*self.rows) if self.rows else slice(None)
        columns = slice(*self.columns) if self.columns else slice(None)
        return rows, columns


ANOMALY_CLASSES = ["normal", "anomaly"]
_ANOMALY_PALETTE = [[70, 70, 70], [255, 160, 0]]
ANOMALY_TRACKS = {
    "anomaly-track": Protocol("anomaly-track", least_components=[500, 100]),
    "obstacle-track": Protocol("obstacle-track", least_components=[50, 10]),
}
"""The protocols of SegmentMeIfYouCan (Chan et al. 2021)."""


@dataclass(frozen=True)
class Spec:
    """The facts about a data set. The fields are the keys of a shipped `dataset.yaml`."""

    name: str
    task: Task
    size: Size | None = None
    """The (height, width) of its frames, if it declares one."""
    splits: dict[str, int | None] = field(default_factory=dict)
    """The number of frames in each split of a whole copy, where there is an official number."""
    protocols: dict[str, Protocol] = field(default_factory=lambda: {"full": Protocol("full")})
    """The first is the default."""
    validation_split: str = "val"
    """The split that is scored during training."""
    calibration_split: str | None = None
    """The split that `calibrate` takes by default, if that is not the validation split."""
    reported_split: str = "test"
    """The split that is evaluated by default."""
    refused_splits: dict[str, str] = field(default_factory=dict)
    """Splits that a copy has but that must not be scored, with the reason."""
    shares_files_with: str | None = None
    """The data set whose folder, frame lists and downloads serve this one too."""
    obtain: str = ""
    """How to get the data set, if `data download` cannot."""

    is_anomaly: bool = False
    """Whether the masks are read as a segmentation into `ANOMALY_CLASSES`, which no method
    predicts."""
    groups: str | None = None
    """A regular expression. What it captures in an id, such as a patient, keeps to one split."""
    folds: int | None = None
    """The number of folds, if one split is a fold."""
    classes: list[str] = field(default_factory=list)
    things: list[str] = field(default_factory=list)
    """The classes that are countable objects. The others are stuff, such as road and sky."""
    palette: list[list[int]] = field(default_factory=list)
    """The RGB colour of each class, if the data set has its own."""
    label_ids: dict[str, list[int]] = field(default_factory=dict)
    """The publisher's values for each class, where they are not the class's index."""
    label_colours: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """For each class and for `void`, the publisher's classes that it merges, with their colours."""
    ignore: list[float] = field(default_factory=list)
    """The stored values that mean void, where labels are class indices; or a hole, in depth."""

    units_per_metre: float | None = None
    """The scale of the depth files, such as 1000 for millimetres."""
    usual_depth: tuple[float, float] = (0.1, 200)
    """A median depth outside this range, in metres, points to a wrong scale."""

    @property
    def family(self) -> str:
        """The name of the data set whose files this one reads, which is usually its own."""
        return self.shares_files_with or self.name

    @property
    def kind(self) -> Kind:
        """The task, with anomaly detection told apart from segmentation."""
        return "anomaly" if self.is_anomaly else self.task

    @property
    def void_classes(self) -> list[str]:
        """The classes whose own value is ignored, such as an `unlabelled` at index 0."""
        return [name for index, name in enumerate(self.classes) if index in self.ignore]

    @property
    def thing_labels(self) -> list[int]:
        """The indices of the `things` among the classes."""
        return [self.classes.index(name) for name in self.things]

    @property
    def tells_left_from_right(self) -> bool:
        """Whether the classes tell left from right, so that a mirror image has the wrong labels."""
        words = {word.lower() for word in _WORD.findall(" ".join(self.classes))}
        return {"left", "right"} <= words

    @property
    def class_colours(self) -> list[list[int]]:
        """The RGB colour in which each class is drawn."""
        if self.palette:
            return self.palette
        return default_colours(len(self.classes), background_index(self.classes))

    def shares_files(self, other: "Spec") -> bool:
        """Return whether the two data sets are different tasks on the same photos."""
        return self.name != other.name and self.family == other.family

    def protocol(self, name: str | None = None, align: Align | None = None) -> Protocol:
        """Return the named protocol, or else the default one.

        An alignment is added to the protocol's name, because it makes scores incomparable.
        """
        if not name:
            name = next(iter(self.protocols))
        protocol = look_up(f"{self.name} protocol", name, self.protocols)
        if not align:
            return protocol
        return replace(protocol, name=f"{protocol.name}+{align}", align=align)

    def official_ids(self, split: str) -> list[str]:
        """Return the entries of the shipped list for a split."""
        return (DATASETS / self.family / f"{split}.txt").read_text(encoding="utf-8").split()

    def as_anomaly_set(self, protocols: dict[str, Protocol]) -> Self:
        """Return a copy whose masks mark anomalies, and which is scored under these protocols."""
        return replace(
            self,
            is_anomaly=True,
            classes=ANOMALY_CLASSES,
            palette=_ANOMALY_PALETTE,
            protocols=protocols,
        )


class Folder(NamedTuple):
    """A folder that has a file for each id."""

    path: Path
    suffix: str = ""
    """What a file's name adds to its id, before the extension, such as `_mask`."""


@dataclass(frozen=True)
class Source:
    """Where a split's files are, and which of them belong to the split.

    At most one of `ids`, `fraction` and `folds` is set.
    """

    images: Folder
    targets: list[Folder]
    """One folder for each rater."""
    has_raters: bool = False
    """Whether the user gave `targets` as a list, even a list of one."""
    region: Folder | None = None
    """Masks of the pixels that count. The path may instead be one file, for all the images."""
    ids: Path | list[str] | None = None
    """The split's ids, or a file that lists them."""
    fraction: float | None = None
    folds: int | None = None

    def __str__(self) -> str:
        return ", ".join(f"{folder.path}/" for folder in (self.images, *self.targets))


@dataclass(frozen=True, kw_only=True)
class OwnSpec(Spec):
    """The facts about a user's own data set."""

    file: Path
    """The YAML file that describes it."""
    sources: dict[str, Source]
    """Where each split's files are, relative to the YAML file."""
    blocks: Literal["images", "folders"] | None = None
    """What is independent of the rest: each image, or each innermost folder. None if not said."""
    labels: dict[int | str, int] = field(default_factory=dict)
    """The index of a class, or VOID, for each stored value or "#rrggbb". Empty if the stored
    values are the indices."""
    max_depth: float | None = None
    """In metres. A depth at or beyond it is a hole."""
    photo_range: Levels | None = None
    """The declared black and white of its 16-bit photos."""
