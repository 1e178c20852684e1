"""A user's own data set, as its YAML file describes it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pixeldoubt.data.adapters.folders import FolderDataset
from pixeldoubt.data.adapters.pairs import ReadTarget
from pixeldoubt.data.dataset import Layout, Split, evenly_spaced
from pixeldoubt.data.description.partition import group_of
from pixeldoubt.data.description.spec import OwnSpec, Spec
from pixeldoubt.data.files.depths import DepthReader
from pixeldoubt.data.files.labels import MaskReader
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import error_context

_NEIGHBOURS_PER_SPLIT = 8
"""How many frames of each other split a split's masks are compared with."""


def layout_of(spec: OwnSpec, levels: Levels | None, fold: int, keep_subfolders: bool) -> Layout:
    """Return the layout that a user's file describes.

    Args:
        levels: The black and white of 16-bit photos, unless the file declares its own.
        fold: Which fold a split with `folds` takes, from 0.
        keep_subfolders: Whether each subfolder of the images stays in one split.
    """
    sources = spec.sources.values()

    def is_root(folder: Path) -> bool:
        return any((folder / source.images.path).is_dir() for source in sources)

    def list_splits(_: Spec, root: Path) -> list[Split]:
        dataset = FolderDataset(
            spec,
            root,
            spec.sources,
            read_target=_target_reader(spec),
            block_of=partial(_block_of, spec),
            keep_subfolders=keep_subfolders,
        )
        with error_context(str(spec.file)):
            splits = dataset.splits(spec.photo_range or levels, fold)
        if spec.folds:
            # A split's `copy` holds what records say about this copy of the data set.
            fold_facts = {"fold": str(fold), "folds": str(spec.folds)}
            splits = [replace(split, copy=fold_facts) for split in splits]
        return [_with_neighbours(split, splits) for split in splits]

    distinct_folders = dict.fromkeys(str(source) for source in sources)
    return Layout("own", ", ".join(distinct_folders), is_root, list_splits)


def _target_reader(spec: OwnSpec) -> ReadTarget:
    if spec.task == "depth":
        return DepthReader(spec.units_per_metre, spec.ignore, spec.max_depth)
    if spec.labels:
        return MaskReader.of_declared(len(spec.classes), spec.labels)
    return MaskReader.of_indices(len(spec.classes), spec.ignore)


def _block_of(spec: OwnSpec, frame_id: str) -> str:
    """Return a frame's group or its innermost folder, as the file says, or else its own id."""
    if spec.groups:
        return group_of(spec.groups, frame_id)
    folder, _, _ = frame_id.rpartition("/")
    if spec.blocks == "folders" and folder:
        return folder
    return frame_id


def _with_neighbours(split: Split, all_splits: list[Split]) -> Split:
    """Return the split with a few frames of each other split, to compare its masks with."""
    neighbours = []
    for other in all_splits:
        if other.name != split.name:
            neighbours += evenly_spaced(other.frames, _NEIGHBOURS_PER_SPLIT)
    return replace(split, neighbours=neighbours)
