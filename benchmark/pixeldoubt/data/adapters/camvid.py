"""CamVid: as SegNet's authors prepared it, and with the original labels in 32 colours.

A frame's name holds its video and its number, which decide its split whatever folder it is in.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from pixeldoubt.data.adapters.pairs import PairReader, paired_split, read_photo_for
from pixeldoubt.data.dataset import Layout, Sample, Split, mark_if_unofficial
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.finding import TARGETS, Files, find_files, matching
from pixeldoubt.data.files.labels import LabelTable, MaskReader, read_colour_labels
from pixeldoubt.data.files.targets import pack_colours

_SPLITS = "train", "val", "test"
_FRAME_NAME = re.compile(r"(?P<video>0001TP|0006R0|0016E5|Seq05VD)_f?(?P<number>\d+)")
_FIRST_TEST_FRAME_OF_0001TP = 8550
_VALIDATION_FRAMES_OF_0016E5 = range(7959, 8160)
_FRAMES_PER_BLOCK = 300  # ten seconds of video
_COLOUR_SUFFIX = "_L"
"""The name of a label file ends in this if the file holds colours, and not class indices."""


def official_split(frame_id: str) -> str | None:
    """Return the split that a frame's name puts it in, or None if it is not a CamVid name."""
    match = _FRAME_NAME.fullmatch(frame_id)
    if match is None:
        return None
    video = match["video"]
    number = int(match["number"])
    if video == "Seq05VD" or (video == "0001TP" and number >= _FIRST_TEST_FRAME_OF_0001TP):
        return "test"
    if video == "0016E5" and number in _VALIDATION_FRAMES_OF_0016E5:
        return "val"
    return "train"


def _block_of(frame_id: str) -> str:
    """Return a name for the stretch of video that a frame is in."""
    match = _FRAME_NAME.fullmatch(frame_id)
    if match is None:
        return frame_id
    return f"{match['video']}/{int(match['number']) // _FRAMES_PER_BLOCK}"


class _Reader:
    """Reads a sample whose labels are either class indices or the original colours."""

    def __init__(self, spec: Spec) -> None:
        colours = {
            name: pack_colours(list(original_classes.values()))
            for name, original_classes in spec.label_colours.items()
        }
        self._colour_table = LabelTable((colours[name] for name in spec.classes), colours["void"])
        self._read_indices = PairReader(MaskReader.of_indices(len(spec.classes), spec.ignore))

    def __call__(self, image_path: Path, label_path: Path) -> Sample:
        if not label_path.stem.endswith(_COLOUR_SUFFIX):
            return self._read_indices(image_path, label_path)
        labels, stray_pixels = read_colour_labels(label_path, self._colour_table)
        image = read_photo_for(labels, image_path, label_path)
        return Sample(image, labels, stray_pixels=stray_pixels)


def _list_splits(spec: Spec, root: Path, *, label_folders: Mapping[str, str]) -> list[Split]:
    """Return the official splits. `label_folders` gives the labels' folder for each of images."""
    images_by_folder = {}
    labels_by_folder = {}
    for image_folder, label_folder in label_folders.items():
        images_by_folder[image_folder] = find_files(root / image_folder)
        label_files = find_files(root / label_folder, TARGETS)
        labels_by_folder[image_folder] = matching(label_files, f"({_COLOUR_SUFFIX})?$", "")
    images = _sort_into_splits(images_by_folder)
    labels = _sort_into_splits(labels_by_folder)

    notes = []
    misplaced = _count_misplaced(images_by_folder)
    if misplaced:
        notes.append(
            f"This copy of camvid has {misplaced} frames in the folder of another split. "
            "They were put in their official splits by name."
        )

    read = _Reader(spec)
    splits = []
    for name in _SPLITS:
        split = paired_split(spec, name, images[name], labels[name], read, _block_of)
        split = replace(split, notes=list(notes))
        splits.append(mark_if_unofficial(split, [frame.id for frame in split.frames]))
    return splits


def _split_of(frame_id: str, folder: str) -> str:
    """Return a frame's split by its name or, failing that, by its folder, or else `train`."""
    split = official_split(frame_id)
    if split is not None:
        return split
    return folder if folder in _SPLITS else "train"


def _sort_into_splits(files_by_folder: Mapping[str, Files]) -> dict[str, Files]:
    """Return the files of each split. Of two with one id, that in the split's own folder wins."""
    files_by_split: dict[str, Files] = {split: {} for split in _SPLITS}
    for folder, files in files_by_folder.items():
        for frame_id, path in files.items():
            split = _split_of(frame_id, folder)
            if frame_id not in files_by_split[split] or folder == split:
                files_by_split[split][frame_id] = path
    return {split: dict(sorted(files.items())) for split, files in files_by_split.items()}


def _count_misplaced(files_by_folder: Mapping[str, Files]) -> int:
    """Return how many files lie in the folder of another split than their own."""
    count = 0
    for folder, files in files_by_folder.items():
        if folder in _SPLITS:
            count += sum(_split_of(frame_id, folder) != folder for frame_id in files)
    return count


def _layout(name: str, label_folders: Mapping[str, str]) -> Layout:
    """Return a layout. `label_folders` gives the labels' folder for each folder of images."""
    return Layout(
        name=name,
        looks_like=", ".join(f"{images}/, {labels}/" for images, labels in label_folders.items()),
        is_root=lambda root: any((root / labels).is_dir() for labels in label_folders.values()),
        list_splits=partial(_list_splits, label_folders=label_folders),
    )


LAYOUTS = [
    _layout("segnet", {split: f"{split}annot" for split in _SPLITS}),
    _layout("original", {"701_StillsRaw_full": "LabeledApproved_full"}),
    _layout("kaggle", {split: f"{split}_labels" for split in _SPLITS}),
]
