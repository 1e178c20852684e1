"""What an evaluation finds. docs/formats.md says what each field of a record means."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, Required, Self

from pydantic import with_config
from typing_extensions import TypedDict

from pixeldoubt.common.schemas import parse
from pixeldoubt.common.targets import background_in, named_background_in
from pixeldoubt.data.description.spec import Kind, Spec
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
    """Only the keys that code reads are declared. The others are kept, for people."""


class Shift(_Open, total=False):
    trained_on: str
    held_out: list[str]
    corruption: str
    severity: int


class OtherSplit(_Open, total=False):
    split: Required[str]
    fingerprint: Required[str]
    content_hash: str


class Member(_Open):
    run: str
    seed: int
    kept_step: int
    is_snapshot: bool
    settings: dict[str, Any]


class MethodFacts(_Open, total=False):
    source: str
    pretrained: Required[bool | None]
    parameters: Required[int | None]
    weight_samples: str | None
    novelty: str
    trained_on: str
    inputs: str
    variant: list[str]
    members: list[Member]
    calibrated_on: OtherSplit


class Training(_Open):
    copy: dict[str, str]
    images: int
    fingerprint: str
    kept_step: int | None
    is_snapshot: NotRequired[bool]
    started_from: dict[str, Any] | None


class Alert(_Open):
    kind: str
    step: int
    message: str


class Hardware(_Open):
    device: str
    threads: int


class Cost(_Open):
    seconds_per_image: float | None


class OwnMetric(_Open):
    plugin: str
    better: Better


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

    def __post_init__(self) -> None:
        self.update(vars(self), metrics={name: dict(vars(x)) for name, x in self.metrics.items()})

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> Self:
        """One whose scored pixels are all of one class is not complete, for whatever reason."""
        record = parse(cls, content)
        shares = (x.value for name, x in record.metrics.items() if name.startswith("share/class/"))
        if not record.complete or 1 not in shares:
            return record
        note = "Every scored pixel is of one class, so a constant would be perfect."
        return replace(record, complete=False, notes=[*record.notes, note])

    @property
    def name(self) -> str:
        """The method's, with any mirroring or recalibration."""
        return ", ".join([self.recipe, *self.method.get("variant", ())])

    @property
    def overall(self) -> dict[str, float]:
        """The metrics that are of the whole split, and have a value."""
        found = self.metrics.items()
        return {name: x.value for name, x in found if "/" not in name and x.value is not None}

    @property
    def outdated(self) -> list[str]:
        """The metrics that it has only by an earlier definition."""
        return list(filter(None, map(successor_of, self.overall)))

    @property
    def extras(self) -> set[str]:
        """Its scores, its plug-in metrics, and whichever of ours were chosen."""
        plugins = (own["plugin"] for own in self.own_metrics.values())
        return extras_of(self.scores, plugins, self.method.get("novelty"), self.chosen_metrics)

    def meaning_of(self, metric: str) -> Meaning:
        if own := self.own_metrics.get(metric):
            return Meaning(f"By {own['plugin']}.", LOWER if own["better"] == "lower" else HIGHER)
        return meaning_of(metric) or Meaning("")


@dataclass(frozen=True)
class Result:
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
    examples: list[Example]
    log: Sequence[Entry]
    """Of a run's training."""
    table: dict[str, Floats]
    """Each image's error, and then one number for each of its maps and each aggregation."""


def names_today(record: Mapping[str, Any], stored: Iterable[str]) -> list[str]:
    """Return today's names of metrics that were stored with a record, or with its plain JSON."""
    task, definitions = record["task"], record.get("definitions", 1)
    has_same_background = _has_same_background(record)
    return [name_today(name, task, definitions, has_same_background) for name in stored]


def _has_same_background(record: Mapping[str, Any]) -> bool:
    """Whether the class named just `background`, or no class, is its background today as well."""
    for prefix in "iou/", "dice/":
        classes = [x.removeprefix(prefix) for x in record["metrics"] if x.startswith(prefix)]
        if classes:
            return background_in(classes) == named_background_in(classes)
    # The chosen metrics do not show its classes. Any other record without them is a packed one,
    # of a built-in data set.
    return not record.get("chosen_metrics")


def extras_of(
    scores: Iterable[str], plugins: Iterable[str], novelty: str | None, chosen: Collection[str]
) -> set[str]:
    metrics = chosen or [ALL_METRICS]
    return {*scores, *plugins, *metrics, *[f"the novelty of {novelty}"] * bool(novelty)}
