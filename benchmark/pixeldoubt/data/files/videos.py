"""Video files, a frame at a time."""

import math
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from pixeldoubt.common.console import say
from pixeldoubt.common.files import atomic_write
from pixeldoubt.common.resampling import Size
from pixeldoubt.data.files.finding import IMAGES
from pixeldoubt.data.files.photos import Photo
from pixeldoubt.errors import require

VIDEOS = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
"""The usual suffixes. `is_video` knows other videos by their content."""
_USUAL_RATE = 25.0
_SLOWEST_RATE, _SMOOTH_RATE = 1.0, 60.0
_TEXT_CODEC = cv2.VideoWriter.fourcc(*"ansi")
"""FFmpeg plays a text file as a video of a terminal."""


class Timing(NamedTuple):
    """How to show a video's frames at a constant rate, which is all that OpenCV can write."""

    rate: float
    """In frames a second."""
    repeats: list[int]
    """How many times each frame is written."""


def is_video(path: Path) -> bool:
    """Whether a file is named like a video, or is no photo and has several frames for OpenCV."""
    suffix = path.suffix.lower()
    if suffix in VIDEOS or suffix in IMAGES:
        return suffix in VIDEOS
    capture = _capture(path)
    try:
        return capture.get(cv2.CAP_PROP_FOURCC) != _TEXT_CODEC and capture.grab() and capture.grab()
    finally:
        capture.release()


class Video:
    """A video file. Its frames are turned upright, as the file says."""

    def __init__(self, path: Path) -> None:
        self.path = path
        capture = _opened(path)
        rate = capture.get(cv2.CAP_PROP_FPS)
        # Neither can be relied on. A browser's WebM reads as 1,000 frames a second.
        self._stated_rate = rate if 0 < rate < math.inf else _USUAL_RATE
        self._stated_count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        capture.release()

    @cached_property
    def times(self) -> list[float]:
        """When each frame that can be decoded begins, in seconds after the first."""
        capture = _opened(self.path)
        stamps = [capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(capture.grab, False)]
        capture.release()
        require(bool(stamps), f"{self.path} has no frame that can be read. Convert it to MP4.")
        times = [0.0]
        for stamp in stamps[1:]:
            time = stamp - stamps[0]
            if time <= times[-1]:  # a raw stream has no time stamps
                time = times[-1] + 1 / self._stated_rate
            times.append(time)
        return times

    @property
    def count(self) -> int:
        return len(self.times)

    @cached_property
    def seconds(self) -> float:
        """Its length. The last frame lasts as the file states, or else as long as most others."""
        last = self.times[-1]
        gaps = np.diff(self.times).tolist() or [1 / self._stated_rate]
        stated = self._stated_count / self._stated_rate
        has_all_frames = self.count >= self._stated_count
        if last < stated and (has_all_frames or stated <= last + max(gaps)):
            return stated
        return last + median(gaps)

    def warn_if_cut_off(self) -> None:
        stated = self._stated_count / self._stated_rate
        if self.seconds < 0.95 * stated:
            say(f"{self.path} may be cut off: it has {self.seconds:.2f} s of {stated:.2f} s.")

    @cached_property
    def timing(self) -> Timing:
        """The stated rate if the frames keep to it, or else one that fits their own times."""
        edges = np.array([*self.times, self.seconds])
        rate = _writable(self._stated_rate)
        if not np.array_equal(np.round(edges * rate), np.arange(len(edges))):
            fastest = min(1 / np.diff(edges).min(), _SMOOTH_RATE)
            count = max(round(fastest * self.seconds), self.count)
            rate = _writable(count / self.seconds)
        return Timing(rate, np.diff(np.round(edges * rate)).astype(int).tolist())

    @cached_property
    def first(self) -> Photo:
        return next(self.frames([0]))[1]

    @property
    def size(self) -> Size:
        return self.first.shape[:2]

    def frames(self, chosen: Container[int] | None = None) -> Iterator[tuple[float, Photo]]:
        """Each one's time in seconds, and its pixels."""
        capture = _opened(self.path)
        try:
            for index, _ in enumerate(iter(capture.grab, False)):
                if chosen is None or index in chosen:
                    is_read, frame = capture.retrieve()
                    require(is_read, f"Cannot read frame {index} of {self.path}. It is damaged.")
                    yield self.times[index], frame[..., ::-1].astype("u1")
        finally:
            capture.release()


def _writable(rate: float) -> float:
    """Return the nearest rate that MPEG-4 can state, as a fraction of 16-bit numbers."""
    return float(f"{max(rate, _SLOWEST_RATE):.4g}")


def write_video(path: Path, frames: Iterable[Photo], rate: float, mark: str = "") -> None:
    """As MPEG-4, which every build of OpenCV can write."""
    with atomic_write(path) as temporary, ExitStack() as stack:
        writer = None
        count = 0
        for frame in frames:
            count += 1
            even = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
            if not writer:
                name, codec = str(temporary.absolute()), cv2.VideoWriter.fourcc(*"mp4v")
                writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, rate, even.shape[1::-1])
                stack.callback(writer.release)
                require(writer.isOpened(), f"OpenCV cannot write {path}. Add --ranking-only.")
            writer.write(cv2.cvtColor(even, cv2.COLOR_RGB2BGR))
        stack.close()
        with temporary.open("ab") as file:
            file.write(_box(mark))
        written = _capture(temporary)  # OpenCV does not report a write that fails
        is_whole = written.get(cv2.CAP_PROP_FRAME_COUNT) == count
        written.release()
        require(is_whole, f"OpenCV could not write all of {path}. Check that its disk has room.")


def has_mark(path: Path, mark: str) -> bool:
    """Whether `write_video` wrote it with this one."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_box(mark)), 0))
        return file.read() == _box(mark)


def _box(mark: str) -> bytes:
    """Of the kind that an MP4's readers skip."""
    return (8 + len(mark)).to_bytes(4) + b"free" + mark.encode()


def _capture(path: Path) -> cv2.VideoCapture:
    # By its whole path, or FFmpeg would take a name such as `http:x.mp4` for an address.
    return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)


def _opened(path: Path) -> cv2.VideoCapture:
    capture = _capture(path)
    require(capture.isOpened(), f"Cannot read the video {path}. Check it, or convert it to MP4.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture
