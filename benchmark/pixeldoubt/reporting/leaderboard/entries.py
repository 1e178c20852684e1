"""What the leaderboard takes from a record."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.data.description.spec import Kind
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.per_image import read_replicates
from pixeldoubt.evaluation.records import EVIDENCE, RECORD, RECORDS, folders_with, open_record
from pixeldoubt.inference.prediction import NOVELTY
from pixeldoubt.metrics.glossary import Meaning, score_in
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.metric_names import ON_ANOMALIES
from pixeldoubt.reporting.origins import commands_of, description_of, revisions_of
from pixeldoubt.reporting.tables import setting_of, warnings_in
from pixeldoubt.runs.recipe import with_defaults

_DECLARED = (
    *("source", "trained_on", "classes", "family"),
    *("epistemic_given", "pretrained", "parameters"),
)
"""What tells apart two methods from outside. What was fitted differs between the seeds of one."""


class Contest(NamedTuple):
    """Records are ranked together only if all of this is the same."""

    dataset: str
    is_shifted: bool
    title: str
    protocol: str
    fingerprint: str
    negatives: str
    """The fingerprint of the negatives of the `ood_*` metrics, if they are of another data set."""
    task: Kind
    blocks: int
    """Records with other blocks have other resamples, and could not be paired."""


@dataclass(frozen=True)
class Entry:
    folder: str
    contest: Contest
    name: str
    recipe: str
    settings: dict[str, Any]
    traits: dict[str, Any]
    """All that makes the method what it is, but for its name and its seed."""
    seed: int
    sources: frozenset[str]
    """Hashes of what made its predictions, and of an ensemble's members."""
    values: dict[str, float]
    replicates: dict[str, Floats]
    is_complete: bool
    notes: list[str]
    warnings: list[str]
    pretrained: bool | None
    parameters: int | None
    seconds: float | None
    hardware: str
    own_metrics: dict[str, Meaning] = field(default_factory=dict)
    description: str = ""
    commands: Sequence[str] = ()
    revisions: Sequence[str] = ()
    """Sentences that name the commits at which it was trained and scored."""
    has_all_metrics: bool = True
    stand_ins: dict[str, str] = field(default_factory=dict)
    """For each novelty metric that the record lacks, the metric whose value stands in for it."""

    @property
    def is_rankable(self) -> bool:
        return self.is_complete and self.has_all_metrics

    @property
    def method(self) -> str:
        """The same for all the seeds of one method."""
        return json.dumps([self.name, self.traits], sort_keys=True)


def read_entry(path: Path, name: str) -> Entry:
    with open_record(path) as record:
        return _entry(path, name, record)


def read_entries(results: Path) -> list[Entry]:
    folder = results / RECORDS
    paths = folders_with(RECORD, folder)
    require(
        bool(paths),
        f"There are no records in {folder}. Copy the result.json and per_image.npz of an "
        f"evaluation into {folder / 'NAME'}, or name the folder that holds {RECORDS}/.",
    )
    return [read_entry(path, path.relative_to(folder).as_posix()) for path in paths]


def _entry(path: Path, folder: str, record: Record) -> Entry:
    method, replicates = record.method, read_replicates(path, record)
    require(
        replicates.keys() == record.overall.keys(),
        f"{path} was cut down to what a claim needs, and cannot be ranked. Move it to {EVIDENCE}/.",
    )
    values, notes = record.overall, record.notes
    stand_ins = {}
    if record.task == "anomaly" and (found := _stand_in_for_novelty(values)) is not None:
        suffix, words = found
        same = {f"ood_{x}_{NOVELTY}": f"ood_{x}{suffix}" for x in ON_ANOMALIES}
        stand_ins = {name: its for name, its in same.items() if its in values}
        values |= {name: values[its] for name, its in stand_ins.items()}
        replicates |= {name: replicates[its] for name, its in same.items() if its in replicates}
        notes = [*notes, f"Its {words} stands for {NOVELTY}."]
    is_timed_here = record.training or "source" in method
    return Entry(
        folder,
        Contest(
            record.dataset,
            bool(record.shift),
            setting_of(record),
            record.protocol,
            record.fingerprint,
            record.familiar["fingerprint"] if record.familiar else "",
            record.task,
            record.blocks,
        ),
        record.name,
        record.recipe,
        record.settings,
        _traits(record),
        record.seed,
        frozenset([record.run, *(member["run"] for member in method.get("members", ()))]),
        values,
        replicates,
        record.complete,
        notes,
        warnings_in(record),
        method["pretrained"],
        method["parameters"],
        record.cost["seconds_per_image"],
        "{device}, {threads} thread(s)".format(**record.hardware)
        if is_timed_here
        else "its author's hardware",
        {name: record.meaning_of(name) for name in record.own_metrics},
        description_of(record),
        commands_of(record, suffix=f"_SEED{record.seed}"),
        revisions_of(record),
        not record.chosen_metrics,
        stand_ins=stand_ins,
    )


def _stand_in_for_novelty(values: dict[str, float]) -> tuple[str, str] | None:
    """The suffix of its only score, or else of its total uncertainty; never of its best one."""
    scores = sorted({score for name in values if (score := score_in(name))})
    if len(scores) == 1 and scores != [NOVELTY]:
        return f"_{scores[0]}", f"score {scores[0]}"
    return ("", "total uncertainty") if NOVELTY not in scores and "ood_ap" in values else None


def _traits(record: Record) -> dict[str, Any]:
    traits: dict[str, Any] = {"T": record.samples} | (
        {"scores": sorted(record.scores)} if record.scores else {}
    )
    if novelty := record.method.get("novelty"):
        traits["novelty"] = novelty
    if fitted := record.method.get("calibrated_on"):
        traits["calibrated on"] = f"{fitted['split']} {fitted['fingerprint']}"
    if not (training := record.training):
        return traits | {key: x for key, x in record.method.items() if key in _DECLARED}
    settings, defaults = record.settings, with_defaults({})
    kept = defaults.keys() - {"seed", "eval.samples"}
    traits |= {key: settings[key] for key in sorted(kept)}
    traits["training copy"] = training["copy"]
    if "members" not in record.method:  # whose fractions overlap by chance
        traits["training images"] = training["images"]
    if members := record.method.get("members"):
        kinds = [x["settings"] | {"step": x["is_snapshot"] and x["kept_step"]} for x in members]
        traits["members"] = sorted(kinds, key=json.dumps)
        traits["weight samples"] = record.method["weight_samples"]
    if teacher := (training["started_from"] or {}).get("teacher"):
        traits["teacher's passes"] = teacher["samples"]
        theirs = {key: x for key, x in teacher["settings"].items() if key in defaults}
        traits |= {f"teacher's {key}": x for key, x in theirs.items() if x != defaults[key]}
    is_whole = settings["data.fraction"] == 1  # each seed draws a fraction of its own
    return traits | {"training data": training["fingerprint"] if is_whole else "a fraction"}
