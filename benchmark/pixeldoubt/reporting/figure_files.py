"""Saving the figures of some evaluations, without losing those of others."""

import io
import json
from collections.abc import Sequence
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
from pixeldoubt.reporting.figures import NamedFigures

_MARK = "pixeldoubt figures"
"""The text in a figure's metadata that tells it from a user's own file."""
_EARLIER = "earlier"
"""The subfolder for figures from a release that did not store which evaluation they show."""
_TRUETYPE_FONTS = 42
"""Matplotlib's code for TrueType fonts in a PDF. Publishers refuse its default, type 3."""


def write_figures(
    figures: NamedFigures, evaluations: Sequence[Path], out: Path, file_format: str
) -> int:
    """Save the figures of some evaluations as PDF or SVG files, and return how many there are.

    Nothing is written unless every figure may be.
    """
    identities = sorted({_identity_of(read_record(folder)) for folder in evaluations})
    identity = identities[0] if len(identities) == 1 else checksum_of(" ".join(identities).encode())
    creator = f"{_MARK} of evaluation {identity}"
    files = _render_figures(figures, file_format, creator)

    to_back_up = []
    for name in files:
        require(
            (out / name).resolve().is_relative_to(out.resolve()),
            f"{evaluations[0]} has an image whose id leads out of {out}. Score it again.",
        )
        if (out / name).exists():
            _require_replaceable(out / name, creator)
            if not has_checksum((out / name).read_bytes()):
                to_back_up.append(name)
    _back_up(out, to_back_up)

    for name, content in files.items():
        write_bytes(out / name, content)
    return len(files)


def _render_figures(figures: NamedFigures, file_format: str, creator: str) -> dict[str, bytes]:
    """Return the content of each figure's file, by name. Its metadata holds its checksum."""
    metadata = {"Creator": f"{creator}, {BLANK_CHECKSUM}"}
    files = {}
    with matplotlib.rc_context({"pdf.fonttype": _TRUETYPE_FONTS}):
        for name, figure in figures:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, metadata=metadata)
            files[f"{name}.{file_format}"] = fill_checksum(buffer.getvalue())
    return files


def _require_replaceable(path: Path, creator: str) -> None:
    """Raise if a file is the user's own, was edited, or is known to show another evaluation."""
    content = path.read_bytes()
    require_ours(path, _MARK.encode() in content and is_unedited(path))
    if has_checksum(content):
        require(
            creator.encode() in content,
            f"{path} is a figure of a different evaluation. Choose another --out, "
            "or delete the figures there.",
        )


def _back_up(out: Path, names: list[str]) -> None:
    """Copy figures that do not say which evaluation they show to the subfolder `earlier`."""
    if not names:
        return
    backups = out / _EARLIER
    for name in names:
        require(
            not (backups / name).exists(),
            f"{backups / name} is in the way. Move it, or choose another --out.",
        )
    for name in names:
        write_bytes(backups / name, (out / name).read_bytes())
    say(f"The earlier figures may be of another evaluation, and are kept in {backups}.")


def _identity_of(record: Record) -> str:
    """Return a hash of what was scored and how, which adding metrics or examples leaves alone."""
    method = record.run, record.name, record.seed, record.samples
    data = record.dataset, record.split, record.protocol, record.shift, record.content_hash
    return checksum_of(json.dumps([method, data], sort_keys=True).encode())
