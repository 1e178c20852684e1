"""per_image.npz: a record's sums, and the bootstrap replicates that pair it with other records.

A replicate is a metric's value in one resample of the split's blocks. The resamples are the same
for every record of a split, so a replicate that is not stored can be computed from the sums.
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.files import atomic_write, check_format
from pixeldoubt.errors import require
from pixeldoubt.evaluation.record import Record, Result, names_today
from pixeldoubt.metrics import DepthMetrics, Metrics, SegmentationMetrics, Statistics
from pixeldoubt.metrics.bootstrap import RESAMPLES, draw_blocks
from pixeldoubt.metrics.breakdowns import STRATA_PREFIX
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratios

PER_IMAGE = "per_image.npz"
PER_IMAGE_BYTES = 300_000
"""The file stays under this size."""
WHOLE = 1
"""The format that has the replicates of every metric."""
PACKED = 2
"""The format that has only the replicates which do not follow from the sums."""
BY_BLOCK = "by_block/"
"""In a packed file, the prefix of a sum that has a row for each block, and not for each image."""

_MOST_BYTES = 2**28
_MOST_HEADER_BYTES = 300
"""What an array adds to a .npz file besides its compressed bytes."""
_STEPS = 2047
"""A replicate is stored as its distance from the value, in this many steps of the greatest."""
_UNDEFINED = np.iinfo(np.int16).min
# `ece` is a small difference of sums, which a packed file holds in single precision.
_RELATIVE_ROUNDING = 1e-5
_ABSOLUTE_ROUNDING = 1e-7
_MEANS_OVER_PIXELS = "nll", "crps", "width_68", "width_95", "noise_error"


def write_per_image(folder: Path, result: Result) -> None:
    """Write the file. The largest sums are left out until it is under `PER_IMAGE_BYTES`."""
    strata = {name: sums.astype(np.float32) for name, sums in result.strata.items()}
    replicates = stored_replicates(result.record.overall, result.replicates)
    arrays: dict[str, Any] = {**result.per_image, **strata, "format": WHOLE, **replicates}
    optional = [name for name in (*strata, *result.per_image) if name not in ("ids", "blocks")]
    optional.sort(key=lambda name: arrays[name].nbytes)
    with atomic_write(folder / PER_IMAGE) as temporary:
        np.savez_compressed(temporary, **arrays)
        with zipfile.ZipFile(temporary) as archive:
            sizes = {member.filename: member.compress_size for member in archive.infolist()}
        while optional and (excess := temporary.stat().st_size - PER_IMAGE_BYTES) >= 0:
            while optional and excess >= 0:
                name = optional.pop()
                del arrays[name]
                excess -= sizes[f"{name}.npy"] + _MOST_HEADER_BYTES
            np.savez_compressed(temporary, **arrays)


def stored_replicates(
    values: Mapping[str, float], replicates: Mapping[str, Floats]
) -> dict[str, Any]:
    """Return the file's arrays for the metrics in `values`, with the replicates as int16 steps."""
    distances = np.array([replicates[name] - value for name, value in values.items()])
    distances = distances.reshape(len(values), RESAMPLES)
    is_defined = np.isfinite(distances)
    step_sizes = np.abs(distances).max(1, where=is_defined, initial=1e-300) / _STEPS
    steps = np.where(is_defined, (distances / step_sizes[:, None]).round(), _UNDEFINED)
    return {
        "replicate_names": list(values),
        "replicate_values": list(values.values()),
        "replicate_units": step_sizes,
        "replicates": steps.astype(np.int16),
    }


def read_replicates(folder: Path, record: Record) -> dict[str, Floats]:
    """Return the replicates of a record's `overall` metrics. A packed file may lack some."""
    file = ArrayFile(folder / PER_IMAGE, _MOST_BYTES)
    file_format = file.load("format").item()
    if file_format != WHOLE:
        check_format(file.path, file_format, PACKED)

    values = record.overall
    rows = _stored_rows(file, record)
    if file_format == PACKED and "ids" in file.headers:
        for name, row in from_sums(file, record).items():
            if name in values:
                rows.setdefault(name, row)

    has_every_metric = file_format == PACKED or rows.keys() == values.keys()
    has_same_values = all(
        np.isclose(row[0], values.get(name, np.nan), _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING)
        for name, row in rows.items()
    )
    require(
        has_every_metric and has_same_values,
        f"{file.path} does not belong to the record beside it. Copy both from one evaluation.",
    )
    return {name: rows[name][1:] for name in values if name in rows}


