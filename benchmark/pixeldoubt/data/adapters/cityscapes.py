"""Cityscapes: its fine labels, and depth from its disparity maps."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from pixeldoubt.data.adapters.pairs import ReadPair, pair_reader, paired
from pixeldoubt.data.dataset import Layout, Split, against_official
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.depths import Depth, read_measurements, with_holes
from pixeldoubt.data.files.finding import TARGETS, Files, find_files, matching
from pixeldoubt.data.files.images import reading
from pixeldoubt.data.files.labels import LabelTable, MaskReader
from pixeldoubt.data.files.targets import read_values
from pixeldoubt.errors import UserError, require

_IMAGES = "leftImg8bit"
_LABEL_IDS = range(34)
_VOID_TRAIN_ID = 255

FindTargets = Callable[[Spec, Path, str], tuple[Files, ReadPair]]


def _part(root: Path, name: str) -> Path:
    """An archive's folder, whether it was unpacked here or into a folder of its own name."""
    return root / name if (root / name).is_dir() else root / f"{name}_trainvaltest" / name


def _of_kind(files: Files, kind: str) -> Files:
    """The files of one kind, by the id of their image."""
    return matching(files, f"_{kind}$", f"_{_IMAGES}")


def _list_splits(find_targets: FindTargets, spec: Spec, root: Path) -> list[Split]:
    return [against_official(split) for split in _splits(find_targets, spec, root)]


def _splits(find_targets: FindTargets, spec: Spec, root: Path) -> Iterator[Split]:
    held_out = tuple(f"{city}_" for city in spec.official_ids("holdout"))
    for folder in (name for name in spec.splits if name != "holdout"):
        images = _of_kind(find_files(_part(root, _IMAGES) / folder), _IMAGES)
        frames, unpaired = paired(images, *find_targets(spec, root, folder), _block)
        held = {f.id for f in frames if folder == "train" and Path(f.id).name.startswith(held_out)}
        yield Split(spec, folder, [frame for frame in frames if frame.id not in held], unpaired)
        if folder == "train":
            yield Split(spec, "holdout", [frame for frame in frames if frame.id in held])


def _block(frame_id: str) -> str:
    """Ten snippets in a row, or two minutes of a long recording."""
    match = re.search(r"([^/_]+)_(\d+)_(\d+)_", frame_id)
    return f"{match[1]}/{int(match[2]) // 10}/{int(match[3]) // 2000}" if match else frame_id


def _labels(spec: Spec, root: Path, split: str) -> tuple[Files, ReadPair]:
    files = find_files(_part(root, "gtFine") / split, TARGETS)
    label_ids = _of_kind(files, "gtFine_labelIds")
    if label_ids and not _hold_train_ids(spec, label_ids):
        classes = [spec.label_ids[name] for name in spec.classes]
        table = LabelTable(classes, set(_LABEL_IDS).difference(*classes))
    else:
        table = LabelTable.of_indices(len(spec.classes), spec.ignore)
    return label_ids or _of_kind(files, "gtFine_labelTrainIds"), pair_reader(MaskReader(table))


def _hold_train_ids(spec: Spec, files: Files) -> bool:
    """Whether files named as label ids were converted in place. The first that can tell decides."""
    for path in islice(files.values(), 20):
        with suppress(UserError):  # it will be named when its frame is read
            values = read_values(path).values
            if (telling := values[values >= len(spec.classes)]).size:
                return bool((telling == _VOID_TRAIN_ID).all())
    return False


def _disparities(_: Spec, root: Path, split: str) -> tuple[Files, ReadPair]:
    disparities = _of_kind(find_files(_part(root, "disparity") / split), "disparity")
    cameras = _of_kind(find_files(_part(root, "camera") / split, {".json"}), "camera")
    camera_of = {path: cameras[key] for key, path in disparities.items() if key in cameras}
    return disparities, pair_reader(partial(_read_depth, camera_of))


def _read_depth(camera_of: dict[Path, Path], path: Path) -> Depth:
    require(
        path in camera_of,
        f"{path} has no camera file, which turns disparity into metres. "
        "Unpack camera_trainvaltest.zip beside the disparity folder.",
    )
    with reading(camera_of[path], kind="camera file"):
        camera = json.loads(camera_of[path].read_bytes())
        product = float(camera["extrinsic"]["baseline"]) * float(camera["intrinsic"]["fx"])
    stored = read_measurements(path)
    require(
        stored.dtype.kind == "u" and stored.itemsize == 2,
        f"{path} does not have the 16 bits of a disparity map. Use the original file.",
    )
    disparity = np.where(stored > 1, (stored - 1.0) / 256, np.nan)
    return with_holes(product / disparity)


def _layout(find_targets: FindTargets, *parts: str) -> Layout:
    return Layout(
        "official",
        ", ".join(f"{part}/" for part in parts),
        lambda root: all(_part(root, part).is_dir() for part in parts),
        partial(_list_splits, find_targets),
    )


LAYOUTS = [_layout(_labels, _IMAGES, "gtFine")]
DEPTH_LAYOUTS = [_layout(_disparities, _IMAGES, "disparity", "camera")]
