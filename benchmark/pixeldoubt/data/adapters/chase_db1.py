"""CHASE_DB1: as its makers' one folder, and sorted into folders with field-of-view masks.

Its retinal photos have the vessels marked by two raters. Both eyes of a child are one block.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.adapters.folders import FolderDataset
from pixeldoubt.data.dataset import Layout, Split, mark_if_unofficial
from pixeldoubt.data.description.partition import group_of
from pixeldoubt.data.description.spec import Folder, Source, Spec
from pixeldoubt.data.files.finding import TARGETS, find_files
from pixeldoubt.data.files.labels import MaskReader
from pixeldoubt.data.files.photos import Photo

_RATER_SUFFIXES = "_1stHO", "_2ndHO"
_REGION_FOLDER = "mask"
_BLACK_LEVEL = 10
"""A pixel is black if no channel is brighter than this."""
_MEDIAN_WINDOW = 5
"""The side, in pixels, of the median filter that removes specks."""
_ESTIMATED_REGION_NOTE = (
    "This copy has no field-of-view masks, so the lit disc of each photo is scored."
)


def field_of_view(photo: Photo) -> NDArray[np.bool_]:
    """Return the (H, W) convex hull of the largest area that is not black.

    If the whole photo is black, all of it counts.
    """
    lit = cv2.medianBlur(photo.max(axis=2), _MEDIAN_WINDOW) > _BLACK_LEVEL
    outlines, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return np.ones(lit.shape, bool)
    hull = cv2.convexHull(max(outlines, key=cv2.contourArea))
    return cv2.fillConvexPoly(np.zeros(lit.shape, np.uint8), hull, 1).astype(bool)


def _list_splits(
    spec: Spec, root: Path, *, image_folder: str, rater_folders: tuple[str, str]
) -> list[Split]:
    """Return the official splits of a copy, which itself keeps all its photos together."""
    targets = [
        Folder(Path(folder), suffix)
        for folder, suffix in zip(rater_folders, _RATER_SUFFIXES, strict=True)
    ]
    region = Folder(Path(_REGION_FOLDER)) if (root / _REGION_FOLDER).is_dir() else None
    source = Source(Folder(Path(image_folder)), targets, has_raters=True, region=region)
    assert spec.groups is not None
    dataset = FolderDataset(
        spec,
        root,
        sources={"all": source},
        read_target=MaskReader.of_indices(2, ()),
        block_of=partial(group_of, spec.groups),
        estimate_region=field_of_view,
    )
    (whole,) = dataset.splits()
    fully_rated_ids = _ids_with_every_rater(root, targets, [frame.id for frame in whole.frames])

    splits = []
    for name in spec.splits:
        ids = spec.official_ids(name)
        split = replace(
            whole,
            name=name,
            frames=[frame for frame in whole.frames if frame.id in ids],
            unpaired=[path for path in whole.unpaired if path.name.startswith(tuple(ids))],
            complete=True,
            notes=[_ESTIMATED_REGION_NOTE] if region is None else [],
        )
        # A frame that lacks a rater does not count as the official frame.
        splits.append(mark_if_unofficial(split, fully_rated_ids))
    return splits


def _ids_with_every_rater(root: Path, targets: list[Folder], ids: list[str]) -> list[str]:
    for folder in targets:
        files = find_files(root / folder.path, TARGETS)
        ids = [frame_id for frame_id in ids if frame_id + folder.suffix in files]
    return ids


def _is_flat_root(folder: Path) -> bool:
    return any(folder.glob("Image_*_1stHO.*")) and any(folder.glob("Image_[0-9][0-9][LR].*"))


LAYOUTS = [
    Layout(
        name="foldered",
        looks_like="images/, 1st_label/, 2nd_label/, mask/",
        is_root=lambda folder: (folder / "1st_label").is_dir(),
        list_splits=partial(
            _list_splits, image_folder="images", rater_folders=("1st_label", "2nd_label")
        ),
    ),
    Layout(
        name="flat",
        looks_like="Image_01L.jpg, Image_01L_1stHO.png, Image_01L_2ndHO.png",
        is_root=_is_flat_root,
        list_splits=partial(_list_splits, image_folder=".", rater_folders=(".", ".")),
    ),
]
