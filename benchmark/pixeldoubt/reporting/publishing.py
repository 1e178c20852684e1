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
from pixeldoubt.evaluation.records import EVIDENCE, RECORD, RECORDS
from pixeldoubt.reporting.markup import anchors_for

REPORTED = "reported"
"""The folder of a site that holds the record of each published report."""
_INDEX = "index.html"
_NAVIGATION = b'<body><nav aria-label="Site">'
"""How the body of a report begins when the report is part of a site."""
_TITLE = re.compile("<title>(.*?) · pixeldoubt</title>".encode(), re.DOTALL)


def publish(out: Path, pages: Mapping[str, Generated], copies: Mapping[Path, Path]) -> None:
    """Write a site, and delete what an earlier build published and this one does not.

    The first page lists a checksum for each copied file. The next build uses that list to tell
    our copies from records that the user has put in the folder.

    Args:
        out: The site's folder.
        pages: The generated files, by name.
        copies: The source of each record file, by its path within the site.
    """
    require(
        (out / _INDEX).exists() or not (out / RECORDS).exists(),
        f"{out} holds records, and is no site. Choose another --out.",
    )
    contents = {place: source.read_bytes() for place, source in copies.items()}
    pages = {**pages, _INDEX: _with_list_of_copies(pages[_INDEX], contents)}

    check_generated(out, pages)
    earlier_copies = _earlier_copies(out, contents)
    for place in contents:
        require(
            _is_inside(out / place, out),
            f"{out / place} leads out of the site through a link. Choose another --out.",
        )
        require_ours(out / place, place in earlier_copies or not (out / place).exists())
    withdrawn_reports = [
        path for path in out.glob("*.html") if path.name not in pages and _is_published_report(path)
    ]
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


def _with_list_of_copies(index: Generated, contents: Mapping[Path, bytes]) -> Generated:
    """Return the first page, ending in a comment with the checksum of each copied file."""
    checksums = " ".join(_copy_checksum(place, content) for place, content in contents.items())
    return Generated(f"{index.text}<!-- copies: {checksums} -->\n", index.mark)


def _copy_checksum(place: Path, content: bytes) -> str:
    """Return a checksum of a file's content and of its path within the site."""
    return checksum_of(place.as_posix().encode() + content)


def _is_inside(path: Path, folder: Path) -> bool:
    """Return whether a path is within a folder, once links are followed."""
    return path.resolve().is_relative_to(folder.resolve())


def _is_published_report(path: Path) -> bool:
    """Return whether a file is a report that a build has published.

    A build names each report after its title, so a user's copy of one has another name.
    """
    if not path.is_file():
        return False
    content = path.read_bytes()
    title = _TITLE.search(content)
    if title is None or _NAVIGATION not in content:
        return False
    (stem,) = anchors_for([html.unescape(title[1].decode(errors="replace"))])
    return re.fullmatch(rf"{stem}(-\d+)?", path.stem) is not None


def _earlier_copies(out: Path, contents: Mapping[Path, bytes]) -> list[Path]:
    """Return the record files that the last build copied, as paths within the site."""
    if not (out / _INDEX).exists():
        return []
    index = (out / _INDEX).read_bytes()
    if not has_checksum(index):
        return _unlisted_copies(out, _record_files_in(out, [RECORDS]), contents)
    places = _record_files_in(out, [RECORDS, EVIDENCE, REPORTED])
    return [
        place
        for place in places
        if _copy_checksum(place, (out / place).read_bytes()).encode() in index
    ]


def _record_files_in(out: Path, folders: list[str]) -> list[Path]:
    """Return the files of the records in some folders of a site, as paths within the site."""
    paths: list[Path] = []
    for folder in folders:
        for name in RECORD, PER_IMAGE:
            paths += (out / folder).rglob(name)
    return [path.relative_to(out) for path in paths if _is_inside(path, out)]


def _unlisted_copies(out: Path, places: list[Path], contents: Mapping[Path, bytes]) -> list[Path]:
    """Return the copies in a site from a release whose first page did not list them.

    They are the records that its leaderboard names. Any other record was either withdrawn earlier
    or put there by the user, so the user must decide.
    """
    page = out / "leaderboard.html"
    leaderboard = html.unescape(page.read_text("utf-8")) if page.exists() else ""
    for place in places:
        name = place.parent.relative_to(RECORDS).as_posix()
        is_ranked = f'href="{RECORDS}/{quote(name)}/{RECORD}"' in leaderboard
        is_unranked = f"<tbody><tr>\n<td>{name}</td>" in leaderboard
        is_unchanged = contents.get(place) == (out / place).read_bytes()
        require(
            is_ranked or is_unranked or is_unchanged,
            f"{out / place.parent} is not on the site's leaderboard, and would stay published. "
            "Delete it if it was withdrawn, or move it if it is your own.",
        )
    return places


def _delete_with_empty_folders(out: Path, place: Path) -> None:
    """Delete a file of the site, and each folder within the site that this leaves empty."""
    (out / place).unlink()
    for folder in place.parents[:-1]:
        if any((out / folder).iterdir()):
            return
        (out / folder).rmdir()
