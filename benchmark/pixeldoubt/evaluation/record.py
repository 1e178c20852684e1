"""What an evaluation finds. docs/formats.md says what each field of a record means."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, Required, Self

from pydantic import with_config
from typing_extensions import TypedDict

from pixeldoubt.common.schemas import parse
from pixeldoubt.common.targets import background_index, exact_background_index
from pixeldoubt.data.description.spec import Kind, Spec
from pixeldoubt.evaluation.detection_curves import DetectionCurve
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.metrics import Curve, Estimate, Retention, Statistics
from pixeldoubt.metrics.glossary import HIGHER, LOWER, Meaning, meaning_of, name_today, successor_of
from pixeldoubt.metrics.plugins import Better
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.runs.folder import Entry

FORMAT = 1
ALL_METRICS = "all metrics"


@with_config(extra="allow")
class _Open(TypedDict):
    """A part of a record. Only the keys that code reads are declared, and all others are kept."""


class Shift(_Open, total=False):
    """How the scored images differ from the training images."""

    trained_on: str
    held_out: list[str]
    corruption: str
    severity: int


class OtherSplit(_Open, total=False):
    """A split that the figures rest on, other than the scored one."""

    split: Required[str]
    fingerprint: Required[str]
    content_hash: str


class Member(_Open):
    """One run of an ensemble."""

    run: str
    seed: int
    kept_step: int
    is_snapshot: bool
    settings: dict[str, Any]


class MethodFacts(_Open, total=False):
    """A summary of the method."""

    source: str
    pretrained: Required[bool | None]
    parameters: Required[int | None]
    weight_samples: str | None
    novelty: str
    trained_on: str
    inputs: str
    classes: dict[str, list[str]]
    variant: list[str]
    members: list[Member]
    calibrated_on: OtherSplit


class Training(_Open):
    """What a run was trained on, and which of its weights were kept."""

    copy: dict[str, str]
    images: int
    fingerprint: str
    kept_step: int | None
    is_snapshot: NotRequired[bool]
    started_from: dict[str, Any] | None


class Alert(_Open):
    """A warning from training."""

    kind: str
    step: int
    message: str


class Hardware(_Open):
    """The machine that evaluated."""

    device: str
    threads: int


class Cost(_Open):
    """The time that the evaluation took."""

    seconds_per_image: float | None


class OwnMetric(_Open):
    """A metric of a user's plug-in."""

    plugin: str
    better: Better


class ThresholdFacts(_Open):
    """The threshold by which pixels were flagged."""

    id: str
    map: str
    value: float
    goal: str
    wanted: float


