"""What the leaderboard takes from a record."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.errors import require
from pixeldoubt.evaluation.per_image import overall, read_replicates
from pixeldoubt.evaluation.records import EVIDENCE, RECORD, RECORDS, folders_with, reading
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.tables import name_in, setting_of, warnings_in
from pixeldoubt.runs.recipe import in_full
from pixeldoubt.targets import Task


class Contest(NamedTuple):
    """Records are ranked together only if all of this is the same."""

    dataset: str
    is_shifted: bool
    title: str
    protocol: str
    fingerprint: str
    familiar: str
    """The fingerprint of the negatives of the `ood_*` metrics, if they are of another data set."""
    task: Task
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

    @property
    def method(self) -> str:
        """The same for all the seeds of one method."""
        return json.dumps([self.name, self.traits], sort_keys=True)


def read_entries(results: Path) -> Iterator[Entry]:
    folder = results / RECORDS
    paths = folders_with(RECORD, folder)
    require(
        bool(paths),
        f"There are no records in {folder}. Copy the result.json and per_image.npz of an "
        f"evaluation into {folder / 'NAME'}, or name the folder that holds {RECORDS}/.",
    )
    for path in paths:
        with reading(path) as record:
            entry = _entry(path, path.relative_to(folder).as_posix(), record)
        yield entry


def _entry(path: Path, folder: str, record: dict[str, Any]) -> Entry:
    method, seconds = record["method"], record["cost"]["seconds_per_image"]
    replicates = read_replicates(path, record)
    require(
        replicates.keys() == overall(record).keys(),
        f"{path} was cut down to what a claim needs, and cannot be ranked. Move it to {EVIDENCE}/.",
    )
    timed_here = "{device}, {threads} thread(s)".format(**record["hardware"])
    return Entry(
        folder,
        Contest(
            str(record["dataset"]),
            bool(record["shift"]),
            setting_of(record),
            str(record["protocol"]),
            str(record["fingerprint"]),
            str(record["familiar"]["fingerprint"]) if record["familiar"] else "",
            record["task"],
            int(record["blocks"]),
        ),
        name_in(record),
        str(record["recipe"]),
        dict(record["settings"]),
        _traits(record),
        int(record["seed"]),
        frozenset(str(x["run"]) for x in (record, *method.get("members", ()))),
        {name: float(record["metrics"][name]["value"]) for name in replicates},
        replicates,
        record["complete"] is True,
        list(map(str, record["notes"])),
        warnings_in(record),
        method["pretrained"],
        method["parameters"] and int(method["parameters"]),
        seconds and float(seconds),
        timed_here if record["training"] else "its author's hardware",
    )


def _traits(record: dict[str, Any]) -> dict[str, Any]:
    traits: dict[str, Any] = {"T": int(record["samples"])}
    if not (training := record["training"]):
        return traits | record["method"]
    settings, defaults = record["settings"], in_full({})
    kept = defaults.keys() - {"seed", "eval.samples"}
    traits |= {key: settings[key] for key in sorted(kept)}
    traits["training copy"] = training["copy"]
    if "members" not in record["method"]:  # whose fractions overlap by chance
        traits["training images"] = training["images"]
    if members := record["method"].get("members"):
        kinds = [x["settings"] | {"step": x["is_snapshot"] and x["kept_step"]} for x in members]
        traits["members"] = sorted(kinds, key=json.dumps)
        traits["weight samples"] = record["method"]["weight_samples"]
    if teacher := (training["started_from"] or {}).get("teacher"):
        traits["teacher's passes"] = teacher["samples"]
        theirs = {key: x for key, x in teacher["settings"].items() if key in defaults}
        traits |= {f"teacher's {key}": x for key, x in theirs.items() if x != defaults[key]}
    if fitted := record["method"].get("calibrated_on"):
        traits["calibrated on"] = f"{fitted['split']} {fitted['fingerprint']}"
    is_whole = settings["data.fraction"] == 1  # each seed draws a fraction of its own
    return traits | {"training data": training["fingerprint"] if is_whole else "a fraction"}
