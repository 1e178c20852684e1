"""NYUv2's splits and blocks, whatever layout its frames came in.

A labelled frame's *official id* is its number among the 1,449, from `0001`.
"""

import re
from dataclasses import replace

from pixeldoubt.data.dataset import Frame, Split, mark_if_unofficial


def official_id(frame_id: str, first_number: int = 1) -> str:
    """Return a frame's official id, from the last number in the name of its file.

    Args:
        first_number: The number that the layout gives to the first labelled frame.
    """
    _, _, file_name = frame_id.rpartition("/")
    numbers = re.findall(r"\d+", file_name)
    if not numbers:
        return frame_id
    return f"{int(numbers[-1]) - first_number + 1:04d}"


def official_splits(stored: Split, first_number: int = 1) -> list[Split]:
    """Return `[test]` from a layout's labelled test frames, or `[train, val]` from its `train`.

    Each split is in the official order, has its blocks, and is marked if it is not whole.

    Args:
        first_number: The number that the layout gives to the first labelled frame.
    """
    if stored.name != "train":
        return [_in_official_form(stored, first_number)]

    validation_ids = set(stored.spec.official_ids("val"))
    train_frames: list[Frame] = []
    validation_frames: list[Frame] = []
    for frame in stored.frames:
        if official_id(frame.id, first_number) in validation_ids:
            validation_frames.append(frame)
        else:
            train_frames.append(frame)
    train = replace(stored, frames=train_frames)
    validation = replace(stored, name="val", frames=validation_frames, unpaired=[])
    return [_in_official_form(train, first_number), _in_official_form(validation, first_number)]


def _in_official_form(split: Split, first_number: int) -> Split:
    """Sort a split's frames, give them their blocks, and compare them with the official list."""
    official_ids = {frame.id: official_id(frame.id, first_number) for frame in split.frames}
    blocks = _blocks_of(split.spec.official_ids(split.name))
    frames = [
        replace(frame, block=blocks.get(official_ids[frame.id], frame.id))
        for frame in sorted(split.frames, key=lambda frame: official_ids[frame.id])
    ]
    return mark_if_unofficial(replace(split, frames=frames), official_ids.values())


def _blocks_of(official_ids: list[str]) -> dict[str, str]:
    """Return the block of each id in a sorted list: the first id of its run of consecutive ones.

    The views of one room are numbered in a row.
    """
    first_of_run: dict[int, str] = {}
    for frame_id in official_ids:
        number = int(frame_id)
        first_of_run[number] = first_of_run.get(number - 1, frame_id)
    return {frame_id: first_of_run[int(frame_id)] for frame_id in official_ids}


def as_video_split(train: Split) -> Split:
    """Return a training split that was cut from the raw videos, with its rooms as its blocks.

    There is no official list of such frames, so the split gets a note instead of a comparison.
    """
    frames = [replace(frame, block=_room_of(frame.id)) for frame in train.frames]
    note = (
        f"This copy trains on {len(frames)} frames of NYUv2's raw videos, not on the 795 labelled "
        "frames. Compare it with runs on a like amount of data."
    )
    return replace(train, frames=frames, notes=[*train.notes, note])


def _room_of(frame_id: str) -> str:
    """Return the room that a frame's folder names, or the frame's id if it has no folder.

    `kitchen_0028a` and `kitchen_0028b_out` are both videos of the room `kitchen_0028`.
    """
    video, _, _ = frame_id.rpartition("/")
    if not video:
        return frame_id
    return re.sub(r"(?<=\d)[a-z]?(_out)?$", "", video)
