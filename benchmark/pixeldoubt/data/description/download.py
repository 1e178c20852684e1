"""Fetching a data set from where `datasets/<name>/downloads.yaml` says it is.

The work is done in a hidden folder beside the destination, which appears only when the copy has
been verified. So a download that was cut off never looks complete, and keeps its finished files.
"""

import hashlib
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pooch
from rich.progress import Progress

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.files import atomic_write
from pixeldoubt.common.yaml_files import read_yaml, with_yaml_types
from pixeldoubt.data.adapters.anomalies import drop_unlabelled_photos
from pixeldoubt.data.adapters.nyuv2_lossy import rebuild_lossy_copy
from pixeldoubt.data.description.catalogue import default_folder, open_dataset
from pixeldoubt.data.description.spec import DATASETS, Spec
from pixeldoubt.data.files.finding import is_clutter
from pixeldoubt.errors import UserError, look_up, require

_REBUILD_STEPS: dict[str, Callable[[Spec, Path], None]] = {
    "nyuv2_lossy": rebuild_lossy_copy,
    "fishyscapes": drop_unlabelled_photos,
}
_CHUNK_BYTES = 2**20
_MEGABYTE = 1e6


@dataclass(frozen=True)
class RemoteFile:
    """One file to fetch: an entry of `sources` in `downloads.yaml`."""

    name: str
    url: str
    checksum: str | None = None
    """The checksum of the file itself, as `algorithm:digest`."""
    unpack: dict[str, str] = field(default_factory=dict)
    """For an archive: the folder to put members in, by a pattern that their names match. Other
    members are dropped. In a folder's name, `*` stands for the member's own parent folder."""
    contents: str | None = None
    """The SHA-256 of the members that are kept. GitHub does not promise the same archive twice."""


@dataclass(frozen=True)
class Offer:
    """One copy of a data set that can be downloaded."""

    layout: str
    """The layout that the finished copy must have."""
    sources: list[RemoteFile]
    rebuild: str | None = None
    """The name of a step that rearranges the unpacked files."""


class _Member(NamedTuple):
    """A regular file in an archive."""

    path: PurePosixPath
    read: Callable[[], bytes]


def offers(spec: Spec) -> dict[str, Offer]:
    """Return the copies that can be downloaded, by name. The first is the default."""
    path = DATASETS / spec.family / "downloads.yaml"
    if not path.exists():
        return {}
    available = {}
    for name, entry in with_yaml_types(read_yaml(path)).items():
        # A copy serves every data set of its family, unless it lists some.
        if "serves" not in entry or spec.name in entry["serves"]:
            sources = [RemoteFile(**source) for source in entry["sources"]]
            available[name] = Offer(entry["layout"], sources, entry.get("rebuild"))
    return available


def download(
    spec: Spec, root: Path | None = None, copy: str | None = None, mirror: str | None = None
) -> Path:
    """Download a data set into a new folder, and return that folder.

    Args:
        root: The folder to make; by default `$PIXELDOUBT_DATA/<name>`.
        copy: The name of one of the data set's `offers`; by default the first.
        mirror: The URL of a folder that holds the same files, to use in place of their hosts.
    """
    available = offers(spec)
    require(bool(available), f"{spec.name} cannot be downloaded by this command. {spec.obtain}")
    offer = look_up(f"copy of {spec.name}", copy or next(iter(available)), available)
    folder = (root or default_folder(spec)).expanduser().resolve()

    if folder.exists() and any(folder.iterdir()):
        try:
            _verify_copy(spec, offer, folder)
        except UserError as error:
            message = f"{folder} is not empty. {error} Choose another --data.root."
            raise UserError(message) from error
        say(f"{folder} holds this copy already.")
        return folder

    work_folder = folder.with_name(f".{folder.name}.partial")
    fetched = [_fetch(source, work_folder, mirror) for source in offer.sources]
    staged = work_folder / "copy"
    try:
        _assemble_copy(spec, offer, fetched, staged)
        _verify_copy(spec, offer, staged)
    except UserError as error:
        shutil.rmtree(work_folder)
        raise UserError(f"The download is not as it should be, and was deleted. {error}") from error
    staged.rename(folder)
    shutil.rmtree(work_folder)
    return folder


