"""The files of a result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.array_files import ArrayFile
from pixeldoubt.evaluation.assessment import FORMAT, Result
from pixeldoubt.evaluation.examples import save_examples
from pixeldoubt.files import check_format, csv_text, reading_json, replacing, write_json, write_text
from pixeldoubt.metrics.bootstrap import RESAMPLES, draw_blocks
from pixeldoubt.metrics.breakdowns import STRATA
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratios

RECORD, PER_IMAGE, EXAMPLE_MAPS = "result.json", "per_image.npz", "examples.npz"
CALIBRATION, SPARSIFICATION = "calibration.csv", "sparsification.csv"
REPORT, MAPS = "report.html", "maps"

PER_IMAGE_BYTES = 300_000
_MOST_BYTES = 2**28
_STEPS, _UNDEFINED = 2047, -32768
"""A replicate is stored as its distance from the value, in steps of the greatest distance."""


def check_free_for(folder: Path, identity: dict[str, Any]) -> None:
    """Refuse a folder in which this evaluation would overwrite anything but itself."""
    fix = "Choose another --out, or delete this one."
    if not (folder / RECORD).exists():
        for name in PER_IMAGE, EXAMPLE_MAPS, CALIBRATION, SPARSIFICATION, REPORT, MAPS:
            require(not (folder / name).exists(), f"{folder} already holds {name}. {fix}")
        return
    try:
        stored = dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{folder} holds a {RECORD} that is not one of ours. {fix}") from error
    changes = [
        f"{key} is {stored.get(key)} there and {value} here"
        for key, value in identity.items()
        if value != stored.get(key)
    ]
    require(not changes, f"{folder} holds a different evaluation: {'; '.join(changes)}. {fix}")


def write_record(folder: Path, result: Result) -> None:
    write_json(folder / RECORD, result.record)
    _write_per_image(folder / PER_IMAGE, result)
    save_examples(folder / EXAMPLE_MAPS, result.spec, result.examples)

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
def reading(folder: Path) -> Iterator[dict[str, Any]]:
    """A folder's record. If the block finds something amiss in it, that is blamed on the files."""
    path = folder / RECORD
    if not path.is_file():
        inner = min(folder.glob(f"*/{RECORD}"), default=None)
        example = f", such as {inner.parent}" if inner else ""
        raise UserError(f"{folder} holds no {RECORD}. Give the folder of one evaluation{example}.")
    fix = "The fault may be in a file beside it. Write them again with eval or score."
    with reading_json(path, FORMAT, fix) as record:
        yield record


def read_replicates(folder: Path, record: dict[str, Any]) -> dict[str, Floats]:
    """The bootstrap replicates of the metrics that are of the whole split and have a value."""
    file = ArrayFile(folder / PER_IMAGE, _MOST_BYTES)
    check_format(file.path, file.load("format").item(), FORMAT)
    names, steps = file.load("replicate_names").tolist(), file.load("replicates")
    values, units = file.load("replicate_values"), file.load("replicate_units")
    require(
        dict(zip(names, values.tolist(), strict=True)) == _overall(record),
        f"{file.path} does not belong to the {RECORD} beside it. Copy both from one evaluation.",
    )
    steps = np.where(steps == _UNDEFINED, np.nan, steps).reshape(len(names), RESAMPLES)
    return dict(zip(names, values[:, None] + units[:, None] * steps, strict=True))


def read_strata(folder: Path, record: dict[str, Any]) -> dict[str, Floats]:
    """The same for the means within strata, as far as their sums had room in the file."""
    file = ArrayFile(folder / PER_IMAGE, _MOST_BYTES)
    stored = (name for name in file.headers if name.startswith(STRATA))
    draws = draw_blocks(record["blocks"]) if record["blocks"] > 1 else np.zeros((RESAMPLES, 1))
    sums = {name.removeprefix(STRATA): draws @ file.load(name) for name in stored}
    replicates: dict[str, Floats] = {}
    for key, totals in sums.items():
        quantity, _, breakdown = key.partition("/")
        if (counts := sums.get(f"share/{breakdown}")) is not None:
            means = ratios(totals, counts.sum(1, keepdims=True) if quantity == "share" else counts)
            names = [name for name in record["metrics"] if name.startswith(f"{key}/")]
            replicates |= zip(names, means.T, strict=True)
    return replicates


def _overall(record: dict[str, Any]) -> dict[str, float]:
    values = {name: found["value"] for name, found in record["metrics"].items()}
    return {name: value for name, value in values.items() if "/" not in name and value is not None}


def _write_per_image(path: Path, result: Result) -> None:
    """Where the sums of many images would break the limit on size, the largest are left out."""
    values = _overall(result.record)
    distances = np.array([result.replicates[name] - value for name, value in values.items()])
    distances = distances.reshape(len(values), RESAMPLES)
    is_defined = np.isfinite(distances)
    units = np.abs(distances).max(1, where=is_defined, initial=1e-300) / _STEPS
    steps = np.where(is_defined, (distances / units[:, None]).round(), _UNDEFINED)
    strata = {name: each.astype(np.float32) for name, each in result.strata.items()}
    arrays: dict[str, Any] = {
        **result.per_image,
        **strata,
        "format": FORMAT,
        "replicate_names": list(values),
        "replicate_values": list(values.values()),
        "replicate_units": units,
        "replicates": steps.astype(np.int16),
    }
    sums = [name for name in (*strata, *result.per_image) if name not in ("ids", "blocks")]
    sums.sort(key=lambda name: arrays[name].nbytes)
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **arrays)
        while sums and temporary.stat().st_size >= PER_IMAGE_BYTES:
            del arrays[sums.pop()]
            np.savez_compressed(temporary, **arrays)
