"""Predictions for a user's own photos, one `<id>.npz` or one PNG of label ids each."""

import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, PngImagePlugin

from pixeldoubt.data import read_photo
from pixeldoubt.data.finding import IMAGES, add_file, find_files
from pixeldoubt.errors import require
from pixeldoubt.files import replacing
from pixeldoubt.inference import Prediction
from pixeldoubt.runs import Method

FORMAT = 1
_RUN = "pixeldoubt run"
_STORED = "prediction", "aleatoric", "epistemic"


def find_photos(sources: Iterable[Path], out: Path) -> dict[str, Path]:
    """Photos by id. If `out` is inside a folder that is searched, it is passed over."""
    photos: dict[str, Path] = {}
    for source in sources:
        require(source.exists(), f"There is no file or folder {source}. Check the path.")
        found = find_files(source) if source.is_dir() else {source.stem: source}
        if source.resolve() in out.resolve().parents:
            found = {k: p for k, p in found.items() if out.resolve() not in p.resolve().parents}
        require(bool(found), f"{source} holds no images ({', '.join(sorted(IMAGES))}).")
        for photo_id, path in found.items():
            add_file(photos, photo_id, path)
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
                not path.exists() or stored_text(arrays, "run") == run_id,
                f"{path} exists, and is not from this run with these flags. Choose another --out.",
            )


def save_maps(path: Path, maps: Prediction, run_id: str) -> None:
    arrays = {name: getattr(maps, name).numpy() for name in (*_STORED, "total")}
    arrays |= {name: bound.numpy() for name, bound in maps.bounds.items()}
    with replacing(path) as temporary:
        np.savez(temporary, format=FORMAT, run=run_id, **arrays)


def load_maps(path: Path) -> Prediction:
    with np.load(path) as arrays:
        return Prediction(*(torch.from_numpy(arrays[name]) for name in _STORED))


def check_free_for_labels(out: Path, photos: dict[str, Path], method: Method) -> None:
    require(bool(method.run.recipe.spec.classes), "This run predicts depth. Leave out --label-ids.")
    for path in (out / f"{photo_id}.png" for photo_id in photos):
        require(
            not path.exists() or _labelled_by(path) == method.id,
            f"{path} exists, and does not hold this run's label ids. Choose another --out.",
        )


def save_label_ids(path: Path, method: Method, photo: Path, key: str) -> None:
    """Write the labels that `eval` would score, as the values that the publisher gives them."""
    spec, image = method.run.recipe.spec, read_photo(photo)
    # Only where each class is one value: NYUv2's 40 are groups, and go by their index.
    values = [ids[0] for ids in spec.label_ids.values() if len(ids) == 1]
    if len(values) != len(spec.classes):
        values = list(range(len(spec.classes)))
    size = image.shape[0], image.shape[1]
    labels = method.predictor(method.run.input(image), key, size=size).prediction
    text = PngImagePlugin.PngInfo()
    text.add_text(_RUN, method.id)
    with replacing(path) as temporary:
        Image.fromarray(np.array(values, np.uint8)[labels.cpu()]).save(temporary, pnginfo=text)


def _labelled_by(path: Path) -> str | None:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get(_RUN)
    return None


def stored_text(path: Path, name: str) -> str | None:
    """The mark that says what wrote a .npz, or None for a file that is not one of ours."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return str(arrays[name])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None
