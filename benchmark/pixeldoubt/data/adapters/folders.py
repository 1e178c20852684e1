"""Splits that are folders of images, of each rater's targets, and of the regions that count."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import MISSING, VOID
from pixeldoubt.data.adapters.pairs import ReadTarget, check_same_size
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.description.partition import (
    REGROUPING,
    BlockOf,
    check_nesting,
    partition,
    subfolders_of,
)
from pixeldoubt.data.description.spec import Folder, OwnSpec, Source, Spec
from pixeldoubt.data.files.finding import IMAGES, TARGETS, Files, find_files, matching
from pixeldoubt.data.files.labels import Mask
from pixeldoubt.data.files.photos import Levels, Photo, PhotoSet
from pixeldoubt.data.files.targets import read_region
from pixeldoubt.errors import UserError, require

FindRegion = Callable[[Photo], NDArray[np.bool_]]

_FEW_SUBFOLDERS = 10
"""Fewer than this may well be kinds of image, such as day and night, and not patients."""


@dataclass(frozen=True)
class _Listing:
    images: Files
    raters: list[Files]
    regions: Files

    def raters_of(self, key: str) -> int:
        return sum(key in files for files in self.raters)

    @property
    def labelled(self) -> list[str]:
        return list(filter(self.raters_of, self.images))

    @property
    def unpaired(self) -> list[Path]:
        labelled = set(self.labelled)
        files = (item for each in (self.images, *self.raters) for item in each.items())
        return [path for key, path in files if key not in labelled]


@dataclass(frozen=True)
class Folders:
    """The splits of a data set that lies in folders.

    Args:
        find_region: Serves a split that has no files for its regions.
        keep_subfolders: Where a folder of images is divided between splits, its subfolders are
            the blocks. Otherwise `block_of` decides, and a subfolder in two splits is a leak.
    """

    spec: Spec
    root: Path
    sources: Mapping[str, Source]
    read_target: ReadTarget
    block_of: BlockOf
    find_region: FindRegion | None = None
    keep_subfolders: bool = True

    def splits(self, levels: Levels | None, fold: int = 0) -> list[Split]:
        listings = self._listings()
        paths = dict.fromkeys(path for x in listings.values() for path in x.images.values())
        photos = PhotoSet(list(paths), levels)
        splits: dict[str, Split] = {}
        for sources in self._sources_by_image_folder():
            splits |= self._share_out(sources, listings, photos, fold)
        return [splits[name] for name in self.sources]

    def _sources_by_image_folder(self) -> list[dict[str, Source]]:
        sharing: dict[tuple[Path, str], dict[str, Source]] = defaultdict(dict)
        for name, source in self.sources.items():
            sharing[(self.root / source.images.path).resolve(), source.images.suffix][name] = source
        return list(sharing.values())

    def _share_out(
        self,
        sources: Mapping[str, Source],
        listings: Mapping[str, _Listing],
        photos: PhotoSet,
        fold: int,
    ) -> dict[str, Split]:
        """Return the splits that take their images from one folder."""
        ids = set(chain.from_iterable(listings[name].labelled for name in sources))
        subfolders = self._subfolders(sources, ids)
        keeps_subfolders = self.keep_subfolders and bool(subfolders)
        block_of = subfolders.__getitem__ if keeps_subfolders else self.block_of

        notes = []
        subfolder_count = len(set(subfolders.values()))
        is_presumed = isinstance(self.spec, OwnSpec) and self.spec.blocks is None
        if keeps_subfolders and is_presumed:
            notes += check_nesting(subfolders)
            if subfolder_count < _FEW_SUBFOLDERS:
                notes.append(f"The images are split as {subfolder_count} groups. {REGROUPING}")

        shares = partition(sources, ids, block_of, self.root, fold) if ids else {}
        splits = {}
        for name, source in sources.items():
            listing = listings[name]
            frames = []
            for key in listing.labelled:
                if key in shares[name]:
                    read = partial(self._read, source, listing, photos, key)
                    raters = listing.raters_of(key)
                    frames.append(Frame(key, block_of(key), read, raters, subfolders.get(key)))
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
        has_shares = any(x.ids or x.fraction or x.folds for x in sources.values())
        if not (holds_out or has_shares):
            return {}
        subfolders = subfolders_of(ids)
        if spec.blocks == "folders":
            return {key: self.block_of(key) for key in subfolders}
        return subfolders

    def _listings(self) -> dict[str, _Listing]:
        listed = cache(find_files)

        def files(folder: Folder | None, kinds: frozenset[str] = TARGETS) -> Files:
            found = listed(self.root / folder.path, kinds) if folder else {}
            return matching(found, f"{re.escape(folder.suffix)}$", "") if folder else found

        listings = {}
        for name, source in self.sources.items():
            self._check_apart(name, source)
            images, *raters, regions = _claimed(
                [files(source.images, IMAGES), *map(files, (*source.targets, source.region))]
            )
            listings[name] = _Listing(images, raters, regions)
            others = [*source.targets, source.region] if listings[name].labelled else []
            for folder, found in zip(others, (*raters, regions), strict=False):
                self._check_pairs(folder, found, images)
        return listings

    def _check_apart(self, name: str, source: Source) -> None:
        folders = filter(None, (source.images, *source.targets, source.region))
        places = [((self.root / path).resolve(), suffix) for path, suffix in folders]
        for one, other in combinations(places, 2):
            require(
                one != other,
                f"Two kinds of file of {name} are both in {one[0]}. Move them apart, or declare "
                "the target_suffix, or each one's suffix, that tells them apart, such as _mask.",
            )

    def _check_pairs(self, folder: Folder | None, found: Files, images: Files) -> None:
        if folder and not (path := self.root / folder.path).is_file():
            require(path.exists(), f"There is no file or folder {path}. Check the path.")
            example = f", such as {min(found.values()).name}," if found else ""
            require(
                not found.keys().isdisjoint(images),
                f"No file in {path}{example} is named as an image is, with the suffix "
                f"'{folder.suffix}'. Check the folder, or write {{folder: ..., suffix: ...}}.",
            )

    def _read(self, source: Source, listing: _Listing, photos: PhotoSet, key: str) -> Sample:
        image, targets, looks = photos.read(listing.images[key]), {}, dict[int, str]()
        for number, files in enumerate(listing.raters, start=1):
            if path := files.get(key):
                found = self.read_target(path)
                targets[number], shown = found if isinstance(found, Mask) else (found, {})
                check_same_size(targets[number], path, image.shape[:2], listing.images[key])
                looks = {**shown, **looks}
        if source.has_raters:  # one who labelled no pixel has not covered the image
            targets = {k: x for k, x in targets.items() if (x != VOID).any()} or targets
        first = next(iter(targets.values()))
        sample = Sample(image, first, looks=looks, raters=targets if source.has_raters else {})
        if (region := self._region(source, listing, key, image)) is None:
            return sample
        missing = first.dtype.type(MISSING[self.spec.task])
        return replace(sample.with_targets(lambda x: np.where(region, x, missing)), region=region)

    def _region(
        self, source: Source, listing: _Listing, key: str, image: Photo
    ) -> NDArray[np.bool_] | None:
        if not source.region:
            return self.find_region(image) if self.find_region else None
        place = self.root / source.region.path
        if not (path := place if place.is_file() else listing.regions.get(key)):
            raise UserError(f"{listing.images[key]} has no region in {place}. Add its file.")
        check_same_size(region := read_region(path), path, image.shape[:2], listing.images[key])
        return region


def _claimed(kinds: list[Files]) -> list[Files]:
    """A file that several kinds would take is of the one that leaves it the shortest id."""
    claims = ((len(key), -kind, path) for kind, x in enumerate(kinds) for key, path in x.items())
    owners = {path: -kind for _, kind, path in sorted(claims, key=lambda x: x[:2], reverse=True)}
    return [{k: x for k, x in each.items() if owners[x] == kind} for kind, each in enumerate(kinds)]
