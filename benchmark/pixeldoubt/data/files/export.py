"""A split's images as files, for a method that runs in another program."""

import io
from pathlib import Path

from PIL import Image

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.files import atomic_write, check_writable
from pixeldoubt.common.locking import locked
from pixeldoubt.data.dataset import Split
from pixeldoubt.data.files.finding import find_files
from pixeldoubt.errors import require


def write_images(split: Split, out: Path) -> None:
    """One `<id>.png` each, with the very pixels that `eval` gives a method. None is replaced."""
    check_writable(out)
    paths = [out / f"{frame.id}.png" for frame in split.frames]
    for other in sorted(set(find_files(out).values()) - set(paths)):
        require(False, f"{other} is no image of this split. Choose another --out.")
    with locked(out), progress_bar() as progress:
        for frame, path in zip(
            progress.track(split.frames, description="Writing"), paths, strict=True
        ):
            Image.fromarray(frame.read().image).save(png := io.BytesIO(), "PNG")
            require(
                not path.exists() or path.read_bytes() == png.getvalue(),
                f"{path} exists, and is another image. Choose another --out.",
            )
            with atomic_write(path) as temporary:
                temporary.write_bytes(png.getvalue())
