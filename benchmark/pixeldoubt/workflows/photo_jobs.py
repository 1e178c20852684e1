"""Writing a method's predictions of photos, without replacing anything else."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from rich.markup import escape
from torch import Tensor

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo
from pixeldoubt.data.checks.fingerprint import digest_of
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example, photos
from pixeldoubt.evaluation.flagged_files import FlaggedFiles
from pixeldoubt.evaluation.progress import (
    Journal,
    Progress,
    are_alike,
    excerpts_of,
    maps_to_compare,
    spot_checks,
)
from pixeldoubt.evaluation.ranking_file import Ranking
from pixeldoubt.inference import Prediction
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.methods.thresholds import FLAGGED, flagged_pixels
from pixeldoubt.metrics.aggregation import Region
from pixeldoubt.options.thresholds import Threshold
from pixeldoubt.reporting import colouring_for
from pixeldoubt.reporting.panels import pictures_of

T = TypeVar("T")


class PhotoJob:
    """Some photos, by id, to be predicted into a folder."""

    def __init__(
        self,
        method: PreparedMethod,
        paths: Mapping[str, Path],
        reader: PhotoSet,
        regions: photos.Regions,
        out: Path,
        threshold: Threshold | None = None,
    ) -> None:
        self._method = method
        self._threshold = threshold
        self._paths = paths
        self._reader = reader
        self._regions = regions
        self._out = out
        self.progress = Progress(out, "photos")
        """Holds the rows of a ranking without maps. Files of maps or labels need no journal."""
        self._sources: dict[str, str] = {}
        """For each photo that has been checked, a hash of all that its maps are made from."""
        self._region_hashes: dict[str, str] = {}
        self.sizes: set[Size] = set()
        """The heights and widths of the photos that have been checked."""

    def check_files(self, with_maps: bool, labels: bool = False) -> None:
        """Read every photo and region, and refuse to replace files of another prediction."""
        for photo_id, path in tracked(self._paths.items(), len(self._paths), "Reading"):
            image = self._reader.read(path)
            source = photos.source_of(image, self._method, self._threshold)
            self.sizes.add((image.shape[0], image.shape[1]))
            region = self._regions.of(photo_id, image.shape[:2], path)
            self._region_hashes[photo_id] = region_hash(region)
            if with_maps or labels:
                photos.check_free_for(self._out, photo_id, path, source, labels)
            self._sources[photo_id] = source

    def check_outputs(self, ranking: Ranking, flagged: FlaggedFiles | None) -> None:
        """Refuse to replace the row or the mask of another photo. Call `check_files` first."""
        for photo_id, path in self._paths.items():
            ranking.check_free_for(photo_id, self._sources[photo_id], path)
            if flagged is not None:
                flagged.check_free_for(photo_id, self._sources[photo_id], self._paths)

    def write_labels(self) -> None:
        """Write a PNG of label ids for each photo."""
        method = self._method
        spec = method.info.predicted.spec
        require(not method.missing, "It gives scores alone. Leave out --label-ids.")
        self.check_files(with_maps=False, labels=True)

        def path_of(photo_id: str) -> Path:
            return self._out / f"{photo_id}.png"

        def matches_file(photo_id: str) -> bool:
            return photos.has_labels(path_of(photo_id), self._predict(photo_id), spec)

        def save(predicted: tuple[str, Prediction]) -> None:
            photo_id, maps = predicted
            source = self._sources[photo_id]
            photos.save_label_ids(path_of(photo_id), maps, spec, method.definition, source)

        written = [photo_id for photo_id in self._paths if path_of(photo_id).exists()]
        finished = self._still_valid(written, matches_file, "labels")
        run_through(prefetched(save, self._predictions(skip=finished)))

    def write(self, ranking: Ranking, with_maps: bool, flagged: FlaggedFiles | None) -> None:
        """Rank each photo, and write its maps, its mask and its panel. Call `check_files` first."""
        if with_maps:
            self._write_maps(ranking)
        else:
            self._rank_only(ranking)
        ranking.write()
        if flagged is not None:
            self._write_masks(flagged)
        if with_maps and self._paths:
            self._draw_panels()

    def _write_maps(self, ranking: Ranking) -> None:
        """Write the maps that are missing, and rank every photo by its maps."""
        stored_values = {}
        for photo_id in tracked(self._paths, len(self._paths), "Reading maps"):
            stored = photos.intact_maps(self._maps_path(photo_id))
            if stored is not None:
                stored_values[photo_id] = ranking.values_of(stored, self._region(photo_id, stored))

        def matches_file(photo_id: str) -> bool:
            old = maps_to_compare(photos.load_maps(self._maps_path(photo_id)))
            new = maps_to_compare(self._predict(photo_id))
            return are_alike(excerpts_of(old), excerpts_of(new))

        def save(predicted: tuple[str, Prediction]) -> None:
            photo_id, maps = predicted
            source = self._sources[photo_id]
            ranking.add(photo_id, source, ranking.values_of(maps, self._region(photo_id, maps)))
            path = self._maps_path(photo_id)
            photos.save_maps(path, maps, self._method.definition, source, self._threshold)

        finished = self._still_valid(list(stored_values), matches_file, "values")
        for photo_id in finished:
            ranking.add(photo_id, self._sources[photo_id], stored_values[photo_id])
        run_through(prefetched(save, self._predictions(skip=finished)))

    def _write_masks(self, flagged: FlaggedFiles) -> None:
        """Write each photo's mask and list its objects, from its stored maps."""
        for photo_id, path in tracked(self._paths.items(), len(self._paths), "Flagging"):
            maps = photos.load_maps(self._maps_path(photo_id))
            objects = flagged.save_mask(photo_id, self._sources[photo_id], maps)
            height, width = size_of(maps.prediction)
            file_name = photo_id + path.suffix
            flagged.add(photo_id, objects, file_name=file_name, width=width, height=height)
        flagged.write()

    def _rank_only(self, ranking: Ranking) -> None:
        journal = journal_in(self.progress, self._method, ranking.thresholds)

        def inputs_of(photo_id: str) -> str:
            return hash_of(self._sources[photo_id], self._region_hashes[photo_id])

        def save(predicted: tuple[str, Prediction]) -> None:
            photo_id, maps = predicted
            values = ranking.values_of(maps, self._region(photo_id, maps))
            ranking.add(photo_id, self._sources[photo_id], values)
            journal.save(photo_id, inputs_of(photo_id), maps_to_compare(maps), values)

        def maps_of(photo_id: str) -> Iterable[Tensor]:
            return maps_to_compare(self._predict(photo_id))

        journal.resume("Predicting", list(self._paths), inputs_of, maps_of)
        finished = set()
        for photo_id in self._paths:
            saved_values = journal.recall(photo_id)
            if saved_values is not None:
                ranking.add(photo_id, self._sources[photo_id], saved_values)
                finished.add(photo_id)
        run_through(prefetched(save, self._predictions(skip=finished)))

    def _still_valid(
        self, written: Sequence[str], matches_file: Callable[[str], bool], content: str
    ) -> set[str]:
        """Return the photos whose files need not be written again: all of `written`, or none.

        Args:
            matches_file: Predicts a photo again, and says whether its file holds the same.
            content: What the files hold, for a message.
        """
        for photo_id in spot_checks(written):
            if not matches_file(photo_id):
                require(
                    not self._method.info.is_opaque,
                    f"{self._out} has other {content} for '{photo_id}', so the method has "
                    "changed. Choose another --out.",
                )
                say(f"Predicting: starting anew. The {content} for '{photo_id}' have changed.")
                return set()
        if written:
            say(f"Predicting: resuming, with {len(written)} of {len(self._paths)} images done.")
        return set(written)

    def _predictions(self, skip: Collection[str]) -> Iterator[tuple[str, Prediction]]:
        paths = {photo_id: path for photo_id, path in self._paths.items() if photo_id not in skip}
        photo_ids = tracked(paths, len(paths), "Predicting")
        images = prefetched(self._reader.read, paths.values())
        for photo_id, image in zip(photo_ids, images, strict=True):
            yield photo_id, self._method.predict(image, photo_id, probabilities=False)

    def _predict(self, photo_id: str) -> Prediction:
        image = self._reader.read(self._paths[photo_id])
        return self._method.predict(image, photo_id, probabilities=False)

    def _region(self, photo_id: str, maps: Prediction) -> Region | None:
        return self._regions.of(photo_id, size_of(maps.prediction), self._paths[photo_id])

    def _maps_path(self, photo_id: str) -> Path:
        return self._out / f"{photo_id}.npz"

    def _draw_panels(self) -> None:
        """Draw the panels from the stored maps, which must all be known for the shared scales.

        A panel stays as it is if it was drawn from the very same maps of all photos.
        """
        spec = self._method.info.predicted.spec
        checksums = [
            hash_of(repr(ArrayFile(self._maps_path(photo_id), math.inf).checksums))
            for photo_id in self._paths
        ]
        mark = hash_of(repr((spec.classes, spec.class_colours)), *sorted(checksums))
        paths = {photo_id: self._out / f"{photo_id}.png" for photo_id in self._paths}
        undrawn = [key for key, path in paths.items() if not photos.is_panel_of(path, mark)]
        if not undrawn:
            return

        def save(drawn: tuple[str, Photo]) -> None:
            photo_id, panel = drawn
            photos.save_panel(paths[photo_id], panel, mark)

        colouring = colouring_for(spec, self._examples(self._paths, "Choosing scales"))
        panels = pictures_of(self._examples(undrawn, "Drawing"), colouring)
        run_through(prefetched(save, zip(undrawn, panels, strict=True)))

    def _examples(self, photo_ids: Collection[str], description: str) -> Iterator[Example]:
        for photo_id in tracked(photo_ids, len(photo_ids), description):
            maps = photos.load_maps(self._maps_path(photo_id))
            image = self._reader.read(self._paths[photo_id])
            yield example_of(photo_id, image, maps, self._threshold)


def example_of(
    image_id: str, image: Photo, maps: Prediction, threshold: Threshold | None
) -> Example:
    """Return what a panel shows of an image. Any flagged pixels are among its `extras`."""
    extras = {} if threshold is None else {FLAGGED: flagged_pixels(maps, threshold)}
    return Example(image_id, image, maps, extras=extras)


def journal_in(progress: Progress, method: PreparedMethod, key: object) -> Journal:
    """Return the journal of a job. `key` is whatever else than the method it depends on."""
    journal = progress.journal("predict", method, World(method.info.device), key)
    assert journal is not None
    return journal


def region_hash(region: Region | None) -> str:
    """Return a hash of a region, or nothing if there is none."""
    return "" if region is None else digest_of(region)


def tracked(items: Iterable[T], count: int, description: str) -> Iterator[T]:
    """Yield the items, with a progress bar."""
    with progress_bar() as progress:
        yield from progress.track(items, count, description=escape(description))


def run_through(steps: Iterable[object]) -> None:
    """Do the work of a lazy iterable, and keep none of its items."""
    for _ in steps:
        pass
