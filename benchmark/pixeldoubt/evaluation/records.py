"""Writing the files of an evaluation, and reading its record."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from pixeldoubt.common.files import csv_text, reading_json, write_json, write_text
from pixeldoubt.data.description.spec import Kind
from pixeldoubt.data.files.finding import walk
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.detection_curves import DETECTION, write_detection_curves
from pixeldoubt.evaluation.examples import save_examples
from pixeldoubt.evaluation.per_image import PER_IMAGE, write_per_image
from pixeldoubt.evaluation.record import ALL_METRICS, FORMAT, Record, Result, names_today
from pixeldoubt.metrics.glossary import DEFINITIONS_VERSION
from pixeldoubt.options import NOVELTY
from pixeldoubt.runs.recipe import with_defaults

RECORD = "result.json"
EXAMPLE_MAPS = "examples.npz"
CALIBRATION = "calibration.csv"
SPARSIFICATION = "sparsification.csv"
TABLE = "per_image.csv"
REPORT = "report.html"
MAPS = "maps"

RECORDS = "records"
"""In a folder of results, the subfolder of the records that are ranked."""
EVIDENCE = "evidence"
"""In a folder of results, the subfolder of the records that only a claim needs."""

_COUNTED_TWICE = (
    "Its fitted variance is too large, because it includes the spread of its samples. Score it "
    "again."
)


def check_free_for(folder: Path, identity: dict[str, Any], extras: set[str]) -> None:
    """Refuse a folder in which this evaluation would overwrite anything but itself.

    Args:
        identity: The evaluation's `identity`.
        extras: The evaluation's `extras`. A stored record must have no others.
    """
    fix = "Choose another --out, or delete this one."
    if not (folder / RECORD).exists():
        curves = CALIBRATION, SPARSIFICATION, DETECTION
        for name in PER_IMAGE, EXAMPLE_MAPS, *curves, TABLE, REPORT, MAPS:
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

    has_extras = stored.get("scores") or stored.get("own_metrics") or stored.get("threshold")
    if has_extras or NOVELTY in stored.get("method", ()) or ALL_METRICS not in extras:
        record = read_record(folder)
        lost = record.extras - extras
        if ALL_METRICS in extras:
            lost -= set(record.chosen_metrics)
        require(
            not lost,
            f"The record in {folder} has {', '.join(sorted(lost))} too, which would be lost. {fix}",
        )


def write_record(folder: Path, result: Result) -> None:
    """Write every file of an evaluation but its report and its panels."""
    write_json(folder / RECORD, result.record)
    write_per_image(folder, result)
    save_examples(folder / EXAMPLE_MAPS, result.spec, result.examples)
    columns = {"id": result.per_image["ids"], "block": result.per_image["blocks"], **result.table}
    write_text(folder / TABLE, csv_text(list(columns), zip(*columns.values(), strict=True)))

    rows = []
    for curve in result.curves:
        for point in zip(curve.expected, curve.observed, curve.counts, strict=True):
            rows.append([curve.name, *point])
    write_text(folder / CALIBRATION, csv_text(["curve", "expected", "observed", "count"], rows))

    rows = []
    for retention in result.retention:
        for point in zip(retention.kept, retention.error, retention.precision, strict=True):
            rows.append([retention.ranking, *point])
    write_text(folder / SPARSIFICATION, csv_text(["ranking", "kept", "error", "precision"], rows))
    write_detection_curves(folder, result.detection)


@contextmanager
def open_record(folder: Path) -> Iterator[Record]:
    """Yield a folder's record. An error inside the block is reported as damage to its files."""
    path = folder / RECORD
    if not path.is_file():
        inner = min(folder.glob(f"*/{RECORD}"), default=None)
        example = f", such as {inner.parent}" if inner else ""
        raise UserError(f"{folder} holds no {RECORD}. Give the folder of one evaluation{example}.")
    fix = "The fault may be in a file beside it. Write them again with eval or score."
    with reading_json(path, FORMAT, fix) as record:
        yield _in_todays_terms(path, record)


def read_record(folder: Path) -> Record:
    """Return the record in an evaluation's folder."""
    with open_record(folder) as record:
        return record


def _in_todays_terms(path: Path, content: dict[str, Any]) -> Record:
    """Return a record of any release, with every recipe key and its redefined metrics renamed."""
    definitions = content.get("definitions", 1)
    require(
        definitions <= DEFINITIONS_VERSION and content["task"] in get_args(Kind),
        f"{path} is of a task, or of metrics, that this pixeldoubt does not know. Upgrade it.",
    )
    stored = content["metrics"]
    metrics = dict(zip(names_today(content, stored), stored.values(), strict=True))
    settings = with_defaults(content["settings"]) if content["training"] else content["settings"]
    if definitions < 3 and content["samples"] > 1 and "fitted_variance" in content["method"]:
        content = content | {"complete": False, "notes": [_COUNTED_TWICE, *content["notes"]]}
    try:
        return Record.of(content | {"metrics": metrics, "settings": settings})
    except UserError as error:  # `open_record` reports this as a damaged file.
        raise ValueError(str(error).partition(". ")[0]) from None


def folder_of(results: Path, name: str) -> Path:
    """Return the folder in which a study's record of this name is, or will be."""
    evidence = results / EVIDENCE / name
    return evidence if (evidence / RECORD).exists() else results / RECORDS / name


def folders_with(name: str, parent: Path) -> list[Path]:
    """Return the folders at any depth below `parent` that hold a file of this name."""
    paths = [Path(path) for _, path in sorted(walk(parent))] if parent.is_dir() else []
    for path in paths:
        require(
            path.exists(), f"{path} is a link to nothing. Restore what it leads to, or delete it."
        )
    return [path.parent for path in paths if path.name == name]
