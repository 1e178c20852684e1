"""per_image.npz: a record's sums, and the bootstrap replicates that pair it with other records.

A replicate is stored, or else follows from the sums: the resamples are the same for every record.
"""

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
from pixeldoubt.metrics.breakdowns import STRATA
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratios

PER_IMAGE, PER_IMAGE_BYTES = "per_image.npz", 300_000
WHOLE, PACKED = 1, 2
"""The formats: with the replicates of every metric, and with those of some."""
BY_BLOCK = "by_block/"
"""In the second, how the name of a sum begins that has a row for each block."""

_MOST_BYTES = 2**28
_STEPS = 2047
"""A replicate is stored as its distance from the value, in steps of the greatest distance."""
_ROUNDING = 1e-5, 1e-7
"""Relative and absolute. `ece` is a small difference of sums, which may be in single precision."""
_MEANS = "nll", "crps", "width_68", "width_95", "noise_error"


def write_per_image(folder: Path, result: Result) -> None:
    """Where the sums of many images would break the limit on size, the largest are left out."""
    strata = {name: each.astype(np.float32) for name, each in result.strata.items()}
    replicates = stored_replicates(result.record.overall, result.replicates)
    arrays: dict[str, Any] = {**result.per_image, **strata, "format": WHOLE, **replicates}
    sums = [name for name in (*strata, *result.per_image) if name not in ("ids", "blocks")]
    sums.sort(key=lambda name: arrays[name].nbytes)
    with atomic_write(folder / PER_IMAGE) as temporary:
        np.savez_compressed(temporary, **arrays)
        while sums and temporary.stat().st_size >= PER_IMAGE_BYTES:
            del arrays[sums.pop()]
            np.savez_compressed(temporary, **arrays)


def stored_replicates(
    values: Mapping[str, float], replicates: Mapping[str, Floats]
) -> dict[str, Any]:
    """The file's arrays for the metrics in `values`."""
    distances = np.array([replicates[name] - value for name, value in values.items()])
    distances = distances.reshape(len(values), RESAMPLES)
    is_defined = np.isfinite(distances)
    units = np.abs(distances).max(1, where=is_defined, initial=1e-300) / _STEPS
    steps = np.where(is_defined, (distances / units[:, None]).round(), np.iinfo(np.int16).min)
    return {
        "replicate_names": list(values),
        "replicate_values": list(values.values()),
        "replicate_units": units,
        "replicates": steps.astype(np.int16),
    }


def read_replicates(folder: Path, record: Record) -> dict[str, Floats]:
    """Of the `overall` metrics. A packed file may lack some."""
    file, values = ArrayFile(folder / PER_IMAGE, _MOST_BYTES), record.overall
    if (form := file.load("format").item()) != WHOLE:
        check_format(file.path, form, PACKED)
    stored = file.load("replicate_names").tolist()
    names = names_today(record, stored)
    steps, stated = file.load("replicates"), file.load("replicate_values")
    steps = np.where(steps == np.iinfo(steps.dtype).min, np.nan, steps)
    distances = file.load("replicate_units")[:, None] * steps.reshape(len(names), RESAMPLES)
    found = dict(zip(names, np.c_[stated, stated[:, None] + distances], strict=True))
    if form == PACKED and "ids" in file.headers:
        found = {k: x for k, x in from_sums(file, record).items() if k in values} | found
    require(
        (form == PACKED or found.keys() == values.keys())
        and all(np.isclose(x[0], values.get(k, np.nan), *_ROUNDING) for k, x in found.items()),
        f"{file.path} does not belong to the record beside it. Copy both from one evaluation.",
    )
    return {name: found[name][1:] for name in values if name in found}


def from_sums(file: ArrayFile, record: Record) -> dict[str, Floats]:
    """The metrics that need no ranking of pixels: each one's value, and then its replicates."""
    if record.task == "anomaly":  # which has no others
        return {}
    _, blocks = np.unique(file.load("blocks"), return_inverse=True)
    draws = np.r_[np.ones((1, record.blocks)), _draws(record)]
    of_images = draws[:, blocks]
    totals = {
        name.removeprefix(BY_BLOCK): (draws if "/" in name else of_images) @ file.load(name)
        for name in file.headers
        if not name.startswith(("ids", "blocks", "format", "replicate", STRATA))
    }
    found = _metrics_of(record, totals).arrays(totals)
    found |= {name: ratios(totals[name], totals["pixels"]) for name in _MEANS if name in totals}
    aleatoric, epistemic = found["aleatoric_mean"], found["epistemic_mean"]
    found["epistemic_share"] = ratios(epistemic, aleatoric + epistemic)
    if "patches" in totals:
        (pavpu,) = names_today(record, ["pavpu"])
        found[pavpu] = ratios(*totals["patches"].T)
    return found


def read_strata(folder: Path, record: Record) -> dict[str, Floats]:
    """The replicates of the means within strata, as far as the file has their sums."""
    file, draws = ArrayFile(folder / PER_IMAGE, _MOST_BYTES), _draws(record)
    stored = (name for name in file.headers if name.startswith(STRATA))
    sums = {name.removeprefix(STRATA): draws @ file.load(name) for name in stored}
    replicates: dict[str, Floats] = {}
    for key, totals in sums.items():
        quantity, _, breakdown = key.partition("/")
        if (counts := sums.get(f"share/{breakdown}")) is not None:
            means = ratios(totals, counts.sum(1, keepdims=True) if quantity == "share" else counts)
            names = [name for name in record.metrics if name.startswith(f"{key}/")]
            replicates |= zip(names, means.T, strict=True)
    return replicates


def _draws(record: Record) -> Floats:
    return draw_blocks(record.blocks) if record.blocks > 1 else np.zeros((RESAMPLES, 1))


def _metrics_of(record: Record, totals: Statistics) -> Metrics[Any]:
    if record.task == "depth":
        is_pooled = totals["error_weight"][0] == totals["pixels"][0]
        return DepthMetrics(average="pixel" if is_pooled else "image")
    ious = {name[4:]: x.value for name, x in record.metrics.items() if name[:4] == "iou/"}
    return SegmentationMetrics(list(ious), [name for name, iou in ious.items() if iou is None])
