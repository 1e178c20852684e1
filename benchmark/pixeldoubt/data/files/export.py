"""Writing a split's images as files, for a method that runs in another program."""

import io
from pathlib import Path

from PIL import Image

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.files import atomic_write, check_writable
from pixeldoubt.common.locking import locked
from pixeldoubt.data.dataset import Split
from pixeldoubt.data.files.finding import find_files
from pixeldoubt.data.files.photos import Photo
from pixeldoubt.errors import UserError, require


def write_images(split: Split, out: Path) -> None:
    """Write `<id>.png` for each frame, with exactly the pixels that `eval` gives a method.

    A folder that holds any other image is refused, so nothing of the user's is replaced.
    """
    check_writable(out)
    paths = [out / f"{frame.id}.png" for frame in split.frames]
    other_images = set(find_files(out).values()) - set(paths)
    if other_images:
        raise UserError(f"{min(other_images)} is no image of this split. Choose another --out.")

    with locked(out), progress_bar() as progress:
        frames = progress.track(split.frames, description="Writing")
        for frame, path in zip(frames, paths, strict=True):
            png = _encode_png(frame.read().image)
            require(
                not path.exists() or path.read_bytes() == png,
                f"{path} exists, and is another image. Choose another --out.",
            )
            with atomic_write(path) as temporary:
                temporary.write_bytes(png)


def _encode_png(photo: Photo) -> bytes:
    file = io.BytesIO()
    Image.fromarray(photo).save(file, "PNG")
    return file.getvalue()
