"""The files of a result: result.json, per_image.npz and calibration.csv."""

import csv
import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.evaluate import Result
from pixeldoubt.files import replacing, write_text

RECORD, PER_IMAGE, CALIBRATION = "result.json", "per_image.npz", "calibration.csv"
REPORT, MAPS = "report.html", "maps"


def check_free_for(folder: Path, identity: dict[str, Any]) -> None:
    """Refuse a folder in which this evaluation would overwrite anything but itself."""
    fix = "Choose another --out, or delete this one."
    if not (folder / RECORD).exists():
        for name in PER_IMAGE, CALIBRATION, REPORT, MAPS:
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
    text = json.dumps(result.record, indent=1, ensure_ascii=False, allow_nan=False)
    write_text(folder / RECORD, text + "\n")
    with replacing(folder / PER_IMAGE) as temporary:
        np.savez_compressed(temporary, **result.per_image)  # type: ignore[arg-type]

    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["curve", "expected", "observed", "count"])
    for curve in result.curves:
        for *point, count in zip(curve.expected, curve.observed, curve.counts, strict=True):
            writer.writerow([curve.name, *("" if math.isnan(x) else x for x in point), count])
    write_text(folder / CALIBRATION, table.getvalue())
