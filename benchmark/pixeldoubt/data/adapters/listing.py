"""Listing the files of splits that are folders of images, targets and regions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path

from pixeldoubt.data.description.spec import Folder, Source
from pixeldoubt.data.files.finding import IMAGES, TARGETS, Files, find_files, matching
from pixeldoubt.errors import require


@dataclass(frozen=True)
class Listing:
    """The files in a split's folders, by id. Other splits may share the folders."""

    images: Files
    targets_by_rater: list[Files]
    regions: Files

    def rater_count(self, frame_id: str) -> int:
        """Return how many raters have a target for an id."""
        return sum(frame_id in targets for targets in self.targets_by_rater)

    @property
    def labelled_ids(self) -> list[str]:
        """The ids of the images that have at least one target."""
        return [frame_id for frame_id in self.images if self.rater_count(frame_id) > 0]

    @property
    def unpaired(self) -> list[Path]:
        """Images without a target, and targets without an image."""
        labelled = set(self.labelled_ids)
        paths = []
        for files in (self.images, *self.targets_by_rater):
            paths += [path for frame_id, path in files.items() if frame_id not in labelled]
        return paths


def list_sources(root: Path, sources: Mapping[str, Source]) -> dict[str, Listing]:
    """Return the files of each split, by the split's name. The sources' paths start at `root`."""
    find_files_once = cache(find_files)  # Splits often share a folder, which may be large.

    def files_in(folder: Folder, extensions: frozenset[str]) -> Files:
        """Return the files whose name ends in the folder's suffix, by their id without it."""
        files = find_files_once(root / folder.path, extensions)
        return matching(files, f"{re.escape(folder.suffix)}$", "")

    listings = {}
    for name, source in sources.items():
        _check_folders_differ(root, name, source)
        candidates = [files_in(source.images, IMAGES)]
        candidates += [files_in(folder, TARGETS) for folder in source.targets]
        candidates.append({} if source.region is None else files_in(source.region, TARGETS))
        images, *targets_by_rater, regions = _give_each_file_one_role(candidates)
        listing = Listing(images, targets_by_rater, regions)

        if listing.labelled_ids:  # A split without any frames is refused when it is asked for.
            for folder, targets in zip(source.targets, targets_by_rater, strict=True):
                _check_matches_images(root, folder, targets, images)
            if source.region is not None:
                _check_matches_images(root, source.region, regions, images)
        listings[name] = listing
    return listings


def _give_each_file_one_role(files_by_role: list[Files]) -> list[Files]:
    """Return the files of each role, with no file left in two roles.

    If images and masks share a folder, `a_mask.png` could be the image `a_mask` or the mask of `a`.
    The role that leaves it the shortest id wins. Of two that leave the same id, the later wins.
    """
    role_of: dict[Path, int] = {}
    shortest_id: dict[Path, int] = {}
    for role, files in enumerate(files_by_role):
        for frame_id, path in files.items():
            if path not in role_of or len(frame_id) <= shortest_id[path]:
                role_of[path] = role
                shortest_id[path] = len(frame_id)

    kept = []
    for role, files in enumerate(files_by_role):
        kept.append({frame_id: path for frame_id, path in files.items() if role_of[path] == role})
    return kept


def _check_folders_differ(root: Path, split_name: str, source: Source) -> None:
    """Refuse two kinds of file that have both the same folder and the same suffix."""
    folders = [source.images, *source.targets]
    if source.region is not None:
        folders.append(source.region)
    resolved = [Folder((root / folder.path).resolve(), folder.suffix) for folder in folders]
    for first, second in combinations(resolved, 2):
        require(
            first != second,
            f"Two kinds of file of {split_name} are both in {first.path}. Move them apart, or "
            "declare the target_suffix, or each one's suffix, that tells them apart, such as "
            "_mask.",
        )


def _check_matches_images(root: Path, folder: Folder, files: Files, images: Files) -> None:
    """Refuse a folder of targets or regions in which no file belongs to any image."""
    path = root / folder.path
    if path.is_file():  # One region serves all the images.
        return
    require(path.exists(), f"There is no file or folder {path}. Check the path.")
    example = f", such as {min(files.values()).name}," if files else ""
    require(
        not files.keys().isdisjoint(images),
        f"No file in {path}{example} is named as an image is, with the suffix "
        f"'{folder.suffix}'. Check the folder, or write {{folder: ..., suffix: ...}}.",
    )
