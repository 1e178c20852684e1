"""NYUv2 as folders of files, in the layouts that depth papers have handed round.

NYUv2 has 1,449 *labelled* frames with an official split. Some layouts train on many more frames,
which are cut from its raw videos.
"""

import math
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from pixeldoubt.common.targets import HOLE
from pixeldoubt.data.adapters import nyuv2_mat
from pixeldoubt.data.adapters.nyuv2_splits import as_video_split, official_id, official_splits
from pixeldoubt.data.adapters.pairs import PairReader, paired_split
from pixeldoubt.data.dataset import Frame, Layout, Sample, Split
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import Depth, DepthReader, read_measurements, with_holes
from pixeldoubt.data.files.finding import Files, add_file, find_files, matching
from pixeldoubt.data.files.images import check_size, reading
from pixeldoubt.errors import UserError, require

# What a record says of a copy's depth maps.
_RAW = {"depth": "raw"}
_IN_PAINTED = {"depth": "in-painted"}
_DENSEDEPTH_WHITE = 10
"""The depth in metres that 255 stands for in DenseDepth's 8-bit training files."""

_BtsRole = Literal["train", "test", "videos"]


def _16_bit_reader(spec: Spec) -> PairReader:
    """Return the reader of a photo and a 16-bit depth map, in which no depth is too far."""
    return PairReader(DepthReader(spec.units_per_metre, spec.ignore, max_depth=math.inf))


def _list_numbered(spec: Spec, root: Path) -> list[Split]:
    """Return the splits of a copy whose files are named by their official number."""
    splits = []
    for name in ("train", "test"):
        images = find_files(root / name / "rgb")
        depths = find_files(root / name / "depth")
        split = paired_split(spec, name, images, depths, _16_bit_reader(spec))
        splits += official_splits(replace(split, copy=_detect_in_painting(split.frames)))
    return splits


def _detect_in_painting(frames: list[Frame]) -> dict[str, str]:
    """Return `_RAW` or `_IN_PAINTED` by the first frame that can be read, or nothing if none can.

    Every raw depth map has holes, along its border at the least.
    """
    for frame in frames:
        try:
            depth = frame.read().target
        except UserError:
            continue  # The file will be named when it is read for use.
        return _RAW if (depth == HOLE).any() else _IN_PAINTED
    return {}


def _list_bts(spec: Spec, root: Path) -> list[Split]:
    """Return the splits of a copy made for BTS, which numbers the labelled frames from 0.

    If the copy has frames of the raw videos, those train, and the labelled training frames do not.
    """
    files_by_role = _bts_files_by_role(spec, root)
    test_splits = official_splits(_bts_split(spec, "test", files_by_role["test"]), first_number=0)
    if files_by_role["videos"]:
        return [as_video_split(_bts_split(spec, "train", files_by_role["videos"])), *test_splits]
    train = _bts_split(spec, "train", files_by_role["train"])
    return [*official_splits(train, first_number=0), *test_splits]


def _bts_files_by_role(spec: Spec, root: Path) -> dict[_BtsRole, Files]:
    """Return the photos and depth maps of each role, by ids that start at their scene's folder."""
    files_by_folder: dict[str, Files] = defaultdict(dict)
    for file_id, path in matching(find_files(root), r"(^|/)(rgb|sync_depth)_\d+$").items():
        folder, _, _ = file_id.rpartition("/")
        files_by_folder[folder][file_id] = path

    files_by_role: dict[_BtsRole, Files] = {"train": {}, "test": {}, "videos": {}}
    for folder, files in files_by_folder.items():
        role = _bts_role(spec, folder, files)
        for file_id, path in files.items():
            short_id = re.sub(r"^(official_splits/)?(sync|train|test)/", "", file_id)
            add_file(files_by_role[role], short_id, path)
    return files_by_role


def _bts_role(spec: Spec, folder: str, files: Files) -> _BtsRole:
    """Return whether a scene's folder holds labelled training or test frames, or a raw video.

    A raw video is in a folder such as `kitchen_0028b`, and labelled frames in such as `kitchen`.
    Where the path does not name their split, the numbers of the labelled frames decide it.
    """
    parts = folder.split("/")
    if "test" in parts:
        return "test"
    if not folder or "sync" in parts or re.search(r"_\d{4}[a-z]?$", folder):
        return "videos"

    ids = {official_id(file_id, first_number=0) for file_id in files}
    if "train" not in parts and ids.issubset(spec.official_ids("test")):
        return "test"
    if ids.issubset(spec.official_ids("train") + spec.official_ids("val")):
        return "train"
    return "videos"


