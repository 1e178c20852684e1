"""Writing a method's predictions of a video, without replacing anything else."""

import hashlib
import io
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo
from pixeldoubt.data.files.videos import Video, has_mark, write_video
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example, photos
from pixeldoubt.evaluation.flagged_files import FlaggedFiles
from pixeldoubt.evaluation.progress import (
    Journal,
    Progress,
    maps_to_compare,
)
from pixeldoubt.evaluation.ranking_file import Ranking
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.reporting import colouring_for
from pixeldoubt.reporting.colours import Colouring
from pixeldoubt.reporting.panels import pictures_of
from pixeldoubt.workflows.photo_jobs import (
    example_of,
    journal_in,
    region_hash,
    run_through,
    tracked,
)

_Jpeg = NDArray[np.uint8]
"""The bytes of a JPEG file."""
_FRAMES_FOR_SCALES = 8
"""This many frames of a video, at even steps, fix its colour scales."""
_JPEG_QUALITY = 98
"""A video's panels are saved as JPEG until the video is whole. MPEG-4 loses far more."""


class VideoJob:
    """A video to be predicted into a folder.

    All frames have the same random draws, so that only a change in the picture changes the maps.

    Args:
        method_hash: A hash of the method and of the options that decide its maps.
        flagged: Takes each frame's mask and objects.
    """

    def __init__(
        self,
        method: PreparedMethod,
        video_id: str,
        video: Video,
        method_hash: str,
        regions: photos.Regions,
        out: Path,
        flagged: FlaggedFiles | None = None,
    ) -> None:
        self._method = method
        self._flagged = flagged
        self._id = video_id
        self._video = video
        self._region = regions.of(video_id, video.size, video.path)
        self._panels_path = out / f"{video_id}.mp4"
        with video.path.open("rb") as file:
            self._source = hash_of(hashlib.file_digest(file, "sha256").hexdigest(), method_hash)
        self.progress = Progress(out, f"video-{hash_of(video_id)}")
        """Holds the row, the panel and the objects of each finished frame."""

    def check(self, ranking: Ranking, with_maps: bool, photo_ids: Collection[str]) -> None:
        """Refuse to replace the rows, the masks or the panels of another video.

        Args:
            photo_ids: The photos that are predicted into the same folder.
        """
        video = self._video
        video.warn_if_cut_off()
        for index in range(video.count):
            ranking.check_free_for(self._frame_id(index), self._source, video.path)
            if self._flagged is not None:
                self._flagged.check_free_for(self._frame_id(index), self._source, photo_ids)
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
            run_through(panels)
        ranking.write()
        if self._flagged is not None:
            self._flagged.write()

    def _rank_frames(self, ranking: Ranking, with_maps: bool) -> Iterator[_Jpeg | None]:
        """Add each frame to the ranking, and yield its panel if there are maps."""
        journal = self._resumed_journal(ranking, with_maps)
        painter = _Painter(self._colouring)
        flagged = self._flagged
        height, width = self._video.size
        frames = tracked(self._video.frames(), self._video.count, self._id)
        for index, (seconds, image) in enumerate(frames):
            frame_id = self._frame_id(index)
            saved = journal.recall(frame_id)
            if saved is not None and (flagged is None or flagged.has_mask(frame_id)):
                values, panel, objects = saved
                ranking.add(frame_id, self._source, values, seconds=round(seconds, 3))
            else:
                frame = self._predict(image, seconds)
                values = ranking.values_of(frame.prediction, self._region)
                ranking.add(frame_id, self._source, values, seconds=round(seconds, 3))
                panel = painter.panel_of(frame) if with_maps else None
                objects = None
                if flagged is not None:
                    objects = flagged.save_mask(frame_id, self._source, frame.prediction)
                maps = maps_to_compare(frame.prediction)
                journal.save(frame_id, self._source, maps, (values, panel, objects))
            if flagged is not None:
                assert objects is not None
                flagged.add(
                    frame_id,
                    objects,
                    file_name=self._video.path.name,
                    frame=index,
                    seconds=round(seconds, 3),
                    width=width,
                    height=height,
                )
            yield panel

    def _resumed_journal(self, ranking: Ranking, with_maps: bool) -> Journal:
        spec = self._method.info.predicted.spec
        key = ranking.thresholds, region_hash(self._region), with_maps, spec
        journal = journal_in(self.progress, self._method, key)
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
        threshold = None if self._flagged is None else self._flagged.threshold
        return example_of(self._id, image, maps, threshold)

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
