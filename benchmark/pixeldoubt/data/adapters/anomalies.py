"""The road anomaly sets: as their makers publish them, and as `images/` beside `labels_masks/`."""

import re
from pathlib import Path

from pixeldoubt.data.adapters.pairs import pair_reader, paired
from pixeldoubt.data.dataset import Layout, Split, against_official
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.finding import Files, find_files, matching
from pixeldoubt.data.files.labels import LabelTable, MaskReader

_PUBLIC = "_labels_semantic"
_RENUMBERED = "This copy is renumbered, and is not its makers' archive."


def _split(spec: Spec, images: Files, masks: Files, notes: list[str]) -> list[Split]:
    reader = MaskReader(LabelTable(spec.label_ids.values(), spec.ignore))
    frames, unpaired = paired(images, masks, pair_reader(reader))
    return [against_official(Split(spec, "test", frames, unpaired, notes=notes))]


def _of_road_anomaly(spec: Spec, root: Path) -> list[Split]:
    files = find_files(root / "frames")
    masks = matching(files, r"\.labels/labels_semantic$", "")
    return _split(spec, {key: x for key, x in files.items() if "/" not in key}, masks, [])


def _of_smiyc(spec: Spec, root: Path) -> list[Split]:
    """Most of its images have no public labels."""
    masks = matching(find_files(root / "labels_masks"), f"{_PUBLIC}$", "")
    images = find_files(root / "images")
    wanted = {k: x for k, x in images.items() if k in masks or k.startswith("validation")}
    return _split(spec, wanted, masks, [])


def _fishyscapes_files(root: Path) -> tuple[Files, Files]:
    """A mask is named NNNN_<image>_labels, for one of Lost and Found's many images."""
    found = matching(find_files(root / "fishyscapes_lostandfound"), r"\d{4}_.*_labels$")
    masks = {re.sub(r"^\d{4}_|_labels$", "", path.stem): path for path in found.values()}
    return matching(find_files(root / "leftImg8bit"), r"^.*/|_leftImg8bit$", ""), masks


def drop_unlabelled_photos(spec: Spec, root: Path) -> None:
    """From a download of Fishyscapes, in which they take 5 GB."""
    photos, masks = _fishyscapes_files(root)
    for key in photos.keys() - masks.keys():
        photos[key].unlink()


def _of_fishyscapes(spec: Spec, root: Path) -> list[Split]:
    photos, masks = _fishyscapes_files(root)
    return _split(spec, {key: x for key, x in photos.items() if key in masks}, masks, [])


def _of_renumbered(spec: Spec, root: Path) -> list[Split]:
    images, masks = (find_files(root / folder) for folder in ("images", "labels_masks"))
    return _split(spec, images, masks, [_RENUMBERED])


def _has_public_names(root: Path) -> bool:
    return any((root / "labels_masks").glob(f"*{_PUBLIC}.*"))


_RENUMBERED_LAYOUT = Layout(
    "renumbered",
    "images/N.jpg, labels_masks/N.png",
    lambda root: (root / "labels_masks").is_dir() and not _has_public_names(root),
    _of_renumbered,
)
ROAD_ANOMALY = [
    Layout(
        "official",
        "frames/NAME.jpg, frames/NAME.labels/labels_semantic.png",
        lambda root: any((root / "frames").glob("*.labels")),
        _of_road_anomaly,
    ),
    _RENUMBERED_LAYOUT,
]
SMIYC = [
    Layout(
        "official", f"images/ID.jpg, labels_masks/ID{_PUBLIC}.png", _has_public_names, _of_smiyc
    ),
    _RENUMBERED_LAYOUT,
]
FISHYSCAPES = [
    Layout(
        "official",
        "fishyscapes_lostandfound/NNNN_ID_labels.png, leftImg8bit/SPLIT/PLACE/ID_leftImg8bit.png",
        lambda root: (root / "fishyscapes_lostandfound").is_dir(),
        _of_fishyscapes,
    ),
    _RENUMBERED_LAYOUT,
]
