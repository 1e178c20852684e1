"""Cut the records in a folder of results down to what the repository keeps.

    python scripts/pack_results.py results

A record on the leaderboard keeps all its metrics and each image's sums. It loses the bootstrap
replicates that can be computed again from those sums.

A study's record is on the leaderboard only if method_names.yaml names it. Any other moves to
evidence/, and moves back once it is named. A record that is of no study stays where it is.

Evidence that only the studies in `CUT_DOWN_STUDIES` need, or that is of a few images, is cut down
further. It keeps the metrics of the whole split, and the breakdowns and the intervals that the
claims name. It can never be ranked again.
"""

import argparse
import io
import json
import shutil
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.files import atomic_write, write_text
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.per_image import (
    BY_BLOCK,
    PACKED,
    PER_IMAGE,
    from_sums,
    read_replicates,
)
from pixeldoubt.evaluation.record import names_today
from pixeldoubt.evaluation.records import EVIDENCE, RECORD, RECORDS, folders_with, open_record
from pixeldoubt.metrics.breakdowns import STRATA_PREFIX
from pixeldoubt.reporting.leaderboard.method_names import METHOD_NAMES, MethodNames
from pixeldoubt.studies import load_study
from pixeldoubt.studies.claims import rows_of

CUT_DOWN_STUDIES = {"claim3-unfamiliar", "claim4-more-data", "claim5-self-weighting"}
"""The studies whose records are cut down, unless they are named or another study has them too."""

_REPLICATE_ARRAYS = ("replicate_names", "replicate_values", "replicate_units", "replicates")
_LABEL_ARRAYS = ("ids", "blocks")
_STEPS_PER_BYTE_STEP = 2047 / 127
"""An evaluation stores a replicate in up to ±2047 steps, and a byte holds ±127."""
_WIDE_SUM = 15
"""A sum of at least so many numbers is kept for each block, and not for each image."""
_MOST_DEFLATED_BYTES = 1500
"""A larger array is compressed with LZMA, which saves a tenth."""
_MOST_FILE_BYTES = 2**28

Arrays = dict[str, Any]
"""The content of a per_image.npz, by name."""


@dataclass
class Need:
    """What the shipped studies need of one record."""

    shown: set[str] = field(default_factory=set)
    """The metrics and breakdowns that their findings show."""
    is_compared: bool = False
    """Whether a claim compares the record with another, so that `shown` needs its intervals."""
    studies: set[str] = field(default_factory=set)
    """The studies that have the record."""
    is_limited: bool = False
    """Whether a study scores only some of the split's images."""
    is_named: bool = False
    """Whether method_names.yaml gives the record a name on the leaderboard."""

    @property
    def is_cut_down(self) -> bool:
        """Whether the record keeps only what the findings show."""
        if self.is_named or not self.studies:
            return False
        return self.is_limited or self.studies <= CUT_DOWN_STUDIES

    @property
    def breakdowns(self) -> set[str]:
        """The breakdowns in `shown`, and the shares of pixels in the same strata."""
        shown = {_breakdown_of(name) for name in self.shown if "/" in name}
        shares = {f"share/{name.partition('/')[2]}" for name in shown}
        return shown | shares


def needs_of_studies() -> dict[str, Need]:
    """Return what is needed of each record, by its folder's name. Any other name needs nothing."""
    needs: dict[str, Need] = defaultdict(Need)
    for study_name in shipped_studies():
        study = load_study(study_name)
        for part in study.parts:
            criteria = part.criteria
            compared_by_row = defaultdict(set)
            for comparison in criteria.tests + criteria.controls:
                for side in comparison.sides:
                    compared_by_row[side.row].update(side.metrics)

            for row, cells in rows_of(part.cells).items():
                compared = compared_by_row[row]
                for record_name, cell in cells.items():
                    need = needs[record_name]
                    need.shown.update(criteria.figures, compared)
                    need.is_compared |= bool(compared)
                    need.studies.add(study.name)
                    need.is_limited |= cell.scorings[record_name].options.limit is not None
    return needs


def pack(folder: Path, need: Need) -> None:
    """Rewrite a record's two files in their small form, unless they are in that form already."""
    with open_record(folder) as record, np.load(folder / PER_IMAGE) as file:
        arrays = dict(file)
        replicates = read_replicates(folder, record)
    if arrays["format"] == PACKED:
        return

    packed = _strata_sums(arrays, need) if need.is_compared else {}
    if need.is_cut_down:
        kept_metrics = need.shown if need.is_compared else set()
    else:
        packed |= _compact_sums(arrays)
        kept_metrics = replicates.keys() - _recomputable(packed, record, replicates, folder)
        arrays |= _replicates_as_bytes(arrays)

    metric_names = names_today(record, arrays["replicate_names"].tolist())
    is_kept = [name in kept_metrics for name in metric_names]
    for name in _REPLICATE_ARRAYS:
        packed[name] = arrays[name][is_kept]
    _save_packed(folder / PER_IMAGE, packed)
    _compact_record(folder / RECORD, need)


def _strata_sums(arrays: Arrays, need: Need) -> Arrays:
    """Return the sums from which the intervals of the needed breakdowns are computed."""
    names = [STRATA_PREFIX + breakdown for breakdown in sorted(need.breakdowns)]
    return {name: arrays[name] for name in names if name in arrays}