def _bts_split(spec: Spec, name: str, files: Files) -> Split:
    """Pair each `rgb_N` among the files with its `sync_depth_N`."""
    images = matching(files, r"rgb_\d+$")
    depths = matching(files, r"sync_depth_(\d+)$", r"rgb_\1")
    return replace(paired_split(spec, name, images, depths, _16_bit_reader(spec)), copy=_RAW)


def _is_bts_root(folder: Path) -> bool:
    places = "", "*/", "sync/*/", "train/*/", "test/*/", "official_splits/*/*/"
    return any(any(folder.glob(f"{place}sync_depth_*")) for place in places)


def _list_densedepth(spec: Spec, root: Path) -> list[Split]:
    """Return the splits of DenseDepth's copy: raw videos to train, and the official test frames."""
    train = paired_split(
        spec,
        "train",
        images=find_files(root / "nyu2_train", {".jpg", ".jpeg"}),
        targets=find_files(root / "nyu2_train", {".png"}),
        read=PairReader(_read_8_bit_depth),
    )
    test_files = find_files(root / "nyu2_test")
    test = paired_split(
        spec,
        "test",
        images=matching(test_files, "_colors$"),
        targets=matching(test_files, "_depth$", "_colors"),
        read=_16_bit_reader(spec),
    )
    return [
        as_video_split(replace(train, copy=_IN_PAINTED)),
        *official_splits(replace(test, copy=_IN_PAINTED), first_number=0),
    ]


def _read_8_bit_depth(path: Path) -> Depth:
    """Return one of DenseDepth's training depth maps, in metres."""
    values = read_measurements(path)
    require(
        values.dtype == np.uint8,
        f"{path} does not have the 8 bits of DenseDepth's training depth, so its scale is not "
        "known. Use the original file.",
    )
    return with_holes(values / 255 * _DENSEDEPTH_WHITE)


def _list_fastdepth(spec: Spec, root: Path) -> list[Split]:
    """Return the splits of FastDepth's copy, whose `val/` holds the official test frames."""
    train = Split(spec, "train", _h5_frames(root / "train"), copy=_IN_PAINTED)
    test_frames = _h5_frames(root / "val") + _h5_frames(root / "test")
    test = Split(spec, "test", test_frames, copy=_IN_PAINTED)
    return [as_video_split(train), *official_splits(test)]


def _h5_frames(folder: Path) -> list[Frame]:
    return [
        Frame(frame_id, block=frame_id, read=partial(_read_h5, path))
        for frame_id, path in find_files(folder, {".h5"}).items()
    ]


def _read_h5(path: Path) -> Sample:
    """Read one of FastDepth's files, which holds a photo and its depth in metres."""
    with reading(path), h5py.File(path, locking=False) as file:
        image = file["rgb"]
        depth = file["depth"]
        is_depth_map = depth.dtype.kind == "f" and depth.ndim == 2
        require(
            is_depth_map and image.dtype == np.uint8 and image.shape == (3, *depth.shape),
            f"{path} should hold rgb as bytes, (3, H, W), and depth as floats, (H, W), but "
            f"has {image.dtype} {image.shape} and {depth.dtype} {depth.shape}. Replace it.",
        )
        check_size(path, depth.shape)
        return Sample(np.ascontiguousarray(image[:].transpose(1, 2, 0)), with_holes(depth[:]))


def _is_fastdepth_root(folder: Path) -> bool:
    places = "val/", "val/*/", "test/", "test/*/", "train/", "train/*/"
    return any(any(folder.glob(f"{place}*.[hH]5")) for place in places)


LAYOUTS = [
    Layout(
        name="numbered",
        looks_like="train/rgb/, train/depth/, test/rgb/, test/depth/",
        is_root=lambda folder: (folder / "train/rgb").is_dir() or (folder / "test/rgb").is_dir(),
        list_splits=_list_numbered,
    ),
    Layout(
        name="densedepth",
        looks_like="nyu2_train/, nyu2_test/",
        is_root=lambda folder: (folder / "nyu2_train").is_dir() or (folder / "nyu2_test").is_dir(),
        list_splits=_list_densedepth,
    ),
    Layout(
        name="bts",
        looks_like="SCENE/rgb_N.jpg, SCENE/sync_depth_N.png",
        is_root=_is_bts_root,
        list_splits=_list_bts,
    ),
    Layout(
        name="fastdepth",
        looks_like="train/SCENE/N.h5, val/official/N.h5",
        is_root=_is_fastdepth_root,
        list_splits=_list_fastdepth,
    ),
    nyuv2_mat.LAYOUT,
]
