"""Cuts the records in a folder of results down to what the repository keeps.

    python scripts/pack_results.py results

A row of the leaderboard keeps all its metrics and each image's sums, and loses the bootstrap
replicates that follow from those. A record that only a claim needs moves to evidence/, and keeps
the metrics of the whole split, and the breakdowns and the intervals that the claims name.
"""

import argparse
import io
import json
import shutil
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import starmap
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
from pixeldoubt.metrics.breakdowns import STRATA
from pixeldoubt.studies import load_study
from pixeldoubt.studies.claims import rows_of

SWEEPS = {"claim3-unfamiliar", "claim4-more-data", "claim5-self-weighting"}
"""The studies whose records are evidence, unless another study has them too."""
_COARSER = 2047 / 127
_SMALL = 1500
_WIDE = 15
"""A sum of so many numbers is kept for each block, and not for each image."""
_REPLICATES = "replicate_names", "replicate_values", "replicate_units", "replicates"


@dataclass
class Need:
    """What the shipped studies want of one record."""

    shown: set[str] = field(default_factory=set)
    """Metrics and breakdowns."""
    is_compared: bool = False
    """Whether those need their intervals."""
    studies: set[str] = field(default_factory=set)

    @property
    def is_evidence(self) -> bool:
        return bool(self.studies) and self.studies <= SWEEPS

    @property
    def breakdowns(self) -> set[str]:
        found = {_breakdown(name) for name in self.shown if "/" in name}
        return found | {f"share/{name.partition('/')[2]}" for name in found}


def needs() -> dict[str, Need]:
    found: dict[str, Need] = defaultdict(Need)
    for study in map(load_study, shipped_studies()):
        for _, cells, (tests, controls, figures, _) in study.parts:
            sides = [side for comparison in tests + controls for side in comparison.sides]
            for row, names in rows_of(cells).items():
                tested = {name for side in sides if side.row == row for name in side.metrics}
                for need in map(found.__getitem__, names):
                    need.shown |= {*figures, *tested}
                    need.is_compared |= bool(tested)
                    need.studies.add(study.name)
    return found


def pack(folder: Path, need: Need) -> None:
    with open_record(folder) as record, np.load(folder / PER_IMAGE) as file:
        arrays, replicates = dict(file), read_replicates(folder, record)
    if arrays["format"] == PACKED:
        return
    strata = [STRATA + name for name in sorted(need.breakdowns) if need.is_compared]
    packed = {name: arrays[name] for name in strata if name in arrays}
    wanted = need.shown if need.is_compared else set()
    if not need.is_evidence:
        packed |= _sums(arrays)
        wanted = replicates.keys() - _following(packed, record, replicates, folder)
        _coarsen(arrays)
    stored = arrays["replicate_names"].tolist()
    kept = [name in wanted for name in names_today(record, stored)]
    _save(folder / PER_IMAGE, packed | {name: arrays[name][kept] for name in _REPLICATES})
    _rewrite(folder / RECORD, need)


def _rewrite(path: Path, need: Need) -> None:
    """With a line for each metric. Only the values of the whole split keep all their digits."""
    facts, lines = json.loads(path.read_bytes()), []
    for name, found in facts.pop("metrics").items():
        rounded = {end: x and float(f"{x:.6g}") for end, x in found.items()}
        if "/" not in name:
            lines.append(_entry(name, rounded | {"value": found["value"]}))
        elif not need.is_evidence or _breakdown(name) in need.breakdowns:
            lines.append(_entry(name, rounded))
    metrics = '"metrics":{\n' + ",\n".join(lines) + "}"
    write_text(path, "{\n" + ",\n".join([*starmap(_entry, facts.items()), metrics]) + "}\n")


def _coarsen(arrays: dict[str, Any]) -> None:
    """Replicates to a byte each, which rounds them by a hundredth of their standard deviation."""
    steps = arrays["replicates"]
    coarse = np.where(steps == np.iinfo(steps.dtype).min, -128, (steps / _COARSER).round())
    arrays["replicates"] = coarse.astype(np.int8)
    arrays["replicate_units"] = arrays["replicate_units"] * _COARSER


def _sums(arrays: dict[str, Any]) -> dict[str, Any]:
    sums = {name: arrays[name] for name in ("ids", "blocks")}
    names, blocks = np.unique(arrays["blocks"], return_inverse=True)
    for name, array in arrays.items():
        if name in (*sums, "format", *_REPLICATES) or name.startswith(STRATA):
            continue
        if array[0].size >= _WIDE:
            by_block = np.zeros((len(names), *array.shape[1:]), array.dtype)
            np.add.at(by_block, blocks, array)
            name, array = BY_BLOCK + name, by_block
        is_count = array.dtype.kind == "i"
        sums[name] = array.astype(np.min_scalar_type(array.max()) if is_count else np.float32)
    return sums


def _following(
    sums: dict[str, Any], record: Record, replicates: dict[str, Any], folder: Path
) -> set[str]:
    """The metrics whose replicates come out of these sums as they were stored."""
    trial = folder / f"trial-{PER_IMAGE}"
    try:
        _save(trial, sums)
        found = from_sums(ArrayFile(trial, 2**28), record)
    except KeyError:  # a large split has lost some of its sums
        return set()
    finally:
        trial.unlink()
    return {
        name
        for name, stored in replicates.items()
        if name in found and np.allclose(found[name][1:], stored, 1e-6, 1e-3 * np.ptp(stored))
    }


def _save(path: Path, arrays: dict[str, Any]) -> None:
    """A .npz whose larger arrays are in LZMA, which saves a tenth. `numpy.load` reads it."""
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in (arrays | {"format": PACKED}).items():
            np.save(content := io.BytesIO(), array)
            how = zipfile.ZIP_LZMA if content.tell() > _SMALL else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content.getvalue(), how)


def _breakdown(metric: str) -> str:
    return "/".join(metric.split("/")[:2])


def _entry(key: str, value: object) -> str:
    return json.dumps({key: value}, ensure_ascii=False, separators=(",", ":"))[1:-1]


def main(results: Path) -> None:
    found = needs()
    for folder in folders_with(RECORD, results / EVIDENCE):  # a study may have scored one again
        pack(folder, found[folder.name])
    for folder in folders_with(RECORD, results / RECORDS):
        pack(folder, need := found[folder.name])
        if need.is_evidence:
            (results / EVIDENCE).mkdir(exist_ok=True)
            shutil.move(folder, results / EVIDENCE)
    for path in results.rglob("*.png"):  # of plots, which have few colours
        if (picture := Image.open(path)).mode != "P":
            picture.convert("RGB").quantize(dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    main(parser.parse_args().results)