def _stored_rows(file: ArrayFile, record: Record) -> dict[str, Floats]:
    """Return a row for each stored metric: its value, and then its replicates."""
    names = names_today(record, file.load("replicate_names").tolist())
    values = file.load("replicate_values")
    steps = file.load("replicates")
    steps = np.where(steps == np.iinfo(steps.dtype).min, np.nan, steps)
    distances = file.load("replicate_units")[:, None] * steps.reshape(len(names), RESAMPLES)
    rows = np.column_stack([values, values[:, None] + distances])
    return dict(zip(names, rows, strict=True))


def from_sums(file: ArrayFile, record: Record) -> dict[str, Floats]:
    """Return, for each metric that ranks no pixels, a row of its value and then its replicates."""
    if record.task == "anomaly":  # Every metric of anomalies ranks pixels.
        return {}
    block_counts = np.vstack([np.ones(record.blocks), _block_counts(record)])
    _, block_of_image = np.unique(file.load("blocks"), return_inverse=True)
    image_counts = block_counts[:, block_of_image]

    totals = {}
    for name in file.headers:
        if name.startswith(BY_BLOCK):
            totals[name.removeprefix(BY_BLOCK)] = block_counts @ file.load(name)
        elif not name.startswith(("ids", "blocks", "format", "replicate", STRATA_PREFIX)):
            totals[name] = image_counts @ file.load(name)

    rows = _metrics_of(record, totals).arrays(totals)
    for name in _MEANS_OVER_PIXELS:
        if name in totals:
            rows[name] = ratios(totals[name], totals["pixels"])
    total_mean = rows["aleatoric_mean"] + rows["epistemic_mean"]
    rows["epistemic_share"] = ratios(rows["epistemic_mean"], total_mean)
    if "patches" in totals:
        (pavpu,) = names_today(record, ["pavpu"])
        rows[pavpu] = ratios(*totals["patches"].T)
    return rows


def read_strata(folder: Path, record: Record) -> dict[str, Floats]:
    """Return the replicates of the means within strata, as far as the file has their sums."""
    file = ArrayFile(folder / PER_IMAGE, _MOST_BYTES)
    block_counts = _block_counts(record)
    totals = {
        name.removeprefix(STRATA_PREFIX): block_counts @ file.load(name)
        for name in file.headers
        if name.startswith(STRATA_PREFIX)
    }
    replicates: dict[str, Floats] = {}
    for key, total in totals.items():  # A key is such as `error/class`.
        quantity, _, breakdown = key.partition("/")
        pixels = totals.get(f"share/{breakdown}")
        if pixels is None:
            continue
        if quantity == "share":
            pixels = pixels.sum(1, keepdims=True)
        names = [name for name in record.metrics if name.startswith(f"{key}/")]
        replicates.update(zip(names, ratios(total, pixels).T, strict=True))
    return replicates


def _block_counts(record: Record) -> Floats:
    """Return how often each block is drawn, as (resamples, blocks). One block is not resampled."""
    if record.blocks > 1:
        return draw_blocks(record.blocks)
    return np.zeros((RESAMPLES, 1))


def _metrics_of(record: Record, totals: Statistics) -> Metrics[Any]:
    """Return the basic metrics with the settings that the record and its sums show."""
    if record.task == "depth":
        is_pooled = totals["error_weight"][0] == totals["pixels"][0]
        return DepthMetrics(average="pixel" if is_pooled else "image")
    ious = {
        name.removeprefix("iou/"): estimate.value
        for name, estimate in record.metrics.items()
        if name.startswith("iou/")
    }
    unscored = [name for name, iou in ious.items() if iou is None]
    return SegmentationMetrics(list(ious), unscored)
