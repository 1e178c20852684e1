"""Finding a user's own photos, and the files of their predictions: `<id>.npz` or label ids."""

import re
import zipfile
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
from pixeldoubt.inference.prediction import MAPS, SCORE_PREFIX
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.methods.thresholds import FLAGGED, flagged_pixels
from pixeldoubt.metrics.aggregation import Region
from pixeldoubt.options.thresholds import Threshold

FORMAT = 1
# The keys of the text in a PNG of label ids.
_RUN = "pixeldoubt run"
_SOURCE = "pixeldoubt source"
_PANEL = "pixeldoubt panel"
"""The key of the text in a panel that says what it was drawn from."""
_UNREADABLE_PICTURES = {
    *(".avif", ".cr2", ".dcm", ".dng", ".exr", ".gif"),
    *(".heic", ".heif", ".jfif", ".jp2", ".nef", ".pgm"),
}
_MUCH_DARKER = 16
"""Photos whose range of values is this many times smaller are probably of another camera."""


def find_photos(sources: Iterable[Path], out: Path) -> dict[str, Path]:
    """Return the photos in some files and folders, by id. A video must be named by itself.

    The folder `out` is never searched, so that the panels in it are not taken for photos.
    """
    photos: dict[str, Path] = {}
    for source in sources:
        require(source.exists(), f"There is no file or folder {source}. Check the path.")
        paths = _photos_in_folder(source, out) if source.is_dir() else {source.stem: source}
        for photo_id, path in paths.items():
            add_file(photos, photo_id, path)
    return photos


def _photos_in_folder(folder: Path, out: Path) -> dict[str, Path]:
    """Return a folder's photos by id. Earlier outputs in `out` are left out."""
    photos = find_files(folder)
    out = out.resolve()
    if folder.resolve() in out.parents:
        photos = {key: path for key, path in photos.items() if out not in path.resolve().parents}

    all_files = [Path(path) for _, path in walk(folder)]
    unreadable = [path for path in all_files if path.suffix.lower() in _UNREADABLE_PICTURES]
    if unreadable:
        say(f"Skipping {first_few(unreadable)}. Save such pictures as PNG or JPEG.")
    videos = [path for path in all_files if path.suffix.lower() in VIDEOS]
    if videos:
        say(f"Skipping {first_few(videos)}. To predict a video, name its own file.")
    require(bool(photos), f"{folder} holds no images ({', '.join(sorted(IMAGES))}).")
    return photos


class Regions:
    """The pixels by which each photo is ranked.

    Args:
        place: One mask for all photos, or a folder with a mask for each. None means every pixel.
    """

    def __init__(self, place: Path | None) -> None:
        self.place = place
        self._files: dict[str, Path] = {}
        if place is not None:
            require(place.exists(), f"There is no file or folder {place}. Check --region.")
            self._files = find_files(place, TARGETS)

    def of(self, photo_id: str, size: Size, path: Path) -> Region | None:
        """Return the region of the photo at `path`, which must have the photo's size."""
        if self.place is None:
            return None
        file = self.place if self.place.is_file() else self._file_of(photo_id)
        if file is None:
            raise UserError(f"{path} has no region in {self.place}. Add it, as {photo_id}.png.")
        region = read_region(file)
        check_same_size(region, file, size, path)
        require(bool(region.any()), f"{file} is 0 everywhere, and leaves nothing to rank by.")
        return region

    def _file_of(self, photo_id: str) -> Path | None:
        """Return the mask that has the photo's id, or that id and one word such as `_mask`."""
        if photo_id in self._files:
            return self._files[photo_id]
        with_a_word = matching(self._files, rf"^{re.escape(photo_id)}[_.-][a-zA-Z]+$")
        return next(iter(with_a_word.values())) if len(with_a_word) == 1 else None


def photo_set(paths: list[Path], training_levels: Levels | None) -> PhotoSet:
    """Return a reader that scales 16-bit photos as in training, or else by their own range."""
    own = PhotoSet(paths)
    if not training_levels:
        return own
    if own.levels and own.levels.span * _MUCH_DARKER <= training_levels.span:
        say(
            f"The run was trained on photos whose white is {training_levels.white}, and these keep "
            f"to {own.levels.white}. If they are of another camera, save them with 8 bits."
        )
    return PhotoSet(known=training_levels)


def what_decides_maps(method: PreparedMethod, threshold: Threshold | None) -> list[int | str]:
    """Return all that a photo's maps are made from, apart from the photo, to be hashed."""
    parts: list[int | str] = [method.definition, method.signature.samples, *method.info.scores]
    if threshold is not None:
        parts.append(threshold.id)
    return parts


