"""Updating a site's folder: what is withdrawn goes, and the user's own files stay."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from pixeldoubt.common.generated import (
    Generated,
    check_generated,
    checksum_of,
    has_checksum,
    is_unedited,
    require_ours,
    write_bytes,
    write_generated,
)
from pixeldoubt.errors import require
from pixeldoubt.evaluation.per_image import PER_IMAGE
from pixeldoubt.evaluation.records import RECORD, RECORDS
from pixeldoubt.reporting.markup import anchors_for

_INDEX = "index.html"
_NAVIGATION = b'<body><nav aria-label="Site">'
"""How the body of a report begins when the report is part of a site."""
_TITLE = re.compile("<title>(.*?) · pixeldoubt</title>".encode(), re.DOTALL)


def publish(out: Path, pages: Mapping[str, Generated], copies: Mapping[Path, Path]) -> None:
    """Write a site, and delete what an earlier build published and this one does not.

    The first page lists a checksum for each copied file. The next build uses that list to tell
    our copies from records that the user has put in the folder.

    Args:
        pages: The generated files, by name.
        copies: The source of each record file, by its path within the site.
    """
    require(
        (out / _INDEX).exists() or not (out / RECORDS).exists(),
        f"{out} holds records, and is no site. Choose another --out.",
    )
    contents = {place: source.read_bytes() for place, source in copies.items()}
    checksums = " ".join(_copy_checksum(place, content) for place, content in contents.items())
    index = pages[_INDEX]
    pages = {**pages, _INDEX: Generated(f"{index.text}<!-- copies: {checksums} -->\n", index.mark)}

    check_generated(out, pages)
    earlier_copies = _earlier_copies(out, contents)
    for place in contents:
        require(
            (out / place).resolve().is_relative_to(out.resolve()),
            f"{out / place} leads out of the site through a link. Choose another --out.",
        )
        require_ours(out / place, place in earlier_copies or not (out / place).exists())
    withdrawn_reports = [path for path in _reports_in(out) if path.name not in pages]
    for path in withdrawn_reports:
        require_ours(path, is_unedited(path))

    # In this order, a build that is killed leaves no copy that the first page does not list.
    for path in withdrawn_reports:
        path.unlink()
    for place in earlier_copies:
        _delete_with_empty_folders(out, place)
    write_generated(out, pages)
    for place, content in contents.items():
        write_bytes(out / place, content)


def _copy_checksum(place: Path, content: bytes) -> str:
    return checksum_of(place.as_posix().encode() + content)


def _reports_in(out: Path) -> list[Path]:
    """Return the reports that a build has published. A user's copy has another name."""
    reports = []
    for path in out.glob("*.html"):
        content = path.read_bytes() if path.is_file() else b""
        title = _TITLE.search(content)
        if title and _NAVIGATION in content:
            (stem,) = anchors_for([html.unescape(title[1].decode(errors="replace"))])
            if re.fullmatch(rf"{stem}(-\d+)?", path.stem):
                reports.append(path)
    return reports


def _earlier_copies(out: Path, contents: Mapping[Path, bytes]) -> list[Path]:
    """Return the record files that the last build copied, as paths within the site."""
    if not (out / _INDEX).exists():
        return []
    places = [
        path.relative_to(out)
        for name in (RECORD, PER_IMAGE)
        for path in (out / RECORDS).rglob(name)
        if path.resolve().is_relative_to(out.resolve())
    ]
    index = (out / _INDEX).read_bytes()
    if not has_checksum(index):
        return _copies_of_a_release(out, places, contents)
    return [
        place
        for place in places
        if _copy_checksum(place, (out / place).read_bytes()).encode() in index
    ]


def _copies_of_a_release(
    out: Path, places: list[Path], contents: Mapping[Path, bytes]
) -> list[Path]:
    """Return the copies in a site whose first page does not list them.

    They are the records that its leaderboard names. Any other record was either withdrawn earlier
    or put there by the user, so the user must decide.
    """
    page = out / "leaderboard.html"
    leaderboard = html.unescape(page.read_text("utf-8")) if page.exists() else ""
    for place in places:
        name = place.parent.relative_to(RECORDS).as_posix()
        is_ranked = f'href="{RECORDS}/{quote(name)}/{RECORD}"' in leaderboard
        is_unranked = f"<tbody><tr>\n<td>{name}</td>" in leaderboard
        require(
            is_ranked or is_unranked or contents.get(place) == (out / place).read_bytes(),
            f"{out / place.parent} is not on the site's leaderboard, and would stay published. "
            "Delete it if it was withdrawn, or move it if it is your own.",
        )
    return places


def _delete_with_empty_folders(out: Path, place: Path) -> None:
    (out / place).unlink()
    for folder in place.parents[:-1]:
        if any((out / folder).iterdir()):
            return
        (out / folder).rmdir()