def _assemble_copy(spec: Spec, offer: Offer, fetched: list[Path], folder: Path) -> None:
    """Make `folder` afresh from the files that were fetched for the offer's sources."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for source, file in zip(offer.sources, fetched, strict=True):
        if source.unpack:
            unpack(source, file, folder)
        else:
            file.rename(folder / source.name)
    if offer.rebuild:
        _REBUILD_STEPS[offer.rebuild](spec, folder)


def _verify_copy(spec: Spec, offer: Offer, folder: Path) -> None:
    """Raise a `UserError` unless a folder holds the whole copy, in the offer's layout."""
    dataset = open_dataset(spec.name, folder)
    require(dataset.layout == offer.layout, f"It holds a copy in the {dataset.layout} layout.")
    for split in dataset.splits.values():
        require(split.complete, " ".join(split.notes))
        split.frames[0].read()


def unpack(source: RemoteFile, archive: Path, folder: Path) -> None:
    """Write the members that `source.unpack` asks for into `folder`, and verify their checksum."""
    say(f"Unpacking {source.name}.")
    members = _zip_members(archive) if archive.suffix == ".zip" else _tar_members(archive)
    digests = {}
    try:
        for member in members:
            destination = _destination_of(member.path, source.unpack)
            if destination is None:
                continue
            content = member.read()
            with atomic_write(folder / destination) as temporary:
                temporary.write_bytes(content)
            digests[destination] = hashlib.sha256(content).hexdigest()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise UserError(f"{source.name} is damaged ({error}). Try again.") from error

    # The checksum is of a listing in the format of `sha256sum`.
    listing = "".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items()))
    checksum = hashlib.sha256(listing.encode()).hexdigest()
    require(
        source.contents in (None, checksum),
        f"The files in {source.name} have the checksum {checksum}, not {source.contents}.",
    )


def _destination_of(member: PurePosixPath, folder_by_pattern: Mapping[str, str]) -> str | None:
    """Return the relative path at which a member is kept, or None if it is dropped.

    Only the member's own name, and its parent's for a `*`, are used. Neither may be hidden, be `..`
    or hold a slash, so no member can choose a place outside the folder.
    """
    folders = [folder for pattern, folder in folder_by_pattern.items() if member.match(pattern)]
    if not folders:
        return None
    folder = folders[0]
    used_names = member.parts[-2:] if "*" in folder else member.parts[-1:]
    if any(is_clutter(name) or "/" in name or "\\" in name for name in used_names):
        return None
    return f"{folder.replace('*', used_names[0])}/{member.name}"


def _tar_members(archive: Path) -> Iterator[_Member]:
    """Yield the regular files of a tar archive, and none of its links."""
    with tarfile.open(archive) as tar:
        for member in tar:
            file = tar.extractfile(member) if member.isfile() else None
            if file is not None:
                yield _Member(PurePosixPath(member.name), file.read)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zip_file:
        for member in zip_file.infolist():
            if not member.is_dir():
                yield _Member(PurePosixPath(member.filename), partial(zip_file.read, member))


def _fetch(source: RemoteFile, folder: Path, mirror: str | None) -> Path:
    """Return the file's path in `folder`. It is downloaded unless it is there already."""
    url = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
    say(f"Fetching {url}")
    pooch.get_logger().setLevel(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        path = pooch.retrieve(
            url, known_hash=source.checksum, fname=source.name, path=folder, downloader=_download_to
        )
    except (OSError, ValueError) as error:  # requests raises the first; a wrong checksum the second
        raise UserError(
            f"Cannot download {url} ({error}). Try again, or fetch it by other means and put it "
            f"at {folder / source.name}."
        ) from error
    return Path(path)


def _download_to(url: str, temporary_file: str, cache: None) -> None:
    """Download into pooch's temporary file, with a progress bar. pooch calls this."""
    # pooch made the file readable by its owner alone. A new one follows the umask.
    Path(temporary_file).unlink()
    with progress_bar() as progress:
        downloader = pooch.HTTPDownloader(_MegabyteBar(progress), chunk_size=_CHUNK_BYTES)
        downloader(url, temporary_file, cache)


class _MegabyteBar:
    """Our progress bar, with the attribute and the methods of tqdm's bar that pooch uses."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("MB", total=None)
        self.total = 0
        """The file's size in bytes, which pooch sets. It stays 0 if the server does not say."""

    def update(self, byte_count: int) -> None:
        total = self.total / _MEGABYTE if self.total else None
        self._progress.update(self._task, advance=byte_count / _MEGABYTE, total=total)

    def reset(self, *_: Any) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)