def source_of(photo: Photo, method: PreparedMethod, threshold: Threshold | None) -> str:
    """Return a hash of all that a photo's maps are made from."""
    return hash_of(digest_of(photo), *what_decides_maps(method, threshold))


def check_free_for(out: Path, photo_id: str, photo: Path, source: str, labels: bool) -> None:
    """Refuse to overwrite anything but a prediction from the very same `source`.

    Args:
        labels: Whether a PNG of label ids will be written, or else the maps and their panel.
    """
    arrays = out / f"{photo_id}.npz"
    picture = out / f"{photo_id}.png"
    require(
        picture.resolve() != photo.resolve(),
        f"What is written for {photo} would replace the photo itself. Choose another --out.",
    )
    if labels:
        written = [picture]
        stored_source = source_in_png(picture)
    else:
        written = [arrays, picture]
        stored_source = stored_text(arrays, "source")
    for path in written:
        require(
            not path.exists() or stored_source == source,
            f"{path} exists, and is not from this run with these flags on {photo}. "
            "Choose another --out.",
        )


def save_maps(
    path: Path, maps: Prediction, run_id: str, source: str, threshold: Threshold | None
) -> None:
    """Write a photo's maps, their total, any conformal bounds, and any flagged pixels."""
    planes = maps.planes
    if not maps.missing:
        planes["total"] = maps.total
    planes |= maps.bounds
    if threshold is not None:
        planes[FLAGGED] = flagged_pixels(maps, threshold)
    arrays: dict[str, Any] = {name: plane.numpy() for name, plane in planes.items()}
    with atomic_write(path) as temporary:
        np.savez(temporary, format=FORMAT, run=run_id, source=source, **arrays)


def load_maps(path: Path) -> Prediction:
    """Return the maps and scores that `save_maps` wrote."""
    with np.load(path) as arrays:
        names = [name for name in arrays if name in MAPS or name.startswith(SCORE_PREFIX)]
        return Prediction.from_planes({name: torch.from_numpy(arrays[name]) for name in names})


def intact_maps(path: Path) -> Prediction | None:
    """Return what `load_maps` does, or None if the file is missing or damaged."""
    try:
        return load_maps(path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def save_label_ids(path: Path, maps: Prediction, spec: Spec, run_id: str, source: str) -> None:
    """Write the predicted classes as a PNG, with the ids that the data set's publisher uses."""
    text = PngImagePlugin.PngInfo()
    text.add_text(_RUN, run_id)
    text.add_text(_SOURCE, source)
    with atomic_write(path) as temporary:
        Image.fromarray(_label_ids(maps, spec)).save(temporary, pnginfo=text)


def save_mask(path: Path, mask: NDArray[np.bool_], source: str) -> None:
    """Write a mask as a PNG of 0 and 255."""
    text = PngImagePlugin.PngInfo()
    text.add_text(_SOURCE, source)
    with atomic_write(path) as temporary:
        Image.fromarray(255 * mask.astype(np.uint8)).save(temporary, pnginfo=text)


def source_in_png(path: Path) -> str | None:
    """Return the `source` that a mask or a PNG of label ids was written with."""
    return _text_in_png(path, _SOURCE)


def has_labels(path: Path, maps: Prediction, spec: Spec) -> bool:
    """Return whether a PNG of label ids holds the classes that these maps predict."""
    with Image.open(path) as stored:
        return np.array_equal(np.asarray(stored), _label_ids(maps, spec))


def save_panel(path: Path, panel: Photo, mark: str) -> None:
    """Write a panel as a PNG, with a mark by which `is_panel_of` knows it again."""
    text = PngImagePlugin.PngInfo()
    text.add_text(_PANEL, mark)
    with atomic_write(path) as temporary:
        Image.fromarray(panel).save(temporary, pnginfo=text)


def is_panel_of(path: Path, mark: str) -> bool:
    """Return whether `save_panel` wrote a file with this mark."""
    return _text_in_png(path, _PANEL) == mark


def _label_ids(maps: Prediction, spec: Spec) -> NDArray[np.uint8]:
    # Classes that are groups of ids, as NYUv2's 40 are, go by their index instead.
    values = [ids[0] for ids in spec.label_ids.values() if len(ids) == 1]
    if len(values) != len(spec.classes):
        values = list(range(len(spec.classes)))
    return np.array(values, np.uint8)[maps.prediction.numpy()]


def _text_in_png(path: Path, key: str) -> str | None:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get(key)
    return None
