"""What the leaderboard takes from a record."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.errors import require
from pixeldoubt.evaluation.records import RECORD, read_replicates, reading
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.glossary import WORDS
from pixeldoubt.reporting.tables import name_in, setting_of, warnings_in
from pixeldoubt.runs.recipe import Recipe, flattened
from pixeldoubt.targets import Task

RECORDS = "records"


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


@dataclass(frozen=True)
class Entry:
    folder: str
    contest: Contest
    name: str
    traits: dict[str, Any]
    """All that makes the method what it is, but for its name and its seed."""
    seed: int
    source: str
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
    paths = sorted(folder.rglob(RECORD))
    require(
        bool(paths),
        f"There are no records in {folder}. Copy the result.json and per_image.npz of an "
        f"evaluation into {folder / 'NAME'}, or name the folder that holds {RECORDS}/.",
    )
    for path in paths:
        with reading(path.parent) as record:
            entry = _entry(path.parent, path.parent.relative_to(folder).as_posix(), record)
        yield entry


def _entry(path: Path, folder: str, record: dict[str, Any]) -> Entry:
    method, seconds = record["method"], record["cost"]["seconds_per_image"]
    replicates = read_replicates(path, record)
    require(record["task"] in WORDS, f"{path / RECORD} is of an unknown task. Upgrade pixeldoubt.")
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
        ),
        name_in(record),
        _traits(record),
        int(record["seed"]),
        str(record["run"]),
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
    # With the defaults filled in, a record from before a key was added joins those from after.
    settings = flattened(asdict(Recipe())) | record["settings"]
    kept = Recipe().essentials().keys() - {"seed", "eval.samples"}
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
        defaults = Recipe().essentials()
        traits |= {f"teacher's {k}": v for k, v in teacher["settings"].items() if v != defaults[k]}
    if fitted := record["method"].get("calibrated_on"):
        traits["calibrated on"] = f"{fitted['split']} {fitted['fingerprint']}"
    is_whole = settings["data.fraction"] == 1  # each seed draws a fraction of its own
    return traits | {"training data": training["fingerprint"] if is_whole else "a fraction"}
