"""NYUv2's labelled frames, as files named by their official number."""

from functools import partial
from pathlib import Path

from pixeldoubt.data.folders import checked_split, paired_frames
from pixeldoubt.data.images import read_depth
from pixeldoubt.data.sample import Split
from pixeldoubt.data.spec import Spec

LAYOUT = "train/rgb/, train/depth/, test/rgb/ and test/depth/"


def open_split(spec: Spec, name: str, root: Path) -> Split:
    folder = root / ("test" if name == "test" else "train")
    read = partial(read_depth, units_per_metre=spec.units_per_metre)
    blocks = _blocks(spec.official_ids(name))
    frames = paired_frames(folder / "rgb", folder / "depth", read, lambda i: blocks.get(i, i))
    if name != "test":
        held_out = set(spec.official_ids("val"))
        frames = [frame for frame in frames if (frame.id in held_out) == (name == "val")]
    return checked_split(spec, name, frames)


def _blocks(ids: list[str]) -> dict[str, str]:
    """Name each run of consecutive frames after its first: a room's views are numbered in a row."""
    first: dict[int, str] = {}
    for frame_id in ids:
        first[int(frame_id)] = first.get(int(frame_id) - 1, frame_id)
    return {frame_id: first[int(frame_id)] for frame_id in ids}
