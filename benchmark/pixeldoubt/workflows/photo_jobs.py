"""Writing a method's predictions of photos and of a video, without replacing anything else."""

import hashlib
import io
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rich.markup import escape
from torch import Tensor

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo
from pixeldoubt.data.checks.fingerprint import digest_of
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.data.files.videos import Video, has_mark, write_video
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example, photos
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
from pixeldoubt.metrics.aggregation import Region
from pixeldoubt.reporting import colouring_for
from pixeldoubt.reporting.colours import Colouring
from pixeldoubt.reporting.panels import pictures_of

T = TypeVar("T")
_Jpeg = NDArray[np.uint8]
"""The bytes of a JPEG file."""
_FRAMES_FOR_SCALES = 8
"""This many frames of a video, at even steps, fix its colour scales."""
_JPEG_QUALITY = 98
"""A video's panels are saved as JPEG until the video is whole. MPEG-4 loses far more."""


class PhotoJob:
    """Some photos, by id, to be predicted into a folder."""

    def __init__(
        self,
        method: PreparedMethod,
        paths: Mapping[str, Path],
        reader: PhotoSet,
        regions: photos.Regions,
        out: Path,
    ) -> None:
        self._method = method
        self._paths = paths
        self._reader = reader
        self._regions = regions
        self._out = out
        self.progress = Progress(out, "photos")
        """Holds the rows of a ranking without maps. Files of maps or labels need no journal."""
        self._sources: dict[str, str] = {}
        """For each photo that has been checked, a hash of all that its maps are made from."""
        self._region_hashes: dict[str, str] = {}

    def check_files(self, with_maps: bool, labels: bool = False) -> None:
        """Read every photo and region, and refuse to replace files of another prediction."""
        for photo_id, path in _tracked(self._paths.items(), len(self._paths), "Reading"):
            image = self._reader.read(path)
            source = photos.source_of(image, self._method)
            region = self._regions.of(photo_id, image.shape[:2], path)
            self._region_hashes[photo_id] = _region_hash(region)
            if with_maps or labels:
                photos.check_free_for(self._out, photo_id, path, source, labels)
            self._sources[photo_id] = source

    def check_ranking(self, ranking: Ranking) -> None:
        """Refuse to replace the row of another photo. Call `check_files` first."""
        for photo_id, path in self._paths.items():
            ranking.check_free_for(photo_id, self._sources[photo_id], path)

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
        _run_through(prefetched(save, self._predictions(skip=finished)))

    def write(self, ranking: Ranking, with_maps: bool) -> None:
        """Rank each photo, and write its maps and its panel. Call `check_files` first."""
        if with_maps:
            self._write_maps(ranking)
        else:
            self._rank_only(ranking)
        ranking.write()
        if with_maps and self._paths:
            self._draw_panels()

    def _write_maps(self, ranking: Ranking) -> None:
        """Write the maps that are missing, and rank every photo by its maps."""
        stored_values = {}
        for photo_id in _tracked(self._paths, len(self._paths), "Reading maps"):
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
            photos.save_maps(self._maps_path(photo_id), maps, self._method.definition, source)

        finished = self._still_valid(list(stored_values), matches_file, "values")
        for photo_id in finished:
            ranking.add(photo_id, self._sources[photo_id], stored_values[photo_id])
        _run_through(prefetched(save, self._predictions(skip=finished)))

    def _rank_only(self, ranking: Ranking) -> None:
        journal = _journal_in(self.progress, self._method, ranking.thresholds)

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
        _run_through(prefetched(save, self._predictions(skip=finished)))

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
        photo_ids = _tracked(paths, len(paths), "Predicting")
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
        _run_through(prefetched(save, zip(undrawn, panels, strict=True)))

    def _examples(self, photo_ids: Collection[str], description: str) -> Iterator[Example]:
        for photo_id in _tracked(photo_ids, len(photo_ids), description):
            maps = photos.load_maps(self._maps_path(photo_id))
            yield Example(photo_id, self._reader.read(self._paths[photo_id]), maps)


