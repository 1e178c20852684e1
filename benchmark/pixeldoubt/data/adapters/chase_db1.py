"""CHASE_DB1: as its makers' one folder, and sorted into folders with field-of-view masks."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.data.adapters.folders import Folders
from pixeldoubt.data.dataset import Layout, Split, against_official
from pixeldoubt.data.description.partition import group_of
from pixeldoubt.data.description.spec import Folder, Source, Spec
from pixeldoubt.data.files.finding import TARGETS, find_files
from pixeldoubt.data.files.labels import MaskReader
from pixeldoubt.data.files.photos import Photo

_SUFFIXES, _MASKS = ("_1stHO", "_2ndHO"), "mask"
_DARKEST, _SPECKS = 10, 5
_ESTIMATED = "This copy has no field-of-view masks, so the lit disc of each photo is scored."


def field_of_view(photo: Photo) -> NDArray[np.bool_]:
    """The convex hull of the largest region that is not black."""
    lit = cv2.medianBlur(photo.max(2), _SPECKS) > _DARKEST
    outlines, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return ~lit
    hull = cv2.convexHull(max(outlines, key=cv2.contourArea))
    return cv2.fillConvexPoly(np.zeros(lit.shape, np.uint8), hull, 1).astype(bool)


def _splits(images: str, raters: tuple[str, str], spec: Spec, root: Path) -> list[Split]:
    targets = [Folder(Path(x), suffix) for x, suffix in zip(raters, _SUFFIXES, strict=True)]
    region = Folder(Path(_MASKS)) if (root / _MASKS).is_dir() else None
    sources = {"all": Source(Folder(Path(images)), targets, has_raters=True, region=region)}
    reader, child = MaskReader.of_indices(2, ()), partial(group_of, spec.groups or "")
    (whole,) = Folders(spec, root, sources, reader, child, field_of_view).splits(None)
    marks = [find_files(root / path, TARGETS) for path, _ in targets]
    splits = []
    for name in spec.splits:
        ids = spec.official_ids(name)
        frames = [frame for frame in whole.frames if frame.id in ids]
        unpaired = [path for path in whole.unpaired if path.name.startswith(tuple(ids))]
        split = replace(whole, name=name, frames=frames, unpaired=unpaired, complete=True)
        split = replace(split, notes=[] if region else [_ESTIMATED])
        by_both = [
            x.id
            for x in frames
            if all(x.id + y in z for y, z in zip(_SUFFIXES, marks, strict=True))
        ]
        splits.append(against_official(split, by_both))
    return splits


LAYOUTS = [
    Layout(
        "foldered",
        "images/, 1st_label/, 2nd_label/, mask/",
        lambda root: (root / "1st_label").is_dir(),
        partial(_splits, "images", ("1st_label", "2nd_label")),
    ),
    Layout(
        "flat",
        "Image_01L.jpg, Image_01L_1stHO.png, Image_01L_2ndHO.png",
        lambda root: any(root.glob("Image_*_1stHO.*")) and any(root.glob("Image_[0-9][0-9][LR].*")),
        partial(_splits, ".", (".", ".")),
    ),
]
