"""A user's own data set: for each split, a folder of images and a folder of targets."""

import re
from pathlib import Path

from pixeldoubt.data.adapters.pairs import pair_reader, paired
from pixeldoubt.data.copies import Layout
from pixeldoubt.data.finding import TARGETS, Files, find_files, matching
from pixeldoubt.data.sample import Split
from pixeldoubt.data.spec import OwnSpec
from pixeldoubt.data.target_files import LabelTable, read_depth, read_labels
from pixeldoubt.errors import require

_BLOCKS = {"images": str, "folders": lambda frame_id: frame_id.rpartition("/")[0] or frame_id}


def layout_of(spec: OwnSpec) -> Layout:
    return Layout(
        "own",
        ", ".join(f"{images}/, {targets}/" for images, targets in spec.folders.values()),
        lambda root: any((root / images).is_dir() for images, _ in spec.folders.values()),
        lambda _, root: [_split(spec, name, root) for name in spec.folders],
    )


def _split(spec: OwnSpec, name: str, root: Path) -> Split:
    if spec.task == "depth":
        read = pair_reader(read_depth, spec.units_per_metre)
    else:
        read = pair_reader(read_labels, LabelTable.of_indices(len(spec.classes), spec.ignore))
    frames, unpaired = paired(*_files(spec, name, root), read, _BLOCKS[spec.blocks])
    return Split(spec, name, frames, unpaired, complete=not unpaired)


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
