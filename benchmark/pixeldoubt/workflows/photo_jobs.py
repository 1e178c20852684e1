"""Writing a method's predictions of photos and of a video, without replacing anything else."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import TypeVar

import numpy as np
from rich.markup import escape

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.data.files.videos import Video, has_mark, write_video
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example, photos
from pixeldoubt.evaluation.ranking_file import Ranking
from pixeldoubt.inference import Prediction
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.reporting import colouring_for, draw_panel, save_png
from pixeldoubt.reporting.panels import pictures_of

T = TypeVar("T")
_FRAMES_FOR_SCALES = 8
"""This many frames of a video, at even steps, fix its colour scales."""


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
        self._sources: dict[str, str] = {}
        """For each photo that has been checked, a hash of all that its maps are made from."""

    def check_files(self, with_maps: bool, labels: bool = False) -> None:
        """Read every photo and region, and refuse to replace files of another prediction."""
        for photo_id, path in _tracked(self._paths.items(), len(self._paths), "Reading"):
            image = self._reader.read(path)
            source = photos.source_of(image, self._method)
            self._regions.of(photo_id, image.shape[:2], path)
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

        def save(predicted: tuple[str, Prediction]) -> None:
            photo_id, maps = predicted
            path = self._out / f"{photo_id}.png"
            if method.info.is_opaque:
                photos.check_same_labels(path, maps, spec)
            photos.save_label_ids(path, maps, spec, method.definition, self._sources[photo_id])

        _run_through(prefetched(save, self._predictions()))

    def write(self, ranking: Ranking, with_maps: bool) -> None:
        """Rank each photo, and write its maps and its panel. Call `check_files` first."""

        def save(predicted: tuple[str, Prediction]) -> None:
            photo_id, maps = predicted
            source = self._sources[photo_id]
            region = self._regions.of(photo_id, size_of(maps.prediction), self._paths[photo_id])
            ranking.add(photo_id, source, maps, region)
            if with_maps:
                path = self._out / f"{photo_id}.npz"
                photos.save_maps(path, maps, self._method.definition, source)

        _run_through(prefetched(save, self._predictions()))
        ranking.write()
        if with_maps and self._paths:
            self._draw_panels()

    def _predictions(self) -> Iterator[tuple[str, Prediction]]:
        photo_ids = _tracked(self._paths, len(self._paths), "Predicting")
        images = prefetched(self._reader.read, self._paths.values())
        for photo_id, image in zip(photo_ids, images, strict=True):
            yield photo_id, self._method.predict(image, photo_id, probabilities=False)

    def _draw_panels(self) -> None:
        """Draw the panels from the stored maps, which must all be known for the shared scales."""
        colouring = colouring_for(
            self._method.info.predicted.spec, self._examples("Choosing scales")
        )
        panels = (
            (self._out / f"{example.id}.png", draw_panel([example], colouring))
            for example in self._examples("Drawing")
        )
        _run_through(prefetched(lambda path_and_panel: save_png(*path_and_panel), panels))

    def _examples(self, description: str) -> Iterator[Example]:
        for photo_id, path in _tracked(self._paths.items(), len(self._paths), description):
            maps = photos.load_maps(self._out / f"{photo_id}.npz")
            yield Example(photo_id, self._reader.read(path), maps)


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
        frames = self._ranked_frames(ranking)
        if with_maps:
            rate = self._video.timing.rate
            write_video(self._panels_path, self._panels(frames), rate, self._source)
        else:
            _run_through(frames)
        ranking.write()

    def _ranked_frames(self, ranking: Ranking) -> Iterator[Example]:
        """Yield each frame with its maps, after adding it to the ranking."""
        frames = _tracked(self._video.frames(), self._video.count, self._id)
        for index, (seconds, image) in enumerate(frames):
            frame = self._predict(image, seconds)
            frame_id = self._frame_id(index)
            ranking.add(
                frame_id, self._source, frame.prediction, self._region, seconds=round(seconds, 3)
            )
            yield frame

    def _panels(self, frames: Iterator[Example]) -> Iterator[Photo]:
        """Yield each frame's panel, repeated as needed to keep the video's timing."""
        video = self._video
        chosen = np.linspace(0, video.count - 1, _FRAMES_FOR_SCALES, dtype=int).tolist()
        # A few frames fix the colour scales of the whole video.
        examples = (self._predict(image, seconds) for seconds, image in video.frames(chosen))
        panels = pictures_of(frames, colouring_for(self._method.info.predicted.spec, examples))
        for panel, repeats in zip(panels, video.timing.repeats, strict=True):
            yield from repeat(panel, repeats)

    def _predict(self, image: Photo, seconds: float) -> Example:
        maps = self._method.predict(image, self._id, probabilities=False, view=f"{seconds:.3f}s")
        return Example(self._id, image, maps)

    def _frame_id(self, index: int) -> str:
        return f"{self._id}/{index:06d}"


def _tracked(items: Iterable[T], count: int, description: str) -> Iterator[T]:
    """Yield the items, with a progress bar."""
    with progress_bar() as progress:
        yield from progress.track(items, count, description=escape(description))


def _run_through(steps: Iterable[object]) -> None:
    """Do the work of a lazy iterable, and keep none of its items."""
    for _ in steps:
        pass
