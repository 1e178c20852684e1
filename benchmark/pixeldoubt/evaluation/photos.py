"""Predictions for a user's own photos, one `<id>.npz` or one PNG of label ids each."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from pixeldoubt.common.array_files import stored_text
from pixeldoubt.common.console import say
from pixeldoubt.common.files import atomic_write
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo, Spec
from pixeldoubt.data.adapters.pairs import check_same_size
from pixeldoubt.data.checks.fingerprint import digest_of
from pixeldoubt.data.files.finding import IMAGES, TARGETS, add_file, find_files, matching, walk
from pixeldoubt.data.files.photos import Levels, PhotoSet
from pixeldoubt.data.files.targets import read_region
from pixeldoubt.data.files.videos import VIDEOS
from pixeldoubt.errors import UserError, first_few, require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import MAPS, SCORE
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.metrics.aggregation import Region

FORMAT = 1
_RUN, _SOURCE = "pixeldoubt run", "pixeldoubt source"
_NOT_READ = ".avif .cr2 .dcm .dng .exr .gif .heic .heif .jfif .jp2 .nef .pgm"
_PASSED_OVER = [
    (_NOT_READ.split(), "Save such pictures as PNG or JPEG."),
    (sorted(VIDEOS), "To predict a video, name its own file."),
]
_DARKER = 16


def find_photos(sources: Iterable[Path], out: Path) -> dict[str, Path]:
    """Photos, and any videos that are named themselves, by id. `out` is never searched."""
    photos: dict[str, Path] = {}
    for source in sources:
        require(source.exists(), f"There is no file or folder {source}. Check the path.")
        found = find_files(source) if source.is_dir() else {source.stem: source}
        if source.resolve() in out.resolve().parents:
            found = {k: p for k, p in found.items() if out.resolve() not in p.resolve().parents}
        others = [path for _, path in walk(source)] if source.is_dir() else []
        for suffixes, fix in _PASSED_OVER:
            if passed := [path for path in others if Path(path).suffix.lower() in suffixes]:
                say(f"Passing over {first_few(passed)}. {fix}")
        require(bool(found), f"{source} holds no images ({', '.join(sorted(IMAGES))}).")
        for photo_id, path in found.items():
            add_file(photos, photo_id, path)
    return photos


class Regions:
    """The pixels by which each photo is ranked: one mask for all, or a folder with one for each."""

    def __init__(self, place: Path | None) -> None:
        require(not place or place.exists(), f"There is no file or folder {place}. Check --region.")
        self.place, self._files = place, find_files(place, TARGETS) if place else {}

    def of(self, key: str, size: Size, path: Path) -> Region | None:
        if not self.place:
            return None
        if not (file := self.place if self.place.is_file() else self._file_of(key)):
            raise UserError(f"{path} has no region in {self.place}. Add it, as {key}.png.")
        check_same_size(region := read_region(file), file, size, path)
        require(bool(region.any()), f"{file} is 0 everywhere, and leaves nothing to rank by.")
        return region

    def _file_of(self, key: str) -> Path | None:
        """Its name may add a word, as in `_mask`."""
        if key in self._files:
            return self._files[key]
        found = list(matching(self._files, rf"^{re.escape(key)}[_.-][a-zA-Z]+$").values())
        return found[0] if len(found) == 1 else None


def photo_set(paths: list[Path], remembered: Levels | None) -> PhotoSet:
    """With the levels that the run remembers for 16-bit photos, or else with their own."""
    own = PhotoSet(paths)
    if not remembered:
        return own
    if own.levels and own.levels.span * _DARKER <= remembered.span:
        say(
            f"The run was trained on photos whose white is {remembered.white}, and these keep to "
            f"{own.levels.white}. If they are of another camera, save them with 8 bits."
        )
    return PhotoSet(known=remembered)


def source_of(photo: Photo, method: PreparedMethod) -> str:
    """A hash of all that a photo's maps are made from."""
    return hash_of(
        digest_of(photo), method.definition, method.signature.samples, *method.info.scores
    )


def check_free_for(out: Path, key: str, photo: Path, source: str, labels: bool) -> None:
    """Refuse to overwrite anything but the very same prediction."""
    arrays, picture = out / f"{key}.npz", out / f"{key}.png"
    require(
        picture.resolve() != photo.resolve(),
        f"What is written for {photo} would replace the photo itself. Choose another --out.",
    )
    stored = _labelled_from(picture) if labels else stored_text(arrays, "source")
    for path in [picture] if labels else [arrays, picture]:
        require(
            not path.exists() or stored == source,
            f"{path} exists, and is not from this run with these flags on {photo}. "
            "Choose another --out.",
        )


def save_maps(path: Path, maps: Prediction, run_id: str, source: str) -> None:
    planes = maps.planes | ({} if maps.missing else {"total": maps.total}) | maps.bounds
    arrays: dict[str, Any] = {name: plane.numpy() for name, plane in planes.items()}
    with atomic_write(path) as temporary:
        np.savez(temporary, format=FORMAT, run=run_id, source=source, **arrays)


def load_maps(path: Path) -> Prediction:
    with np.load(path) as arrays:
        names = [name for name in arrays if name in MAPS or name.startswith(SCORE)]
        return Prediction.of({name: torch.from_numpy(arrays[name]) for name in names})


def save_label_ids(path: Path, maps: Prediction, spec: Spec, run_id: str, source: str) -> None:
    """Write the labels as the values that the publisher gives them."""
    text = PngImagePlugin.PngInfo()
    text.add_text(_RUN, run_id)
    text.add_text(_SOURCE, source)
    with atomic_write(path) as temporary:
        Image.fromarray(_label_ids(maps, spec)).save(temporary, pnginfo=text)


def check_same_labels(path: Path, maps: Prediction, spec: Spec) -> None:
    """Refuse to replace a PNG of label ids by other labels."""
    if path.exists():
        with Image.open(path) as stored:
            require(
                np.array_equal(np.asarray(stored), _label_ids(maps, spec)),
                f"{path} holds other labels, so the method has changed. Choose another --out.",
            )


def _label_ids(maps: Prediction, spec: Spec) -> NDArray[np.uint8]:
    # Only where each class is one value: NYUv2's 40 are groups, and go by their index.
    values = [ids[0] for ids in spec.label_ids.values() if len(ids) == 1]
    if len(values) != len(spec.classes):
        values = list(range(len(spec.classes)))
    return np.array(values, np.uint8)[maps.prediction.numpy()]


def _labelled_from(path: Path) -> str | None:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get(_SOURCE)
    return None
