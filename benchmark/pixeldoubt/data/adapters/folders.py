"""Splits that are folders of images, of each rater's targets, and of the regions that count."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import MISSING, VOID
from pixeldoubt.data.adapters.pairs import ReadTarget, check_same_size
from pixeldoubt.data.dataset import Frame, Sample, Split
from pixeldoubt.data.finding import IMAGES, TARGETS, Files, find_files, matching
from pixeldoubt.data.label_files import Mask
from pixeldoubt.data.partition import BlockOf, partition
from pixeldoubt.data.photo_files import Levels, Photo, PhotoSet
from pixeldoubt.data.spec import Folder, Source, Spec
from pixeldoubt.data.target_files import read_region
from pixeldoubt.errors import UserError, require

FindRegion = Callable[[Photo], NDArray[np.bool_]]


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
    """`find_region` serves a split that has no files for its regions."""

    spec: Spec
    root: Path
    sources: Mapping[str, Source]
    read_target: ReadTarget
    block_of: BlockOf
    find_region: FindRegion | None = None

    def splits(self, levels: Levels | None, fold: int = 0) -> list[Split]:
        listings = self._listings()
        paths = dict.fromkeys(path for x in listings.values() for path in x.images.values())
        photos, shares, splits = PhotoSet(list(paths), levels), self._shares(listings, fold), []
        for name, listing in listings.items():
            source = self.sources[name]
            read = partial(self._read, source, listing, photos)
            frames = [
                Frame(key, self.block_of(key), partial(read, key), listing.raters_of(key))
                for key in listing.images
                if key in shares[name]
            ]
            unpaired = listing.unpaired if source.ids is None else []
            split = Split(self.spec, name, frames, unpaired, not unpaired, photos=photos)
            splits.append(replace(split, has_raters=source.has_raters))
        return splits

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

    def _shares(self, listings: Mapping[str, _Listing], fold: int) -> dict[str, set[str]]:
        sharing: dict[object, dict[str, Source]] = defaultdict(dict)
        for name, source in self.sources.items():
            sharing[(self.root / source.images.path).resolve(), source.images.suffix][name] = source
        shares: dict[str, set[str]] = {}
        for sources in sharing.values():
            ids = set(chain.from_iterable(listings[name].labelled for name in sources))
            found = partition(sources, ids, self.block_of, self.root, fold) if ids else {}
            shares |= {x: found.get(x, ids).intersection(listings[x].labelled) for x in sources}
        return shares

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
