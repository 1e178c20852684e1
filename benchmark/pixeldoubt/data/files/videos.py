"""Reading and writing video files with OpenCV, a frame at a time."""

import math
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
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

# Rates are in frames a second.
_DEFAULT_RATE = 25.0
_SLOWEST_RATE = 1.0
_SMOOTH_RATE = 60.0
_COMPLETE_SHARE = 0.95
"""A video with less than this share of its stated duration may have been cut off."""
_TEXT_CODEC = cv2.VideoWriter.fourcc(*"ansi")
"""FFmpeg opens a text file as a video of a terminal, with this codec."""
_MPEG4_CODEC = cv2.VideoWriter.fourcc(*"mp4v")
_BOX_HEADER_BYTES = 8


class Timing(NamedTuple):
    """How to show a video's frames at a constant rate, which is all that OpenCV can write."""

    rate: float
    """In frames a second."""
    repeats: list[int]
    """How many times each frame is written."""


def is_video(path: Path) -> bool:
    """Return whether a file is a video.

    The suffix decides if it is a usual one for videos or for photos. Any other file is a video if
    OpenCV can read at least two frames from it.
    """
    suffix = path.suffix.lower()
    if suffix in VIDEOS:
        return True
    if suffix in IMAGES:
        return False
    with _capture(path) as capture:
        if capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
            return False
        has_first_frame = capture.grab()
        has_second_frame = capture.grab()
    return has_first_frame and has_second_frame


