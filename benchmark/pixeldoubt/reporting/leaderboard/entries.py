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
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.reporting.leaderboard.method_names import MethodNames
from pixeldoubt.reporting.leaderboard.traits import Traits, traits_of
from pixeldoubt.reporting.metric_names import OOD_MEASURES, ranking_of, scores_in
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
    """For each novelty metric that the record lacks, the metric whose value stands in for it."""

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
    """Return the entry under another name. Its description takes what the old name added."""
    description = entry.description
    if entry.adjustments:
        description += f" {', '.join(entry.adjustments).capitalize()}."
    return replace(entry, name=name, description=description)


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
        entry = Entry(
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
        return _with_stand_in_for_novelty(entry) if record.task == "anomaly" else entry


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


def _with_stand_in_for_novelty(entry: Entry) -> Entry:
    """Return the entry with the `ood_*_novelty` metrics, by which anomaly sets are ranked.

    A method with neither kind of novelty is ranked by its only score, or else by its total
    uncertainty. The best of several scores never stands in, since that would be a choice made on
    the test set.
    """
    scores = scores_in(entry.values)
    if NOVELTY in scores or OBJECT_NOVELTY in scores:
        return entry
    if len(scores) == 1:
        suffix = f"_{scores[0]}"
        map_name = f"score {scores[0]}"
    elif "ood_ap" in entry.values:
        suffix = ""
        map_name = "total uncertainty"
    else:
        return entry

    stand_ins = {}
    for measure in OOD_MEASURES:
        stand_in = f"ood_{measure}{suffix}"
        if stand_in in entry.values:
            stand_ins[f"ood_{measure}_{NOVELTY}"] = stand_in
    return _with_stand_ins(entry, stand_ins, f"Its {map_name} stands for {NOVELTY}.")


def with_stand_ins_for_object_novelty(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries, such that `object_novelty` ranks each set of anomalies that has it.

    On such a set, a method without that map is ranked by its `novelty`, or by what stands for it.
    """
    contests = {
        entry.contest
        for entry in entries
        if entry.contest.task == "anomaly" and OBJECT_NOVELTY in scores_in(entry.values)
    }
    return [
        _with_stand_in_for_object_novelty(entry) if entry.contest in contests else entry
        for entry in entries
    ]


def _with_stand_in_for_object_novelty(entry: Entry) -> Entry:
    if OBJECT_NOVELTY in scores_in(entry.values):
        return entry
    stand_ins = {}
    for measure in OOD_MEASURES:
        of_novelty = f"ood_{measure}_{NOVELTY}"
        if of_novelty in entry.values:
            stand_in = entry.stand_ins.get(of_novelty, of_novelty)
            stand_ins[f"ood_{measure}_{OBJECT_NOVELTY}"] = stand_in
    if not stand_ins:
        return entry
    map_name = ranking_of(next(iter(stand_ins.values())))
    return _with_stand_ins(entry, stand_ins, f"Its {map_name} stands for {OBJECT_NOVELTY}.")


def _with_stand_ins(entry: Entry, stand_ins: dict[str, str], note: str) -> Entry:
    """Return the entry with a note, and with each key of `stand_ins` as a copy of its value."""
    values = {name: entry.values[stand_in] for name, stand_in in stand_ins.items()}
    replicates = {name: entry.replicates[stand_in] for name, stand_in in stand_ins.items()}
    return replace(
        entry,
        values=entry.values | values,
        replicates=entry.replicates | replicates,
        notes=[*entry.notes, note],
        stand_ins=entry.stand_ins | stand_ins,
    )
