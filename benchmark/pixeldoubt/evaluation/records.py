"""The files of a result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from pixeldoubt.common.files import csv_text, reading_json, write_json, write_text
from pixeldoubt.data.description.spec import Kind
from pixeldoubt.data.files.finding import walk
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.examples import save_examples
from pixeldoubt.evaluation.per_image import PER_IMAGE, write_per_image
from pixeldoubt.evaluation.record import ALL_METRICS, FORMAT, Record, Result, names_today
from pixeldoubt.inference.prediction import NOVELTY
from pixeldoubt.metrics.glossary import DEFINITIONS
from pixeldoubt.runs.recipe import with_defaults

RECORD, EXAMPLE_MAPS = "result.json", "examples.npz"
CALIBRATION, SPARSIFICATION = "calibration.csv", "sparsification.csv"
TABLE = "per_image.csv"
REPORT, MAPS = "report.html", "maps"

RECORDS, EVIDENCE = "records", "evidence"
"""In a folder of results: those that are ranked, and those that only a claim needs."""

_COUNTED_TWICE = (
    "Its fitted variance is too large, because it includes the spread of its samples. Score it "
    "again."
)


def check_free_for(folder: Path, identity: dict[str, Any], extras: set[str]) -> None:
    """Refuse a folder in which this evaluation would overwrite anything but itself."""
    fix = "Choose another --out, or delete this one."
    if not (folder / RECORD).exists():
        for name in PER_IMAGE, EXAMPLE_MAPS, CALIBRATION, SPARSIFICATION, TABLE, REPORT, MAPS:
            require(not (folder / name).exists(), f"{folder} already holds {name}. {fix}")
        return
    try:
        stored = dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{folder} holds a {RECORD} that is not one of ours. {fix}") from error
    changes = [
        f"{key} is {stored.get(key)} there and {value} here"
        for key, value in identity.items()
        if value != stored.get(key)
    ]
    require(not changes, f"{folder} holds a different evaluation: {'; '.join(changes)}. {fix}")
    has_more = stored.get("scores") or stored.get("own_metrics") or ALL_METRICS not in extras
    if has_more or NOVELTY in stored.get("method", ()):
        record = read_record(folder)
        kept = extras.union(record.chosen_metrics if ALL_METRICS in extras else ())
        lost = ", ".join(sorted(record.extras - kept))
        require(not lost, f"The record in {folder} has {lost} too, which would be lost. {fix}")


def write_record(folder: Path, result: Result) -> None:
    write_json(folder / RECORD, result.record)
    write_per_image(folder, result)
    save_examples(folder / EXAMPLE_MAPS, result.spec, result.examples)
    table = {"id": result.per_image["ids"], "block": result.per_image["blocks"], **result.table}
    write_text(folder / TABLE, csv_text(list(table), zip(*table.values(), strict=True)))

    rows = [
        [curve.name, *point]
        for curve in result.curves
        for point in zip(curve.expected, curve.observed, curve.counts, strict=True)
    ]
    write_text(folder / CALIBRATION, csv_text(["curve", "expected", "observed", "count"], rows))
    rows = [
        [curve.ranking, *point]
        for curve in result.retention
        for point in zip(curve.kept, curve.error, curve.precision, strict=True)
    ]
    write_text(folder / SPARSIFICATION, csv_text(["ranking", "kept", "error", "precision"], rows))


@contextmanager
def open_record(folder: Path) -> Iterator[Record]:
    """A folder's record. If the block finds something amiss in it, that is blamed on the files."""
    path = folder / RECORD
    if not path.is_file():
        inner = min(folder.glob(f"*/{RECORD}"), default=None)
        example = f", such as {inner.parent}" if inner else ""
        raise UserError(f"{folder} holds no {RECORD}. Give the folder of one evaluation{example}.")
    fix = "The fault may be in a file beside it. Write them again with eval or score."
    with reading_json(path, FORMAT, fix) as record:
        yield _in_todays_terms(path, record)


def read_record(folder: Path) -> Record:
    with open_record(folder) as record:
        return record


def _in_todays_terms(path: Path, content: dict[str, Any]) -> Record:
    """With all its settings, and with other names for the metrics that have been redefined."""
    definitions, task = content.get("definitions", 1), content["task"]
    require(
        definitions <= DEFINITIONS and task in get_args(Kind),
        f"{path} is of a task, or of metrics, that this pixeldoubt does not know. Upgrade it.",
    )
    stored = content["metrics"]
    metrics = dict(zip(names_today(content, stored), stored.values(), strict=True))
    settings = with_defaults(content["settings"]) if content["training"] else content["settings"]
    if definitions < 3 and content["samples"] > 1 and "fitted_variance" in content["method"]:
        content = content | {"complete": False, "notes": [_COUNTED_TWICE, *content["notes"]]}
    try:
        return Record.of(content | {"metrics": metrics, "settings": settings})
    except UserError as error:
        raise ValueError(str(error).partition(". ")[0]) from None


def folder_of(results: Path, name: str) -> Path:
    """Where a study's record of this name is, or will be."""
    evidence = results / EVIDENCE / name
    return evidence if (evidence / RECORD).exists() else results / RECORDS / name


def folders_with(name: str, parent: Path) -> list[Path]:
    """Those at any depth that hold a file of this name, also through links."""
    paths = [Path(path) for _, path in sorted(walk(parent))] if parent.is_dir() else []
    for path in paths:
        require(
            path.exists(), f"{path} is a link to nothing. Restore what it leads to, or delete it."
        )
    return [path.parent for path in paths if path.name == name]
