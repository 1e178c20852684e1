"""The road anomaly sets: Road Anomaly, SegmentMeIfYouCan (SMIYC) and Fishyscapes Lost and Found.

Each is read as its makers publish it, or renumbered as `images/` beside `labels_masks/`. Each has
only a test split.
"""

import re
from dataclasses import replace
from pathlib import Path

from pixeldoubt.data.adapters.pairs import PairReader, paired_split
from pixeldoubt.data.dataset import Layout, Split, mark_if_unofficial
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.finding import Files, find_files, matching
from pixeldoubt.data.files.labels import LabelTable, MaskReader

_SMIYC_MASK_SUFFIX = "_labels_semantic"
_RENUMBERED_NOTE = "This copy is renumbered, and is not its makers' archive."


def _test_split(spec: Spec, images: Files, masks: Files, note: str | None = None) -> Split:
    """Return the split that pairs these files, with a note about the copy if there is one."""
    read = PairReader(MaskReader(LabelTable(spec.label_ids.values(), spec.ignore)))
    split = paired_split(spec, "test", images, masks, read)
    if note is not None:
        split = replace(split, notes=[note])
    return mark_if_unofficial(split)


def _list_road_anomaly(spec: Spec, root: Path) -> list[Split]:
    """Pair each `frames/NAME.jpg` with the mask in its folder `frames/NAME.labels/`."""
    files = find_files(root / "frames")
    images = {file_id: path for file_id, path in files.items() if "/" not in file_id}
    masks = matching(files, r"\.labels/labels_semantic$", "")
    return [_test_split(spec, images, masks)]


def _list_smiyc(spec: Spec, root: Path) -> list[Split]:
    """Pair SMIYC's validation images with their masks. Its many other images have none."""
    masks = matching(find_files(root / "labels_masks"), f"{_SMIYC_MASK_SUFFIX}$", "")
    images = {
        frame_id: path
        for frame_id, path in find_files(root / "images").items()
        if frame_id in masks or frame_id.startswith("validation")
    }
    return [_test_split(spec, images, masks)]


def _list_fishyscapes(spec: Spec, root: Path) -> list[Split]:
    """Pair Fishyscapes' masks with the few of Lost and Found's many photos that they label."""
    masks = _fishyscapes_masks(root)
    photos = _lost_and_found_photos(root)
    images = {frame_id: path for frame_id, path in photos.items() if frame_id in masks}
    return [_test_split(spec, images, masks)]


def _fishyscapes_masks(root: Path) -> Files:
    """Return the masks by the id of their photo. A mask is named `NNNN_<id>_labels`."""
    masks = matching(find_files(root / "fishyscapes_lostandfound"), r"\d{4}_.*_labels$")
    return {re.sub(r"^\d{4}_|_labels$", "", path.stem): path for path in masks.values()}


def _lost_and_found_photos(root: Path) -> Files:
    """Return the photos by id. A photo is at `<split>/<place>/<id>_leftImg8bit`."""
    return matching(find_files(root / "leftImg8bit"), r"^.*/|_leftImg8bit$", "")


def drop_unlabelled_photos(spec: Spec, root: Path) -> None:
    """Delete the photos without a mask from a download of Fishyscapes, where they take 5 GB."""
    masks = _fishyscapes_masks(root)
    for frame_id, path in _lost_and_found_photos(root).items():
        if frame_id not in masks:
            path.unlink()


def _list_renumbered(spec: Spec, root: Path) -> list[Split]:
    images = find_files(root / "images")
    masks = find_files(root / "labels_masks")
    return [_test_split(spec, images, masks, note=_RENUMBERED_NOTE)]


def _is_smiyc_root(folder: Path) -> bool:
    return any((folder / "labels_masks").glob(f"*{_SMIYC_MASK_SUFFIX}.*"))


_RENUMBERED_LAYOUT = Layout(
    name="renumbered",
    looks_like="images/N.jpg, labels_masks/N.png",
    is_root=lambda folder: (folder / "labels_masks").is_dir() and not _is_smiyc_root(folder),
    list_splits=_list_renumbered,
)
ROAD_ANOMALY_LAYOUTS = [
    Layout(
        name="official",
        looks_like="frames/NAME.jpg, frames/NAME.labels/labels_semantic.png",
        is_root=lambda folder: any((folder / "frames").glob("*.labels")),
        list_splits=_list_road_anomaly,
    ),
    _RENUMBERED_LAYOUT,
]
SMIYC_LAYOUTS = [
    Layout(
        name="official",
        looks_like=f"images/ID.jpg, labels_masks/ID{_SMIYC_MASK_SUFFIX}.png",
        is_root=_is_smiyc_root,
        list_splits=_list_smiyc,
    ),
    _RENUMBERED_LAYOUT,
]
FISHYSCAPES_LAYOUTS = [
    Layout(
        name="official",
        looks_like=(
            "fishyscapes_lostandfound/NNNN_ID_labels.png, "
            "leftImg8bit/SPLIT/PLACE/ID_leftImg8bit.png"
        ),
        is_root=lambda folder: (folder / "fishyscapes_lostandfound").is_dir(),
        list_splits=_list_fishyscapes,
    ),
    _RENUMBERED_LAYOUT,
]