def _compact_sums(arrays: Arrays) -> Arrays:
    """Return the images' sums in narrow types, with the wide ones added up within each block."""
    sums = {name: arrays[name] for name in _LABEL_ARRAYS}
    block_names, block_of_image = np.unique(arrays["blocks"], return_inverse=True)
    for name, per_image in arrays.items():
        if name in ("format", *_LABEL_ARRAYS, *_REPLICATE_ARRAYS) or name.startswith(STRATA_PREFIX):
            continue
        if per_image[0].size < _WIDE_SUM:
            sums[name] = _narrowed(per_image)
        else:
            per_block = np.zeros((len(block_names), *per_image.shape[1:]), per_image.dtype)
            np.add.at(per_block, block_of_image, per_image)
            sums[BY_BLOCK + name] = _narrowed(per_block)
    return sums


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Return counts in the smallest type that holds them, and anything else in float32."""
    is_count = array.dtype.kind == "i"
    return array.astype(np.min_scalar_type(array.max()) if is_count else np.float32)


def _recomputable(sums: Arrays, record: Record, replicates: Arrays, folder: Path) -> set[str]:
    """Return the metrics whose stored replicates can be computed again from these sums."""
    trial_file = folder / f"trial-{PER_IMAGE}"
    try:
        _save_packed(trial_file, sums)
        recomputed = from_sums(ArrayFile(trial_file, _MOST_FILE_BYTES), record)
    except KeyError:  # The file of a large split lacks some of its sums.
        return set()
    finally:
        trial_file.unlink()

    names = set()
    for name, stored in replicates.items():
        if name not in recomputed:
            continue
        again = recomputed[name][1:]  # The first number is the metric's value.
        if np.allclose(again, stored, rtol=1e-6, atol=1e-3 * np.ptp(stored)):
            names.add(name)
    return names


def _replicates_as_bytes(arrays: Arrays) -> Arrays:
    """Return the replicates in int8, and their new units.

    This rounds them by about a hundredth of their standard deviation. In either type, the least
    integer marks a replicate that is undefined.
    """
    steps = arrays["replicates"]
    is_undefined = steps == np.iinfo(steps.dtype).min
    byte_steps = (steps / _STEPS_PER_BYTE_STEP).round()
    return {
        "replicates": np.where(is_undefined, np.iinfo(np.int8).min, byte_steps).astype(np.int8),
        "replicate_units": arrays["replicate_units"] * _STEPS_PER_BYTE_STEP,
    }


def _save_packed(path: Path, arrays: Arrays) -> None:
    """Write a .npz in the packed format. `numpy.load` reads it, but numpy cannot write LZMA."""
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in (arrays | {"format": PACKED}).items():
            buffer = io.BytesIO()
            np.save(buffer, array)
            is_large = buffer.tell() > _MOST_DEFLATED_BYTES
            compression = zipfile.ZIP_LZMA if is_large else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), buffer.getvalue(), compression)


def _compact_record(path: Path, need: Need) -> None:
    """Rewrite a result.json with one line for each field, and one for each metric.

    Only the values of the whole split keep all their digits. Other numbers keep six.
    """
    fields = json.loads(path.read_bytes())
    metric_lines = []
    for name, estimate in fields.pop("metrics").items():
        rounded = {key: _six_digits(number) for key, number in estimate.items()}
        if "/" not in name:
            metric_lines.append(_json_member(name, rounded | {"value": estimate["value"]}))
        elif not need.is_cut_down or _breakdown_of(name) in need.breakdowns:
            metric_lines.append(_json_member(name, rounded))

    lines = [_json_member(name, value) for name, value in fields.items()]
    lines.append('"metrics":{\n' + ",\n".join(metric_lines) + "}")
    write_text(path, "{\n" + ",\n".join(lines) + "}\n")


def _six_digits(number: float | None) -> float | None:
    if number is None or number == 0:
        return number
    return float(f"{number:.6g}")


def _json_member(key: str, value: object) -> str:
    """Return `"key":value`, without braces or spaces."""
    return json.dumps({key: value}, ensure_ascii=False, separators=(",", ":"))[1:-1]


def _breakdown_of(metric: str) -> str:
    """Return `quantity/breakdown` for a metric that is named `quantity/breakdown/stratum`."""
    return "/".join(metric.split("/")[:2])


def _reduce_to_palette(plot: Path) -> None:
    """Save a PNG with a palette, which is enough for the few colours of a plot."""
    picture = Image.open(plot)
    if picture.mode != "P":
        picture.convert("RGB").quantize(dither=Image.Dither.NONE).save(plot, optimize=True)


def _move(folder: Path, parent: Path, reason: str) -> None:
    parent.mkdir(exist_ok=True)
    shutil.move(folder, parent)
    print(f"{folder.name} has moved to {parent}, since {reason}.")


def main() -> None:
    """Pack every record and plot, and move each study's records to where they belong."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, help="The folder that holds records/.")
    results = parser.parse_args().results

    needs = needs_of_studies()
    method_names = MethodNames(results)
    ranked = folders_with(RECORD, results / RECORDS)
    for folder in [*ranked, *folders_with(RECORD, results / EVIDENCE)]:
        need = needs[folder.name]
        need.is_named = method_names.name_of(folder.name) is not None
        pack(folder, need)
        if folder in ranked and need.studies and not need.is_named:
            _move(folder, results / EVIDENCE, f"{METHOD_NAMES} does not name it")
        elif folder not in ranked and need.is_named:
            _move(folder, results / RECORDS, f"{METHOD_NAMES} names it")
    for plot in results.rglob("*.png"):
        _reduce_to_palette(plot)


if __name__ == "__main__":
    main()