class Video:
    """A video file. Its frames are turned upright, as the file says.

    The rate and the number of frames that a file states cannot be relied on: a browser's WebM
    reads as 1,000 frames a second. The frames' own time stamps are used wherever they can be.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open_video(path) as capture:
            rate = capture.get(cv2.CAP_PROP_FPS)
            self._stated_count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self._stated_rate = rate if 0 < rate < math.inf else _DEFAULT_RATE
        self._stated_duration = self._stated_count / self._stated_rate

    @cached_property
    def times(self) -> list[float]:
        """When each frame that can be decoded begins, in seconds after the first."""
        stamps = []
        with _open_video(self.path) as capture:
            while capture.grab():
                stamps.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        require(bool(stamps), f"{self.path} has no frame that can be read. Convert it to MP4.")

        times = [0.0]
        for stamp in stamps[1:]:
            time = stamp - stamps[0]
            if time <= times[-1]:  # A raw stream has no time stamps.
                time = times[-1] + 1 / self._stated_rate
            times.append(time)
        return times

    @property
    def count(self) -> int:
        """The number of frames that can be decoded."""
        return len(self.times)

    @cached_property
    def duration(self) -> float:
        """The seconds from the start of the first frame to the end of the last.

        Time stamps say only when a frame begins. The last frame ends at the duration that the file
        states, if that is believable, and otherwise it lasts as long as the median frame.
        """
        last_start = self.times[-1]
        frame_durations = np.diff(self.times).tolist()
        if not frame_durations:
            frame_durations = [1 / self._stated_rate]

        leaves_time_for_last_frame = self._stated_duration > last_start
        has_all_frames = self.count >= self._stated_count
        ends_soon_after = self._stated_duration <= last_start + max(frame_durations)
        if leaves_time_for_last_frame and (has_all_frames or ends_soon_after):
            return self._stated_duration
        return last_start + median(frame_durations)

    def warn_if_cut_off(self) -> None:
        """Tell the user if the frames end well before the file says that they should."""
        if self.duration < _COMPLETE_SHARE * self._stated_duration:
            say(
                f"{self.path} may be cut off: it has {self.duration:.2f} s of "
                f"{self._stated_duration:.2f} s."
            )

    @cached_property
    def timing(self) -> Timing:
        """The constant rate at which a copy of the video keeps the time of each frame.

        This is the stated rate if the frames keep to it. Otherwise it is high enough for the
        shortest frame, up to `_SMOOTH_RATE`, and longer frames are repeated.
        """
        boundaries = np.array([*self.times, self.duration])
        rate = _writable_rate(self._stated_rate)
        keeps_to_rate = np.array_equal(np.round(boundaries * rate), np.arange(len(boundaries)))
        if not keeps_to_rate:
            needed_rate = min(1 / np.diff(boundaries).min(), _SMOOTH_RATE)
            written_count = max(round(needed_rate * self.duration), self.count)
            rate = _writable_rate(written_count / self.duration)
        repeats = np.diff(np.round(boundaries * rate))
        return Timing(rate, repeats.astype(int).tolist())

    @cached_property
    def first(self) -> Photo:
        """The first frame."""
        _, frame = next(self.frames(chosen=[0]))
        return frame

    @property
    def size(self) -> Size:
        """The height and the width of the frames, once they are upright."""
        return self.first.shape[0], self.first.shape[1]

    def frames(self, chosen: Container[int] | None = None) -> Iterator[tuple[float, Photo]]:
        """Yield the time in seconds and the pixels of each frame, or of the chosen indices."""
        with _open_video(self.path) as capture:
            index = 0
            while capture.grab():
                if chosen is None or index in chosen:
                    is_read, bgr = capture.retrieve()
                    require(is_read, f"Cannot read frame {index} of {self.path}. It is damaged.")
                    yield self.times[index], bgr[..., ::-1].astype(np.uint8)
                index += 1


def write_video(path: Path, frames: Iterable[Photo], rate: float, mark: str = "") -> None:
    """Write frames as MPEG-4, which every build of OpenCV can write.

    Args:
        rate: In frames a second.
        mark: A text that is stored after the video, by which `has_mark` knows the file again.
    """
    with atomic_write(path) as temporary:
        count = _encode(frames, rate, temporary, shown_path=path)
        with temporary.open("ab") as file:
            file.write(_free_box(mark))
        with _capture(temporary) as written:  # OpenCV does not report a write that fails.
            is_whole = written.get(cv2.CAP_PROP_FRAME_COUNT) == count
        require(is_whole, f"OpenCV could not write all of {path}. Check that its disk has room.")


def has_mark(path: Path, mark: str) -> bool:
    """Return whether `write_video` wrote a file with this mark."""
    box = _free_box(mark)
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(box), 0))
        return file.read() == box


def _encode(frames: Iterable[Photo], rate: float, path: Path, shown_path: Path) -> int:
    """Write the frames to `path`, and return their number. An error names `shown_path`."""
    count = 0
    writer = None
    with ExitStack() as stack:
        for frame in frames:
            padded = _pad_to_even_size(frame)
            if writer is None:  # The first frame sets the video's size.
                height, width = padded.shape[:2]
                name = str(path.absolute())
                writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, _MPEG4_CODEC, rate, (width, height))
                stack.callback(writer.release)
                require(writer.isOpened(), f"OpenCV cannot write {shown_path}. Add --ranking-only.")
            writer.write(cv2.cvtColor(padded, cv2.COLOR_RGB2BGR))
            count += 1
    return count


def _pad_to_even_size(frame: Photo) -> Photo:
    """Return a frame with the even height and width that the codec needs."""
    height, width = frame.shape[:2]
    return np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")


def _writable_rate(rate: float) -> float:
    """Return the nearest rate that MPEG-4 can state, as a fraction of 16-bit numbers."""
    return float(f"{max(rate, _SLOWEST_RATE):.4g}")


def _free_box(text: str) -> bytes:
    """Return a text as an MP4 box of the type `free`, which players skip."""
    length = _BOX_HEADER_BYTES + len(text)
    return length.to_bytes(4) + b"free" + text.encode()


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    """Yield OpenCV's reader of a file, which has no frames if the file is no video."""
    # The path is absolute, or FFmpeg would take a name such as `http:x.mp4` for an address.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        yield capture
    finally:
        capture.release()


@contextmanager
def _open_video(path: Path) -> Iterator[cv2.VideoCapture]:
    """Yield a reader that turns the frames upright, or refuse a file that is no video."""
    with _capture(path) as capture:
        require(
            capture.isOpened(), f"Cannot read the video {path}. Check it, or convert it to MP4."
        )
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
