"""Reading a record into an entry, which holds what the leaderboard needs of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.per_image import read_replicates
from pixeldoubt.evaluation.records import EVIDENCE, RECORD, RECORDS, folders_with, open_record
from pixeldoubt.metrics.glossary import Meaning
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.leaderboard.method_names import MethodNames
from pixeldoubt.reporting.leaderboard.traits import Traits, traits_of
from pixeldoubt.reporting.origins import commands_of, description_of, revisions_of
from pixeldoubt.reporting.record_text import setting_of, warnings_in


class Contest(NamedTuple):
    """The conditions of an evaluation. Records are ranked together only if all are the same.

    Boards are sorted by these fields, in this order.
    """

    dataset: str
    is_shifted: bool
    title: str
    """The data set, the split and any shift, in words."""
    protocol: str
    fingerprint: str
    negatives: str
    """The fingerprint of the negatives of the `ood_*` metrics, if they are of another data set."""
    task: Kind
    blocks: int
    """The number of blocks that are resampled. Only records with the same blocks can be paired."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One record on the leaderboard, which is one seed of one method."""

    folder: str
    """What messages and links call the record."""
    contest: Contest
    name: str
    """The method's name, with any mirroring or recalibration."""
    recipe: str
    settings: dict[str, Any]
    traits: Traits
    seed: int
    sources: frozenset[str]
    """Hashes of what made the predictions, and of an ensemble's members."""
    values: dict[str, float]
    replicates: dict[str, Floats]
    """Each metric's value in each bootstrap resample."""
    is_complete: bool = True
    has_all_metrics: bool = True
    """False if the user chose only some metrics."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pretrained: bool | None = None
    parameters: int | None = None
    seconds: float | None = None
    """The time that one image takes."""
    hardware: str = ""
    own_metrics: dict[str, Meaning] = field(default_factory=dict)
    """The metrics of the user's plug-ins."""
    description: str = ""
    adjustments: Sequence[str] = ()
    """Any mirroring, recalibration or conformal level, in the words of the record's name."""
    commands: Sequence[str] = ()
    """The commands that make the record again."""
    revisions: Sequence[str] = ()
    """Sentences that name the commits at which the method was trained and scored."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """For each metric that ranks its board but that it lacks, the metric that stands in."""

    @property
    def is_rankable(self) -> bool:
        """Whether the record covers the whole split, with every metric."""
        return self.is_complete and self.has_all_metrics

    @property
    def method_key(self) -> str:
        """A text that all the seeds of one method share, and no other method has."""
        return json.dumps([self.name, self.traits], sort_keys=True)


def read_entries(results: Path) -> list[Entry]:
    """Return an entry for each record below `results/records`, under its name in `MethodNames`."""
    folder = results / RECORDS
    paths = folders_with(RECORD, folder)
    require(
        bool(paths),
        f"There are no records in {folder}. Copy the result.json and per_image.npz of an "
        f"evaluation into {folder / 'NAME'}, or name the folder that holds {RECORDS}/.",
    )
    method_names = MethodNames(results)
    entries = []
    for path in paths:
        entry = read_entry(path, path.relative_to(folder).as_posix())
        if name := method_names.name_of(entry.folder):
            entry = _renamed(entry, name)
        entries.append(entry)
    return entries


def _renamed(entry: Entry, name: str) -> Entry:
    """Return the entry under another name.

    The old name becomes a trait, because it may be all that tells two methods apart, such as two
    samplers of one run. Any mirroring or recalibration moves to the description.
    """
    description = entry.description
    if entry.adjustments:
        description += f" {', '.join(entry.adjustments).capitalize()}."
    traits = entry.traits | {"recorded as": entry.name}
    return replace(entry, name=name, traits=traits, description=description)


def read_entry(path: Path, name: str) -> Entry:
    """Return the entry of the record in the folder `path`. Messages and links call it `name`."""
    with open_record(path) as record:
        replicates = read_replicates(path, record)
        require(
            replicates.keys() == record.overall.keys(),
            f"{path} was cut down to what a claim needs, and cannot be ranked. "
            f"Move it to {EVIDENCE}/.",
        )
        member_runs = [member["run"] for member in record.method.get("members", ())]
        return Entry(
            folder=name,
            contest=_contest_of(record),
            name=record.name,
            recipe=record.recipe,
            settings=record.settings,
            traits=traits_of(record),
            seed=record.seed,
            sources=frozenset([record.run, *member_runs]),
            values=record.overall,
            replicates=replicates,
            is_complete=record.complete,
            has_all_metrics=not record.chosen_metrics,
            notes=record.notes,
            warnings=warnings_in(record),
            pretrained=record.method["pretrained"],
            parameters=record.method["parameters"],
            seconds=record.cost["seconds_per_image"],
            hardware=_hardware_of(record),
            own_metrics={metric: record.meaning_of(metric) for metric in record.own_metrics},
            description=description_of(record),
            adjustments=[
                word
                for word in record.method.get("variant", ())
                if word != record.method.get("sampler")
            ],
            commands=commands_of(record, suffix=f"_SEED{record.seed}"),
            revisions=revisions_of(record),
        )


def _contest_of(record: Record) -> Contest:
    return Contest(
        dataset=record.dataset,
        is_shifted=bool(record.shift),
        title=setting_of(record),
        protocol=record.protocol,
        fingerprint=record.fingerprint,
        negatives=record.familiar["fingerprint"] if record.familiar else "",
        task=record.task,
        blocks=record.blocks,
    )


def _hardware_of(record: Record) -> str:
    """Return what the method was timed on. The time of a folder of files is its author's word."""
    if record.training or "source" in record.method:
        return f"{record.hardware['device']}, {record.hardware['threads']} thread(s)"
    return "its author's hardware"
