"""Splits that are folders of images, of each rater's targets, and of the regions that count."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import MISSING, VOID
from pixeldoubt.data.adapters.listing import Listing, list_sources
from pixeldoubt.data.adapters.pairs import ReadTarget, check_same_size, target_and_looks
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.partition import (
    GROUPING_ADVICE,
    BlockOf,
    check_nesting,
    partition,
    subfolders_of,
)
from pixeldoubt.data.description.spec import Folder, OwnSpec, Source, Spec
from pixeldoubt.data.files.photos import Levels, Photo, PhotoSet
from pixeldoubt.data.files.targets import read_region
from pixeldoubt.errors import UserError

_FEW_SUBFOLDERS = 10
"""Fewer than this may well be kinds of image, such as day and night, and not patients."""


@dataclass(frozen=True)
class FolderDataset:
    """A data set that lies in folders, which several of its splits may share."""

    spec: Spec
    root: Path
    sources: Mapping[str, Source]
    """Where each split's files are, relative to `root`."""
    read_target: ReadTarget
    block_of: BlockOf
    estimate_region: Callable[[Photo], NDArray[np.bool_]] | None = None
    """Gives the pixels that count in a photo, for a split that has no files for its regions."""
    keep_subfolders: bool = True
    """Where a folder of images is divided between splits, make its subfolders the blocks.
    Otherwise `block_of` decides, and a subfolder in two splits is a leak."""

    def splits(self, levels: Levels | None = None, fold: int = 0) -> list[Split]:
        """Return the splits, in the order of `sources`.

        Args:
            levels: The black and white of 16-bit photos. By default they are found from the photos.
            fold: Which fold a split with `folds` takes, from 0.
        """
        listings = list_sources(self.root, self.sources)
        image_paths: list[Path] = []
        for listing in listings.values():
            image_paths += listing.images.values()
        photos = PhotoSet(list(dict.fromkeys(image_paths)), levels)

        splits: dict[str, Split] = {}
        for sources in self._sources_by_image_folder():
            splits |= self._divide_folder(sources, listings, photos, fold)
        return [splits[name] for name in self.sources]

    def _sources_by_image_folder(self) -> list[dict[str, Source]]:
        """Return a dictionary for each folder of images, with the source of each split in it."""
        by_folder: dict[Folder, dict[str, Source]] = defaultdict(dict)
        for name, source in self.sources.items():
            folder = Folder((self.root / source.images.path).resolve(), source.images.suffix)
            by_folder[folder][name] = source
        return list(by_folder.values())

    def _divide_folder(
        self,
        sources: Mapping[str, Source],
        listings: Mapping[str, Listing],
        photos: PhotoSet,
        fold: int,
    ) -> dict[str, Split]:
        """Return the splits that take their images from one folder, by name."""
        ids: set[str] = set()
        for name in sources:
            ids.update(listings[name].labelled_ids)

        subfolders = self._subfolders(sources, ids)
        keeps_subfolders = self.keep_subfolders and bool(subfolders)
        # A block is a group of frames that is never divided between splits.
        block_of = subfolders.__getitem__ if keeps_subfolders else self.block_of
        notes = self._notes_on_subfolders(subfolders) if keeps_subfolders else []
        ids_by_split = partition(sources, ids, block_of, self.root, fold) if ids else {}

        splits = {}
        for name, source in sources.items():
            listing = listings[name]
            frames = [
                Frame(
                    id=frame_id,
                    block=block_of(frame_id),
                    read=partial(self._read_sample, source, listing, photos, frame_id),
                    raters=listing.rater_count(frame_id),
                    subfolder=subfolders.get(frame_id),
                )
                for frame_id in listing.labelled_ids
                if frame_id in ids_by_split[name]
            ]
            # A split that lists its ids has no use for the folder's other files.
            unpaired = listing.unpaired if source.ids is None else []
            splits[name] = Split(
                self.spec,
                name,
                frames,
                unpaired,
                complete=not unpaired,
                notes=list(notes),
                photos=photos,
                has_raters=source.has_raters,
                keeps_subfolders=keeps_subfolders,
            )
        return splits

    def _subfolders(self, sources: Mapping[str, Source], ids: Collection[str]) -> dict[str, str]:
        """Return the subfolder of each id, or nothing if subfolders are not this folder's groups.

        They are its groups if it is divided between splits, unless the data set's file gives
        `groups` or `blocks: images`.
        """
        spec = self.spec
        if not isinstance(spec, OwnSpec) or spec.groups or spec.blocks == "images":
            return {}
        holds_out = "train" in sources and spec.validation_split not in self.sources
        has_shares = any(
            source.ids or source.fraction or source.folds for source in sources.values()
        )
        if not (holds_out or has_shares):
            return {}
        subfolders = subfolders_of(ids)
        if spec.blocks == "folders":  # The user chose the innermost folders over the outermost.
            return {frame_id: self.block_of(frame_id) for frame_id in subfolders}
        return subfolders

    def _notes_on_subfolders(self, subfolders: Mapping[str, str]) -> list[str]:
        """Return warnings that the subfolders may not be independent groups, such as patients.

        Only a user's own data set gets them, and only if its file does not set `blocks`.
        """
        if not isinstance(self.spec, OwnSpec) or self.spec.blocks is not None:
            return []
        notes = check_nesting(subfolders)
        count = len(set(subfolders.values()))
        if count < _FEW_SUBFOLDERS:
            notes.append(f"The images are split as {count} groups. {GROUPING_ADVICE}")
        return notes

    def _read_sample(
        self, source: Source, listing: Listing, photos: PhotoSet, frame_id: str
    ) -> Sample:
        """Read a frame's image, its raters' targets and its region."""
        image_path = listing.images[frame_id]
        image = photos.read(image_path)

        targets = {}
        looks: dict[int, str] = {}
        for rater, files in enumerate(listing.targets_by_rater, start=1):
            if frame_id not in files:
                continue
            target, rater_looks = target_and_looks(self.read_target(files[frame_id]))
            check_same_size(target, files[frame_id], image.shape[:2], image_path)
            targets[rater] = target
            looks = {**rater_looks, **looks}  # An earlier rater's look of a class wins.

        if source.has_raters:
            targets = _without_empty_raters(targets)
        first_target = next(iter(targets.values()))
        raters = targets if source.has_raters else {}
        sample = Sample(image, first_target, looks=looks, raters=raters)

        region = self._region(source, listing, frame_id, image)
        if region is None:
            return sample
        missing = first_target.dtype.type(MISSING[self.spec.task])
        sample = sample.with_targets(lambda target: np.where(region, target, missing))
        return replace(sample, region=region)

    def _region(
        self, source: Source, listing: Listing, frame_id: str, image: Photo
    ) -> NDArray[np.bool_] | None:
        """Return the (H, W) pixels of a frame that count, or None if all do."""
        if source.region is None:
            return None if self.estimate_region is None else self.estimate_region(image)

        image_path = listing.images[frame_id]
        file_or_folder = self.root / source.region.path
        path = file_or_folder if file_or_folder.is_file() else listing.regions.get(frame_id)
        if path is None:
            raise UserError(f"{image_path} has no region in {file_or_folder}. Add its file.")
        region = read_region(path)
        check_same_size(region, path, image.shape[:2], image_path)
        return region


def _without_empty_raters(targets: dict[int, NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """Drop the raters who labelled no pixel, and so did not cover the image, unless none did."""
    covering = {rater: labels for rater, labels in targets.items() if (labels != VOID).any()}
    return covering if covering else targets