@dataclass(frozen=True)
class Record(dict[str, Any]):
    """The content of result.json. As a dict, it is that file's plain JSON."""

    format: int
    run: str
    dataset: str
    split: str
    protocol: str
    shift: Shift | None
    samples: int
    images: int
    fingerprint: str
    content_hash: str
    task: Kind
    pixels: int
    blocks: int
    copy: dict[str, str] = field()  # type: ignore[assignment]
    recipe: str
    seed: int
    complete: bool
    notes: list[str]
    warnings: list[Alert]
    method: MethodFacts
    settings: dict[str, Any]
    training: Training | None
    familiar: OtherSplit | None
    """The in-distribution split, where the scored one is of another data set."""
    cost: Cost
    code: dict[str, Any]
    hardware: Hardware
    metrics: dict[str, Estimate] = field(repr=False)
    definitions: int = 1
    pavpu_threshold: float | None = None
    scores: list[str] = field(default_factory=list)
    own_metrics: dict[str, OwnMetric] = field(default_factory=dict)
    chosen_metrics: list[str] = field(default_factory=list)
    dice_classes: list[str] | None = None
    """The classes that count in `dice` and `ged`. None without classes, and in older records."""
    limit: int | None = None
    """The `--limit` on the number of images."""
    only_limited: bool = False
    """Whether the `limit` is the only reason why the record is not complete."""
    threshold: ThresholdFacts | None = None
    """The `--threshold` behind `flagged_share` and the like."""

    def __post_init__(self) -> None:
        plain_metrics = {name: dict(vars(estimate)) for name, estimate in self.metrics.items()}
        self.update(vars(self), metrics=plain_metrics)

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> Self:
        """Return a checked record. If all scored pixels are of one class, it is not complete."""
        record = parse(cls, content)
        class_shares = [
            estimate.value
            for name, estimate in record.metrics.items()
            if name.startswith("share/class/")
        ]
        if not (record.complete or record.only_limited) or 1 not in class_shares:
            return record
        note = "Every scored pixel is of one class, so a constant would be perfect."
        return replace(record, complete=False, only_limited=False, notes=[*record.notes, note])

    @property
    def name(self) -> str:
        """The method's name, with any mirroring or recalibration."""
        return ", ".join([self.recipe, *self.method.get("variant", ())])

    @property
    def overall(self) -> dict[str, float]:
        """The defined metrics of the whole split, without those of one class or stratum."""
        return {
            name: estimate.value
            for name, estimate in self.metrics.items()
            if "/" not in name and estimate.value is not None
        }

    @property
    def outdated(self) -> list[str]:
        """The metrics that the record has only by an earlier definition."""
        successors = [successor_of(name) for name in self.overall]
        return [name for name in successors if name]

    @property
    def extras(self) -> set[str]:
        """The scores and metrics that were asked for, as `extras_of` names them."""
        plugins = [metric["plugin"] for metric in self.own_metrics.values()]
        novelty = self.method.get("novelty")
        threshold_id = self.threshold["id"] if self.threshold else None
        return extras_of(self.scores, plugins, novelty, self.chosen_metrics, threshold_id)

    def meaning_of(self, metric: str) -> Meaning:
        """Return what a built-in metric, or one of the record's plug-ins, means."""
        own = self.own_metrics.get(metric)
        if own is not None:
            return Meaning(f"By {own['plugin']}.", LOWER if own["better"] == "lower" else HIGHER)
        return meaning_of(metric) or Meaning("")


@dataclass(frozen=True)
class Result:
    """All that an evaluation finds: its record, and what its other files are made from."""

    spec: Spec
    record: Record
    per_image: Statistics
    """The `ids`, the `blocks`, and each image's small sums."""
    strata: Statistics
    """The sums of the breakdowns, as (blocks, strata)."""
    replicates: dict[str, Floats]
    """Each metric in each bootstrap resample."""
    curves: list[Curve]
    retention: list[Retention]
    detection: list[DetectionCurve]
    examples: list[Example]
    log: Sequence[Entry]
    """An entry for each step of a run's training."""
    table: dict[str, Floats]
    """Each image's error, and then one number for each of its maps and each aggregation."""


def names_today(record: Mapping[str, Any], stored: Iterable[str]) -> list[str]:
    """Return today's names of a record's metrics. One that has been redefined gets a suffix."""
    definitions = record.get("definitions", 1)
    has_same_background = _has_same_background(record)
    return [name_today(name, record["task"], definitions, has_same_background) for name in stored]


def _has_same_background(record: Mapping[str, Any]) -> bool:
    """Whether an older record's `dice` left out the class that is left out today.

    Earlier releases knew the background only by the exact name `background`.
    """
    for prefix in "iou/", "dice/":
        classes = [x.removeprefix(prefix) for x in record["metrics"] if x.startswith(prefix)]
        if classes:
            return background_index(classes) == exact_background_index(classes)
    # The record does not list its classes. If it has only some metrics, it may be of any data set.
    # Otherwise it is a packed record of a built-in data set, whose background has not changed.
    is_of_any_dataset = bool(record.get("chosen_metrics"))
    return not is_of_any_dataset


def extras_of(
    scores: Iterable[str],
    plugins: Iterable[str],
    novelty: str | None,
    chosen: Collection[str],
    threshold_id: str | None,
) -> set[str]:
    """Return a name for each thing that was asked of an evaluation.

    A stored record is replaced only by an evaluation that has all of its extras.
    """
    extras = {*scores, *plugins, *(chosen or [ALL_METRICS])}
    if novelty:
        extras.add(f"the novelty of {novelty}")
    if threshold_id:
        extras.add(f"the threshold {threshold_id}")
    return extras
