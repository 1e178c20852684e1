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
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pooch
from rich.progress import Progress

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.files import atomic_write
from pixeldoubt.common.yaml_files import read_yaml, typed
from pixeldoubt.data.adapters.anomalies import drop_unlabelled_photos
from pixeldoubt.data.adapters.nyuv2_lossy import rebuild_lossy_copy
from pixeldoubt.data.description.catalogue import default_folder, open_dataset
from pixeldoubt.data.description.spec import DATASETS, Spec
from pixeldoubt.data.files.finding import is_clutter
from pixeldoubt.errors import UserError, look_up, require

_REBUILD: dict[str, Callable[[Spec, Path], None]] = {
    "nyuv2_lossy": rebuild_lossy_copy,
    "fishyscapes": drop_unlabelled_photos,
}
_Members = Iterator[tuple[str, Callable[[], bytes]]]


@dataclass(frozen=True)
class Source:
    name: str
    url: str
    checksum: str | None = None
    """Of the file, as `algorithm:digest`."""
    unpack: dict[str, str] = field(default_factory=dict)
    """For an archive: patterns of the members to keep, and the folder for each, in which `*`
    stands for the name of the member's own."""
    contents: str | None = None
    """The SHA-256 of what is kept. GitHub does not promise the same archive twice."""


@dataclass(frozen=True)
class Offer:
    layout: str
    sources: list[Source]
    rebuild: str | None = None


def offers(spec: Spec) -> dict[str, Offer]:
    """The copies that can be downloaded. The first is the default."""
    path = DATASETS / spec.family / "downloads.yaml"
    return {
        name: Offer(facts["layout"], [Source(**x) for x in facts["sources"]], facts.get("rebuild"))
        for name, facts in (typed(read_yaml(path)) if path.exists() else {}).items()
        if spec.name in facts.get("serves", [spec.name])
    }


def download(
    spec: Spec, root: Path | None = None, copy: str | None = None, mirror: str | None = None
) -> Path:
    """Download a data set into a new folder, and return that folder.

    Args:
        mirror: The URL of a folder that holds the same files, to use in place of their hosts.
    """
    available = offers(spec)
    require(bool(available), f"{spec.name} cannot be downloaded by this command. {spec.obtain}")
    offer = look_up(f"copy of {spec.name}", copy or next(iter(available)), available)
    folder = (root or default_folder(spec)).expanduser().resolve()
    if folder.exists() and any(folder.iterdir()):
        if problem := _fault(spec, offer, folder):
            raise UserError(f"{folder} is not empty. {problem} Choose another --data.root.")
        say(f"{folder} holds this copy already.")
        return folder

    work = folder.with_name(f".{folder.name}.partial")
    files = [_fetch(source, work, mirror) for source in offer.sources]
    staged = work / "copy"
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    try:
        for source, file in zip(offer.sources, files, strict=True):
            if source.unpack:
                unpack(source, file, staged)
            else:
                file.rename(staged / source.name)
        if offer.rebuild:
            _REBUILD[offer.rebuild](spec, staged)
        if problem := _fault(spec, offer, staged):
            raise UserError(problem)
    except UserError as error:
        shutil.rmtree(work)
        raise UserError(f"The download is not as it should be, and was deleted. {error}") from error
    staged.rename(folder)
    shutil.rmtree(work)
    return folder


def unpack(source: Source, archive: Path, folder: Path) -> None:
    """Keep the wanted regular files, by their last name alone: no member chooses its place."""
    say(f"Unpacking {source.name}.")
    digests = {}
    try:
        for name, read in (_zipped if archive.suffix == ".zip" else _tarred)(archive):
            path = PurePosixPath(name)
            into = next((to for wanted, to in source.unpack.items() if path.match(wanted)), "")
            used = path.parts[-2 if "*" in into else -1 :]
            if into and not any(is_clutter(part) or set(part) & set("/\\") for part in used):
                place, content = f"{into.replace('*', used[0])}/{path.name}", read()
                with atomic_write(folder / place) as temporary:
                    temporary.write_bytes(content)
                digests[place] = hashlib.sha256(content).hexdigest()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise UserError(f"{source.name} is damaged ({error}). Try again.") from error
    listing = "".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items()))
    found = hashlib.sha256(listing.encode()).hexdigest()
    require(
        source.contents in (None, found),
        f"The files in {source.name} have the checksum {found}, not {source.contents}.",
    )


def _tarred(archive: Path) -> _Members:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read


def _zipped(archive: Path) -> _Members:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            if not member.is_dir():
                yield member.filename, partial(zipped.read, member)


def _fetch(source: Source, folder: Path, mirror: str | None) -> Path:
    url = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
    say(f"Fetching {url}")
    pooch.get_logger().setLevel(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with progress_bar() as progress:
            downloader = partial(_write, pooch.HTTPDownloader(_Bar(progress), chunk_size=1 << 20))
            return Path(
                pooch.retrieve(url, source.checksum, source.name, folder, downloader=downloader)
            )
    except (OSError, ValueError) as error:  # those of requests, and a wrong checksum
        raise UserError(
            f"Cannot download {url} ({error}). Try again, or fetch it by other means and put it "
            f"at {folder / source.name}."
        ) from error


def _write(downloader: pooch.HTTPDownloader, url: str, temporary: str, cache: None) -> None:
    Path(temporary).unlink()  # pooch made it for its owner alone, and a new one follows the umask
    downloader(url, temporary, cache)


def _fault(spec: Spec, offer: Offer, folder: Path) -> str | None:
    """Why a folder does not hold the whole of this copy, if it does not."""
    try:
        dataset = open_dataset(spec.name, folder)
        require(dataset.layout == offer.layout, f"It holds a copy in the {dataset.layout} layout.")
        for split in dataset.splits.values():
            require(split.complete, " ".join(split.notes))
            split.frames[0].read()
    except UserError as error:
        return str(error)
    return None


class _Bar:
    """Our progress bar, in megabytes, with the methods of tqdm's that pooch calls."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("MB", total=None)
        self.total = 0

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size / 1e6, total=self.total / 1e6 or None)

    def reset(self, *_: Any) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)