class VideoJob:
    """A video to be predicted into a folder.

    All frames have the same random draws, so that only a change in the picture changes the maps.

    Args:
        method_hash: A hash of the method and of the options that decide its maps.
    """

    def __init__(
        self,
        method: PreparedMethod,
        video_id: str,
        video: Video,
        method_hash: str,
        regions: photos.Regions,
        out: Path,
    ) -> None:
        self._method = method
        self._id = video_id
        self._video = video
        self._region = regions.of(video_id, video.size, video.path)
        self._panels_path = out / f"{video_id}.mp4"
        with video.path.open("rb") as file:
            self._source = hash_of(hashlib.file_digest(file, "sha256").hexdigest(), method_hash)
        self.progress = Progress(out, f"video-{hash_of(video_id)}")
        """Holds the row and the panel of each finished frame."""

    def check(self, ranking: Ranking, with_maps: bool) -> None:
        """Refuse to replace the rows or the panels of another video."""
        video = self._video
        video.warn_if_cut_off()
        for index in range(video.count):
            ranking.check_free_for(self._frame_id(index), self._source, video.path)
        if with_maps and self._panels_path.exists():
            require(
                has_mark(self._panels_path, self._source),
                f"{self._panels_path} exists, and is not of this method's maps of {video.path}. "
                "Choose another --out.",
            )

    def write(self, ranking: Ranking, with_maps: bool) -> None:
        """Rank each frame, and write the video of panels."""
        panels = self._rank_frames(ranking, with_maps)
        if with_maps:
            rate = self._video.timing.rate
            write_video(self._panels_path, self._timed(panels), rate, self._source)
        else:
            _run_through(panels)
        ranking.write()

    def _rank_frames(self, ranking: Ranking, with_maps: bool) -> Iterator[_Jpeg | None]:
        """Add each frame to the ranking, and yield its panel if there are maps."""
        journal = self._resumed_journal(ranking, with_maps)
        painter = _Painter(self._colouring)
        frames = _tracked(self._video.frames(), self._video.count, self._id)
        for index, (seconds, image) in enumerate(frames):
            frame_id = self._frame_id(index)
            saved = journal.recall(frame_id)
            if saved is not None:
                values, panel = saved
                ranking.add(frame_id, self._source, values, seconds=round(seconds, 3))
            else:
                frame = self._predict(image, seconds)
                values = ranking.values_of(frame.prediction, self._region)
                ranking.add(frame_id, self._source, values, seconds=round(seconds, 3))
                panel = painter.panel_of(frame) if with_maps else None
                maps = maps_to_compare(frame.prediction)
                journal.save(frame_id, self._source, maps, (values, panel))
            yield panel

    def _resumed_journal(self, ranking: Ranking, with_maps: bool) -> Journal:
        spec = self._method.info.predicted.spec
        key = ranking.thresholds, _region_hash(self._region), with_maps, spec
        journal = _journal_in(self.progress, self._method, key)
        indices = {self._frame_id(index): index for index in range(self._video.count)}

        def maps_of(frame_id: str) -> Iterable[Tensor]:
            seconds, image = next(self._video.frames([indices[frame_id]]))
            return maps_to_compare(self._predict(image, seconds).prediction)

        journal.resume(self._id, list(indices), lambda _: self._source, maps_of)
        return journal

    def _colouring(self) -> Colouring:
        """Return the colour scales of the whole video, which a few frames fix."""
        video = self._video
        chosen = np.linspace(0, video.count - 1, _FRAMES_FOR_SCALES, dtype=int).tolist()
        examples = (self._predict(image, seconds) for seconds, image in video.frames(chosen))
        return colouring_for(self._method.info.predicted.spec, examples)

    def _timed(self, panels: Iterator[_Jpeg | None]) -> Iterator[Photo]:
        """Yield each frame's panel, repeated as needed to keep the video's timing."""
        for panel, repeats in zip(panels, self._video.timing.repeats, strict=True):
            assert panel is not None
            yield from repeat(np.asarray(Image.open(io.BytesIO(panel.tobytes()))), repeats)

    def _predict(self, image: Photo, seconds: float) -> Example:
        maps = self._method.predict(image, self._id, probabilities=False, view=f"{seconds:.3f}s")
        return Example(self._id, image, maps)

    def _frame_id(self, index: int) -> str:
        return f"{self._id}/{index:06d}"


class _Painter:
    """Draws the panels of a video's frames, one at a time.

    Args:
        make_colouring: Called for the first panel, because it takes some predictions.
    """

    def __init__(self, make_colouring: Callable[[], Colouring]) -> None:
        self._make_colouring = make_colouring
        self._waiting: list[Example] = []
        self._pictures: Iterator[Photo] | None = None

    def panel_of(self, frame: Example) -> _Jpeg:
        """Return a frame's panel. It is compressed even if it is never read back from a file."""
        if self._pictures is None:
            self._pictures = pictures_of(self._frames(), self._make_colouring())
        self._waiting.append(frame)
        file = io.BytesIO()
        Image.fromarray(next(self._pictures)).save(file, "JPEG", quality=_JPEG_QUALITY)
        return np.frombuffer(file.getvalue(), np.uint8)

    def _frames(self) -> Iterator[Example]:
        while self._waiting:
            yield self._waiting.pop()


def _journal_in(progress: Progress, method: PreparedMethod, key: object) -> Journal:
    journal = progress.journal("predict", method, World(method.info.device), key)
    assert journal is not None
    return journal


def _region_hash(region: Region | None) -> str:
    return "" if region is None else digest_of(region)


def _tracked(items: Iterable[T], count: int, description: str) -> Iterator[T]:
    """Yield the items, with a progress bar."""
    with progress_bar() as progress:
        yield from progress.track(items, count, description=escape(description))


def _run_through(steps: Iterable[object]) -> None:
    """Do the work of a lazy iterable, and keep none of its items."""
    for _ in steps:
        pass
