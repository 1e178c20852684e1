"""NYUv2 as folders of files, in the layouts that depth papers have handed round."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from pixeldoubt.common.targets import HOLE
from pixeldoubt.data.adapters import nyuv2_mat
from pixeldoubt.data.adapters.nyuv2_splits import are_among, from_videos, labelled, official_id
from pixeldoubt.data.adapters.pairs import ReadPair, pair_reader, paired
from pixeldoubt.data.dataset import Frame, Layout, Sample, Split
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import Depth, DepthReader, read_measurements, with_holes
from pixeldoubt.data.files.finding import Files, add_file, find_files, matching
from pixeldoubt.data.files.images import check_size, reading
from pixeldoubt.errors import UserError, require

_RAW, _IN_PAINTED = {"depth": "raw"}, {"depth": "in-painted"}


def _reader(spec: Spec) -> ReadPair:
    return pair_reader(DepthReader(spec.units_per_metre, spec.ignore, max_depth=math.inf))


def _numbered(spec: Spec, root: Path) -> list[Split]:
    read, splits = _reader(spec), []
    for name in "train", "test":
        files = (find_files(root / name / kind) for kind in ("rgb", "depth"))
        frames, unpaired = paired(next(files), next(files), read)
        splits += labelled(Split(spec, name, frames, unpaired, copy=_kind_of_depth(frames)))
    return splits


def _kind_of_depth(frames: list[Frame]) -> dict[str, str]:
    """Every raw map has holes, along its border at the least."""
    for frame in frames:
        with suppress(UserError):  # it will be named when it is read for use
            return _RAW if (frame.read().target == HOLE).any() else _IN_PAINTED
    return {}


def _bts(spec: Spec, root: Path) -> list[Split]:
    by_folder: dict[str, Files] = defaultdict(dict)
    for key, path in matching(find_files(root), r"(^|/)(rgb|sync_depth)_\d+$").items():
        by_folder[key.rpartition("/")[0]][key] = path
    by_role: dict[str, Files] = defaultdict(dict)
    for folder, files in by_folder.items():
        role = by_role[_bts_role(spec, folder, files)]
        for key, path in files.items():
            add_file(role, re.sub(r"^(official_splits/)?(sync|train|test)/", "", key), path)

    def split(name: str, files: Files) -> Split:
        images = matching(files, r"rgb_\d+$")
        depths = matching(files, r"sync_depth_(\d+)$", r"rgb_\1")
        return Split(spec, name, *paired(images, depths, _reader(spec)), copy=_RAW)

    test = labelled(split("test", by_role["test"]), first=0)
    if by_role["videos"]:
        return [from_videos(split("train", by_role["videos"])), *test]
    return [*labelled(split("train", by_role["train"]), first=0), *test]


def _bts_role(spec: Spec, folder: str, files: Files) -> str:
    """Raw videos are in folders such as kitchen_0028b, and labelled frames in such as kitchen."""
    parts = folder.split("/")
    if "test" in parts:
        return "test"
    if folder and "sync" not in parts and not re.search(r"_\d{4}[a-z]?$", folder):
        ids = [official_id(key, first=0) for key in files]
        if "train" not in parts and are_among(spec, ids, "test"):
            return "test"
        if are_among(spec, ids, "train", "val"):
            return "train"
    return "videos"


def _is_bts(root: Path) -> bool:
    folders = "", "*/", "sync/*/", "train/*/", "test/*/", "official_splits/*/*/"
    return any(any(root.glob(f"{folder}sync_depth_*")) for folder in folders)


def _dense_depth(spec: Spec, root: Path) -> list[Split]:
    photos, maps = (find_files(root / "nyu2_train", s) for s in ({".jpg", ".jpeg"}, {".png"}))
    train = paired(photos, maps, pair_reader(_read_8_bit_depth))
    files = find_files(root / "nyu2_test")
    test = paired(
        matching(files, "_colors$"),
        matching(files, "_depth$", "_colors"),
        _reader(spec),
    )
    return [
        from_videos(Split(spec, "train", *train, copy=_IN_PAINTED)),
        *labelled(Split(spec, "test", *test, copy=_IN_PAINTED), first=0),
    ]


def _read_8_bit_depth(path: Path) -> Depth:
    values = read_measurements(path)
    require(
        values.dtype == np.uint8,
        f"{path} does not have the 8 bits of DenseDepth's training depth, so its scale is not "
        "known. Use the original file.",
    )
    return with_holes(values / 255 * 10)


def _fast_depth(spec: Spec, root: Path) -> list[Split]:
    def frames(*folders: str) -> list[Frame]:
        files = (item for name in folders for item in find_files(root / name, {".h5"}).items())
        return [Frame(key, key, partial(_read_h5, path)) for key, path in files]

    train = Split(spec, "train", frames("train"), copy=_IN_PAINTED)
    test = replace(train, name="test", frames=frames("val", "test"))  # its val is the test split
    return [from_videos(train), *labelled(test)]


def _read_h5(path: Path) -> Sample:
    with reading(path), h5py.File(path, locking=False) as file:
        image, depth = file["rgb"], file["depth"]
        require(
            (image.dtype, depth.dtype.kind, depth.ndim) == (np.uint8, "f", 2)
            and image.shape == (3, *depth.shape),
            f"{path} should hold rgb as bytes, (3, H, W), and depth as floats, (H, W), but "
            f"has {image.dtype} {image.shape} and {depth.dtype} {depth.shape}. Replace it.",
        )
        check_size(path, depth.shape)
        return Sample(np.ascontiguousarray(image[:].transpose(1, 2, 0)), with_holes(depth[:]))


def _is_fast_depth(root: Path) -> bool:
    folders = (f"{split}/{below}" for split in ("val", "test", "train") for below in ("", "*/"))
    return any(any(root.glob(f"{folder}*.[hH]5")) for folder in folders)


LAYOUTS = [
    Layout(
        "numbered",
        "train/rgb/, train/depth/, test/rgb/, test/depth/",
        lambda root: any((root / split / "rgb").is_dir() for split in ("train", "test")),
        _numbered,
    ),
    Layout(
        "densedepth",
        "nyu2_train/, nyu2_test/",
        lambda root: any((root / name).is_dir() for name in ("nyu2_train", "nyu2_test")),
        _dense_depth,
    ),
    Layout("bts", "SCENE/rgb_N.jpg, SCENE/sync_depth_N.png", _is_bts, _bts),
    Layout("fastdepth", "train/SCENE/N.h5, val/official/N.h5", _is_fast_depth, _fast_depth),
    nyuv2_mat.LAYOUT,
]
