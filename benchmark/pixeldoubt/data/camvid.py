"""CamVid, as SegNet's authors prepared it."""

import re
from functools import partial
from pathlib import Path

from pixeldoubt.data.folders import checked_split, paired_frames
from pixeldoubt.data.images import read_labels
from pixeldoubt.data.sample import Split
from pixeldoubt.data.spec import Spec

LAYOUT = "train/, trainannot/, val/, valannot/, test/ and testannot/"
_BLOCK_FRAMES = 300  # ten seconds of video


def open_split(spec: Spec, name: str, root: Path) -> Split:
    read = partial(read_labels, classes=len(spec.classes), ignore=spec.ignore)
    return checked_split(
        spec, name, paired_frames(root / name, root / f"{name}annot", read, _block)
    )


def _block(frame_id: str) -> str:
    if match := re.fullmatch(r"(.+)_f?(\d+)", frame_id):
        return f"{match[1]}/{int(match[2]) // _BLOCK_FRAMES}"
    return frame_id
