"""Video files, a frame at a time."""

from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from pixeldoubt.common.console import say
from pixeldoubt.common.files import replacing
from pixeldoubt.common.resampling import Size
from pixeldoubt.data.photo_files import Photo
from pixeldoubt.errors import require

VIDEOS = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_USUAL_RATE = 25.0


class Video:
    """Its frames are turned upright, as the file says."""

    def __init__(self, path: Path) -> None:
        self.path, capture = path, _opened(path)
        self.rate = capture.get(cv2.CAP_PROP_FPS) or _USUAL_RATE
        self._declared = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        capture.release()

    @cached_property
    def count(self) -> int:
        """Of the frames that can be decoded. Some formats state only an estimate."""
        capture = _opened(self.path)
        count = sum(iter(capture.grab, False))
        capture.release()
        require(count > 0, f"{self.path} has no frame that can be read. Convert it to MP4.")
        if count < 0.95 * self._declared:
            say(f"{self.path} states {self._declared} frames, and has {count}. It may be cut off.")
        return count

    @cached_property
    def first(self) -> Photo:
        return next(self.frames(range(self.count)))[1]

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
                    yield capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, frame[..., ::-1].astype("u1")
        finally:
            capture.release()


def write_video(path: Path, frames: Iterable[Photo], rate: float, mark: str = "") -> None:
    """As MPEG-4, which every build of OpenCV can write."""
    with replacing(path) as temporary, ExitStack() as stack:
        writer = None
        for frame in frames:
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


def has_mark(path: Path, mark: str) -> bool:
    """Whether `write_video` wrote it with this one."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_box(mark)), 0))
        return file.read() == _box(mark)


def _box(mark: str) -> bytes:
    """Of the kind that an MP4's readers skip."""
    return (8 + len(mark)).to_bytes(4) + b"free" + mark.encode()


def _opened(path: Path) -> cv2.VideoCapture:
    # By its whole path, or FFmpeg would take a name such as `http:x.mp4` for an address.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    require(capture.isOpened(), f"Cannot read the video {path}. Check it, or convert it to MP4.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture
