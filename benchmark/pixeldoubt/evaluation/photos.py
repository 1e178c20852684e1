"""Predictions for a user's own photos, one `<id>.npz` each."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from pixeldoubt.data.images import SUFFIXES, add_image, find_images
from pixeldoubt.errors import require
from pixeldoubt.files import replacing
from pixeldoubt.inference import Prediction

FORMAT = 1
_STORED = "prediction", "aleatoric", "epistemic"


def find_photos(sources: Iterable[Path], out: Path) -> dict[str, Path]:
    """Photos by id. If `out` is inside a folder that is searched, it is passed over."""
    photos: dict[str, Path] = {}
    for source in sources:
        require(source.exists(), f"There is no file or folder {source}. Check the path.")
        found = find_images(source) if source.is_dir() else {source.stem: source}
        if source.resolve() in out.resolve().parents:
            found = {k: p for k, p in found.items() if out.resolve() not in p.resolve().parents}
        require(bool(found), f"{source} holds no images ({', '.join(sorted(SUFFIXES))}).")
        for photo_id, path in found.items():
            add_image(photos, photo_id, path)
    return photos


def check_free_for(out: Path, photos: dict[str, Path], run_id: str) -> None:
    """Refuse to overwrite anything but this run's own earlier predictions."""
    for photo_id, photo in photos.items():
        arrays, panel = out / f"{photo_id}.npz", out / f"{photo_id}.png"
        require(
            panel.resolve() != photo.resolve(),
            f"The panel of {photo} would replace the photo itself. Choose another --out.",
        )
        for path in arrays, panel:
            require(
                not path.exists() or _made_by(arrays) == run_id,
                f"{path} exists, and is not from this run. Choose another --out.",
            )


def save_maps(path: Path, maps: Prediction, run_id: str) -> None:
    arrays = {name: getattr(maps, name).numpy() for name in (*_STORED, "total")}
    with replacing(path) as temporary:
        np.savez(temporary, format=FORMAT, run=run_id, **arrays)


def load_maps(path: Path) -> Prediction:
    with np.load(path) as arrays:
        return Prediction(*(torch.from_numpy(arrays[name]) for name in _STORED))


def _made_by(path: Path) -> str | None:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return str(arrays["run"])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None
