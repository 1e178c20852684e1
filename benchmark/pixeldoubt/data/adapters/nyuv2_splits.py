"""NYUv2's official split, for frames that know their number among the 1,449 labelled ones."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from pixeldoubt.data.dataset import Split, against_official
from pixeldoubt.data.description.spec import Spec


def official_id(frame_id: str, first: int = 1) -> str:
    """From the last number in an id, in a layout that gives the first frame the number `first`."""
    numbers = re.findall(r"\d+", frame_id.rpartition("/")[2])
    return f"{int(numbers[-1]) - first + 1:04d}" if numbers else frame_id


def labelled(found: Split, first: int = 1) -> list[Split]:
    """Check a train or test split against the official one, and take val out of train."""
    spec = found.spec
    ids = {frame.id: official_id(frame.id, first) for frame in found.frames}
    held_out = set(spec.official_ids("val")) if found.name == "train" else set()

    def part(name: str, belongs: Callable[[str], bool]) -> Split:
        blocks = _blocks(spec, name)
        frames = [
            replace(frame, block=blocks.get(ids[frame.id], frame.id))
            for frame in sorted(found.frames, key=lambda frame: ids[frame.id])
            if belongs(ids[frame.id])
        ]
        unpaired = found.unpaired if name == found.name else []
        split = replace(found, name=name, frames=frames, unpaired=unpaired)
        return against_official(split, [ids[frame.id] for frame in frames])

    splits = [part(found.name, lambda key: key not in held_out)]
    return [*splits, part("val", held_out.__contains__)] if held_out else splits


def from_videos(train: Split) -> Split:
    """A training split cut from the raw videos, which has no official list of frames."""
    frames = [replace(frame, block=_room(frame.id)) for frame in train.frames]
    note = (
        f"This copy trains on {len(frames)} frames of NYUv2's raw videos, not on the 795 labelled "
        "frames. Compare it with runs on a like amount of data."
    )
    return replace(train, frames=frames, notes=[*train.notes, note])


def are_among(spec: Spec, ids: Iterable[str], *splits: str) -> bool:
    return set(ids) <= {key for split in splits for key in spec.official_ids(split)}


def _room(frame_id: str) -> str:
    """kitchen_0028a and kitchen_0028b are two videos of one room."""
    return re.sub(r"(?<=\d)[a-z]?(_out)?$", "", frame_id.rpartition("/")[0]) or frame_id


def _blocks(spec: Spec, split: str) -> dict[str, str]:
    """Name each run of consecutive frames after its first: a room's views are numbered in a row."""
    ids = spec.official_ids(split)
    first: dict[int, str] = {}
    for frame_id in ids:
        first[int(frame_id)] = first.get(int(frame_id) - 1, frame_id)
    return {frame_id: first[int(frame_id)] for frame_id in ids}
