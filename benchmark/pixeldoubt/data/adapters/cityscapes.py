"""Cityscapes: its fine labels, and depth from its disparity maps.

The split `holdout` is made of some cities of the official training split.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixeldoubt.data.adapters.pairs import PairReader, ReadTarget, paired_split
from pixeldoubt.data.dataset import Layout, Split, mark_if_unofficial
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import Depth, read_measurements, with_holes
from pixeldoubt.data.files.finding import TARGETS, Files, find_files, matching
from pixeldoubt.data.files.images import reading
from pixeldoubt.data.files.labels import LabelTable, MaskReader
from pixeldoubt.data.files.targets import read_values
from pixeldoubt.errors import UserError, require

_IMAGES = "leftImg8bit"
_LABEL_IDS = range(34)
"""The values in the published masks. Converted masks hold *train ids*: class indices, or void."""
_VOID_TRAIN_ID = 255
_MASKS_TO_PROBE = 20
_FRAME_NAME = re.compile(r"(?P<city>[^/_]+)_(?P<sequence>\d+)_(?P<frame>\d+)_")
_SEQUENCES_PER_BLOCK = 10
_FRAMES_PER_BLOCK = 2000  # two minutes of video
_STEPS_PER_PIXEL = 256
"""A stored value p stands for a disparity of (p − 1) / 256 pixels."""


class _Targets(NamedTuple):
    """The target files of one split, by the id of their image, and how to read one."""

    files: Files
    read: ReadTarget


_FindTargets = Callable[[Spec, Path, str], _Targets]
"""Finds a task's targets, given the spec, the copy's root and the name of a split."""


def _archive_folder(root: Path, name: str) -> Path:
    """Return an archive's folder, whether it was unpacked in `root` or into a folder of its own."""
    if (root / name).is_dir():
        return root / name
    return root / f"{name}_trainvaltest" / name


def _by_image_id(files: Files, kind: str) -> Files:
    """Return the files whose name ends in `_<kind>`, by the id of their image."""
    return matching(files, f"_{kind}$", f"_{_IMAGES}")


def _list_splits(spec: Spec, root: Path, *, find_targets: _FindTargets) -> list[Split]:
    splits: list[Split] = []
    for name in spec.splits:
        if name == "holdout":  # It has no folder, and is taken out of `train`.
            continue
        images = _by_image_id(find_files(_archive_folder(root, _IMAGES) / name), _IMAGES)
        targets = find_targets(spec, root, name)
        split = paired_split(spec, name, images, targets.files, PairReader(targets.read), _block_of)
        if name == "train":
            splits += _train_and_holdout(split)
        else:
            splits.append(split)
    return [mark_if_unofficial(split) for split in splits]


def _train_and_holdout(official_train: Split) -> tuple[Split, Split]:
    """Return the training split without the held-out cities, and the split of those cities."""
    spec = official_train.spec
    city_prefixes = tuple(f"{city}_" for city in spec.official_ids("holdout"))
    kept = []
    held_out = []
    for frame in official_train.frames:
        if Path(frame.id).name.startswith(city_prefixes):
            held_out.append(frame)
        else:
            kept.append(frame)
    return replace(official_train, frames=kept), Split(spec, "holdout", held_out)


def _block_of(frame_id: str) -> str:
    """Return a name for ten short sequences in a row, or for two minutes of a long recording."""
    match = _FRAME_NAME.search(frame_id)
    if match is None:
        return frame_id
    sequences = int(match["sequence"]) // _SEQUENCES_PER_BLOCK
    frames = int(match["frame"]) // _FRAMES_PER_BLOCK
    return f"{match['city']}/{sequences}/{frames}"


def _find_labels(spec: Spec, root: Path, split: str) -> _Targets:
    """Return the published `labelIds` masks or, if there are none, converted `labelTrainIds`."""
    files = find_files(_archive_folder(root, "gtFine") / split, TARGETS)
    read_train_ids = MaskReader(LabelTable.of_indices(len(spec.classes), spec.ignore))
    masks = _by_image_id(files, "gtFine_labelIds")
    if not masks:
        return _Targets(_by_image_id(files, "gtFine_labelTrainIds"), read_train_ids)
    if _hold_train_ids(spec, masks):
        return _Targets(masks, read_train_ids)

    ids_by_class = [spec.label_ids[name] for name in spec.classes]
    void_ids = set(_LABEL_IDS).difference(*ids_by_class)
    return _Targets(masks, MaskReader(LabelTable(ids_by_class, void_ids)))


def _hold_train_ids(spec: Spec, masks: Files) -> bool:
    """Return whether masks that are named as label ids were converted to train ids in place.

    The first mask with values beyond the class indices decides. In train ids, all those are void.
    """
    for path in islice(masks.values(), _MASKS_TO_PROBE):
        try:
            values = read_values(path).values
        except UserError:
            continue  # The file will be named when its frame is read.
        beyond_classes = values[values >= len(spec.classes)]
        if beyond_classes.size > 0:
            return bool((beyond_classes == _VOID_TRAIN_ID).all())
    return False


def _find_disparities(_: Spec, root: Path, split: str) -> _Targets:
    """Return the disparity maps, with a reader that turns each into metres by its camera file."""
    disparities = _by_image_id(find_files(_archive_folder(root, "disparity") / split), "disparity")
    cameras = _by_image_id(find_files(_archive_folder(root, "camera") / split, {".json"}), "camera")
    camera_paths = {
        path: cameras[frame_id] for frame_id, path in disparities.items() if frame_id in cameras
    }
    return _Targets(disparities, partial(_read_depth, camera_paths))


def _read_depth(camera_paths: Mapping[Path, Path], path: Path) -> Depth:
    """Return the depth in metres of a disparity map: baseline × focal length / disparity.

    Args:
        camera_paths: The camera file of each disparity map that has one.
    """
    require(
        path in camera_paths,
        f"{path} has no camera file, which turns disparity into metres. "
        "Unpack camera_trainvaltest.zip beside the disparity folder.",
    )
    with reading(camera_paths[path], kind="camera file"):
        camera = json.loads(camera_paths[path].read_bytes())
        baseline = float(camera["extrinsic"]["baseline"])
        focal_length = float(camera["intrinsic"]["fx"])

    stored = read_measurements(path)
    require(
        stored.dtype.kind == "u" and stored.itemsize == 2,
        f"{path} does not have the 16 bits of a disparity map. Use the original file.",
    )
    # 0 means no measurement, and 1 means no disparity: an infinite depth.
    disparity = np.where(stored > 1, (stored - 1.0) / _STEPS_PER_PIXEL, np.nan)
    return with_holes(baseline * focal_length / disparity)


def _layout(archives: list[str], find_targets: _FindTargets) -> Layout:
    """Return the official layout for a task that needs these archives."""
    return Layout(
        name="official",
        looks_like=", ".join(f"{archive}/" for archive in archives),
        is_root=lambda root: all(_archive_folder(root, archive).is_dir() for archive in archives),
        list_splits=partial(_list_splits, find_targets=find_targets),
    )


LAYOUTS = [_layout([_IMAGES, "gtFine"], _find_labels)]
DEPTH_LAYOUTS = [_layout([_IMAGES, "disparity", "camera"], _find_disparities)]
