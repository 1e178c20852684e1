"""Saving an evaluation's figures, without losing those of another evaluation."""

import io
import json
from pathlib import Path

import matplotlib

from pixeldoubt.common.console import say
from pixeldoubt.common.generated import (
    BLANK_CHECKSUM,
    checksum_of,
    fill_checksum,
    has_checksum,
    is_unedited,
    require_ours,
    write_bytes,
)
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.records import read_record
from pixeldoubt.reporting.figures import figures_of

_MARK = "pixeldoubt figures"
_EARLIER = "earlier"
"""The subfolder for figures from a release that did not store which evaluation they show."""


def write_figures(evaluation: Path, out: Path, file_format: str) -> int:
    """Save an evaluation's figures as PDF or SVG files, and return how many there are."""
    creator = f"{_MARK} of evaluation {_identity_of(read_record(evaluation))}"
    metadata = {"Creator": f"{creator}, {BLANK_CHECKSUM}"}
    files: dict[str, bytes] = {}
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, type 3
        for name, figure in figures_of(evaluation):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, metadata=metadata)
            files[f"{name}.{file_format}"] = fill_checksum(buffer.getvalue())

    of_unknown_evaluation = []
    for name in files:
        path = out / name
        require(
            path.resolve().is_relative_to(out.resolve()),
            f"{evaluation} has an image whose id leads out of {out}. Score it again.",
        )
        if not path.exists():
            continue
        stored = path.read_bytes()
        require_ours(path, _MARK.encode() in stored and is_unedited(path))
        if has_checksum(stored):
            require(
                creator.encode() in stored,
                f"{path} is a figure of a different evaluation. Give each evaluation its own "
                "--out, or delete the figures there.",
            )
        else:
            kept = out / _EARLIER / name
            require(not kept.exists(), f"{kept} is in the way. Move it, or choose another --out.")
            of_unknown_evaluation.append(name)

    for name in of_unknown_evaluation:
        write_bytes(out / _EARLIER / name, (out / name).read_bytes())
    if of_unknown_evaluation:
        say(f"The earlier figures may be of another evaluation, and are kept in {out / _EARLIER}.")
    for name, content in files.items():
        write_bytes(out / name, content)
    return len(files)


def _identity_of(record: Record) -> str:
    """Return a hash of what was scored and how, which adding metrics or examples leaves alone."""
    method = record.run, record.name, record.seed, record.samples
    data = record.dataset, record.split, record.protocol, record.shift, record.content_hash
    return checksum_of(json.dumps([method, data], sort_keys=True).encode())
