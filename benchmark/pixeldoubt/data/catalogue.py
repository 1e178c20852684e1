"""Opening a split of a data set by name."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pixeldoubt.data import camvid, nyuv2, scenes
from pixeldoubt.data.sample import Split
from pixeldoubt.data.spec import Spec, load_spec
from pixeldoubt.errors import UserError, look_up, require


@dataclass(frozen=True)
class Adapter:
    open_split: Callable[[Spec, str, Path], Split]
    """Gives a split with no frames if the copy lacks it."""
    layout: str


_ON_DISK = {
    "camvid": Adapter(camvid.open_split, camvid.LAYOUT),
    "nyuv2": Adapter(nyuv2.open_split, nyuv2.LAYOUT),
}
_GENERATED = {"scenes": scenes.open_split, "scenes-depth": scenes.open_split}


def open_split(dataset: str, split: str, root: Path | str | None = None) -> Split:
    """Find a split's frames, without reading them.

    Args:
        root: The data set's folder; by default `$PIXELDOUBT_DATA/<dataset>`.
    """
    spec = load_spec(dataset)
    look_up(f"{dataset} split", split, spec.splits)
    if dataset in _GENERATED:
        return _GENERATED[dataset](spec, split)

    adapter, folder = _ON_DISK[dataset], _folder(dataset, root)
    opened = adapter.open_split(spec, split, folder)
    if split in ("train", "val") and not adapter.open_split(spec, "val", folder).frames:
        opened = _hold_out(adapter.open_split(spec, "train", folder), split)
    require(
        bool(opened.frames),
        f"{folder} has no {split} images with targets. Set --data.root to the folder of {dataset} "
        f"that holds {adapter.layout}.",
    )
    return opened


def _folder(dataset: str, root: Path | str | None) -> Path:
    fix = f"Pass --data.root, or set PIXELDOUBT_DATA to a folder that holds {dataset}/."
    if root is None:
        if not (parent := os.environ.get("PIXELDOUBT_DATA")):
            raise UserError(f"The folder of {dataset} is not known. {fix}")
        root = Path(parent) / dataset
    folder = Path(root).expanduser()
    require(folder.is_dir(), f"The folder {folder} does not exist. {fix}")
    return folder


def _hold_out(train: Split, name: str) -> Split:
    """Make the last tenth the validation split: one stretch, so neighbours stay together."""
    count = len(train.frames)
    require(count != 1, f"One frame of {train.spec.name} cannot both train and validate. Add more.")
    held = max(count // 10, 1)
    note = f"This copy has no validation split, so {held} of its training frames stand in for one."
    frames = train.frames[-held:] if name == "val" else train.frames[:-held]
    return replace(train, name=name, frames=frames, complete=False, notes=[*train.notes, note])
