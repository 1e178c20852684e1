"""A user's own data set: for each split, a folder of images and a folder of targets."""

import re
from dataclasses import replace
from pathlib import Path

from pixeldoubt.data.adapters.pairs import ReadTarget, pair_reader, paired
from pixeldoubt.data.dataset import Layout, Split, evenly
from pixeldoubt.data.depth_files import DepthReader
from pixeldoubt.data.finding import TARGETS, Files, find_files, matching
from pixeldoubt.data.label_files import MaskReader
from pixeldoubt.data.photo_files import Levels, PhotoSet
from pixeldoubt.data.spec import OwnSpec
from pixeldoubt.errors import require

_NEIGHBOURS = 8
_BLOCKS = {"images": str, "folders": lambda frame_id: frame_id.rpartition("/")[0] or frame_id}


def layout_of(spec: OwnSpec, levels: Levels | None) -> Layout:
    """`levels` are for 16-bit photos, unless the file declares its own."""
    return Layout(
        "own",
        ", ".join(f"{images}/, {targets}/" for images, targets in spec.folders.values()),
        lambda root: any((root / images).is_dir() for images, _ in spec.folders.values()),
        lambda _, root: _splits(spec, root, spec.photo_range or levels),
    )


def _splits(spec: OwnSpec, root: Path, levels: Levels | None) -> list[Split]:
    files = {name: _files(spec, name, root) for name in spec.folders}
    photos = PhotoSet([path for images, _ in files.values() for path in images.values()], levels)
    read, splits = pair_reader(_target_reader(spec), photos), []
    for name, (images, targets) in files.items():
        frames, unpaired = paired(images, targets, read, _BLOCKS[spec.blocks])
        splits.append(Split(spec, name, frames, unpaired, complete=not unpaired, photos=photos))
    few = {split.name: evenly(split.frames, _NEIGHBOURS) for split in splits}
    return [
        replace(split, neighbours=[x for name in few if name != split.name for x in few[name]])
        for split in splits
    ]


def _target_reader(spec: OwnSpec) -> ReadTarget:
    if spec.task == "depth":
        return DepthReader(spec.units_per_metre, spec.ignore, spec.max_depth)
    if spec.labels:
        return MaskReader.of_declared(len(spec.classes), spec.labels)
    return MaskReader.of_indices(len(spec.classes), spec.ignore)


def _files(spec: OwnSpec, name: str, root: Path) -> tuple[Files, Files]:
    image_folder, target_folder = (root / folder for folder in spec.folders[name])
    require(
        bool(spec.target_suffix) or image_folder.resolve() != target_folder.resolve(),
        f"{spec.file}: The images and targets of {name} are in one folder. Move them apart, or "
        "declare the target_suffix that tells them apart, such as _mask.",
    )
    targets = matching(find_files(target_folder, TARGETS), f"{re.escape(spec.target_suffix)}$", "")
    taken = set(targets.values())
    return {key: p for key, p in find_files(image_folder).items() if p not in taken}, targets
