"""CamVid: as SegNet's authors prepared it, and with the original labels in 32 colours."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pixeldoubt.data.adapters.pairs import ReadPair, pair_reader, paired, photo_for
from pixeldoubt.data.dataset import Layout, Sample, Split, against_official
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.finding import TARGETS, Files, find_files, matching
from pixeldoubt.data.files.labels import LabelTable, MaskReader, read_colour_labels
from pixeldoubt.data.files.targets import packed

_SPLITS = "train", "val", "test"
_BLOCK_FRAMES = 300  # ten seconds of video
_NAME = re.compile(r"(0001TP|0006R0|0016E5|Seq05VD)_f?(\d+)")


def official_split(frame_id: str) -> str | None:
    """The split that a frame's name puts it in, or None if the name is not of CamVid's."""
    if not (match := _NAME.fullmatch(frame_id)):
        return None
    video, number = match[1], int(match[2])
    if video == "Seq05VD" or (video == "0001TP" and number >= 8550):
        return "test"
    return "val" if video == "0016E5" and 7959 <= number <= 8159 else "train"


def _layout(name: str, folders: Mapping[str, str]) -> Layout:
    """`folders` gives the folder of labels for each folder of images."""

    def list_splits(spec: Spec, root: Path) -> list[Split]:
        images, moved = _by_split({folder: find_files(root / folder) for folder in folders})
        labels, _ = _by_split(
            {
                folder: matching(find_files(root / of_labels, TARGETS), r"(_L)?$", "")
                for folder, of_labels in folders.items()
            }
        )
        note = (
            f"This copy of camvid has {moved} frames in the folder of another split. "
            "They were put in their official splits by name."
        )
        splits = []
        for split in _SPLITS:
            frames, unpaired = paired(images[split], labels[split], _reader(spec), _block)
            found = Split(spec, split, frames, unpaired, notes=[note] if moved else [])
            splits.append(against_official(found, [frame.id for frame in frames]))
        return splits

    return Layout(
        name,
        ", ".join(f"{images}/, {labels}/" for images, labels in folders.items()),
        lambda root: any((root / labels).is_dir() for labels in folders.values()),
        list_splits,
    )


def _by_split(by_folder: dict[str, Files]) -> tuple[dict[str, Files], int]:
    """Sort files into their official splits, and count those that were in another."""
    splits: dict[str, Files] = {split: {} for split in _SPLITS}
    moved = 0
    for folder, files in by_folder.items():
        for key, path in files.items():
            split = official_split(key) or (folder if folder in splits else "train")
            moved += folder in splits and folder != split
            if key not in splits[split] or folder == split:
                splits[split][key] = path
    return {split: dict(sorted(files.items())) for split, files in splits.items()}, moved


def _block(frame_id: str) -> str:
    match = _NAME.fullmatch(frame_id)
    return f"{match[1]}/{int(match[2]) // _BLOCK_FRAMES}" if match else frame_id


def _reader(spec: Spec) -> ReadPair:
    colours = {name: packed(list(members.values())) for name, members in spec.label_colours.items()}
    by_colour = LabelTable((colours[name] for name in spec.classes), colours["void"])
    by_index = pair_reader(MaskReader.of_indices(len(spec.classes), spec.ignore))
    return partial(_read, by_colour, by_index)


def _read(by_colour: LabelTable, by_index: ReadPair, image: Path, path: Path) -> Sample:
    if not path.stem.endswith("_L"):
        return by_index(image, path)
    labels, stray = read_colour_labels(path, by_colour)
    return Sample(photo_for(labels, image, path), labels, stray_pixels=stray)


LAYOUTS = [
    _layout("segnet", {split: f"{split}annot" for split in _SPLITS}),
    _layout("original", {"701_StillsRaw_full": "LabeledApproved_full"}),
    _layout("kaggle", {split: f"{split}_labels" for split in _SPLITS}),
]
