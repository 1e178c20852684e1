"""The metrics of one class or stratum, such as `iou/Car`, which a table shows on request."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.errors import unknown_name_error
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.per_image import PER_IMAGE, read_strata
from pixeldoubt.evaluation.records import open_record, read_record
from pixeldoubt.metrics.bootstrap import RESAMPLES, draw_blocks
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.sums import ratios
from pixeldoubt.reporting.leaderboard.entries import Entry

_CLASS_SUMS = "class_correct", "class_labelled", "class_predicted"
_MOST_ARRAY_BYTES = 2**28


def with_details(entries: Sequence[Entry], metrics: Sequence[str]) -> list[Entry]:
    """Return the entries, with those of `metrics` that are of one class or stratum added.

    Each entry's `folder` must be the path of its record.
    """
    names = [name for name in metrics if "/" in name]
    if not names:
        return list(entries)
    known: set[str] = set()
    for entry in entries:
        known.update(read_record(Path(entry.folder)).metrics)
    for name in names:
        if name not in known:
            raise unknown_name_error("metric of these records", name, known)
    return [_with_metrics(entry, names) for entry in entries]


def _with_metrics(entry: Entry, names: Sequence[str]) -> Entry:
    """Return the entry with these metrics. One without stored replicates gets no interval."""
    folder = Path(entry.folder)
    values = dict(entry.values)
    replicates = dict(entry.replicates)
    with open_record(folder) as record:
        stored = _class_replicates(folder, record) | read_strata(folder, record)
        for name in names:
            estimate = record.metrics.get(name)
            if estimate is not None and estimate.value is not None:
                values[name] = estimate.value
                replicates[name] = stored.get(name, np.full(RESAMPLES, np.nan))
    return replace(entry, values=values, replicates=replicates)


def _class_replicates(folder: Path, record: Record) -> dict[str, Floats]:
    """Return the replicates of each class's IoU and Dice, if the file has the sums for them."""
    file = ArrayFile(folder / PER_IMAGE, _MOST_ARRAY_BYTES)
    if record.blocks < 2 or not all(name in file.headers for name in ("blocks", *_CLASS_SUMS)):
        return {}
    _, block_of_image = np.unique(file.load("blocks"), return_inverse=True)
    weights = draw_blocks(record.blocks)[:, block_of_image].astype(float)  # (resamples, images)
    correct, labelled, predicted = (weights @ file.load(name) for name in _CLASS_SUMS)
    iou = ratios(correct, labelled + predicted - correct)
    dice = ratios(2 * correct, labelled + predicted)
    classes = [name.removeprefix("iou/") for name in record.metrics if name.startswith("iou/")]
    replicates = {}
    for index, name in enumerate(classes):
        replicates[f"iou/{name}"] = iou[:, index]
        replicates[f"dice/{name}"] = dice[:, index]
    return replicates
