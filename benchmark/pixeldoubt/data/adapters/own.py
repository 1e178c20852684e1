"""A user's own data set, as its YAML file describes it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pixeldoubt.data.adapters.folders import Folders
from pixeldoubt.data.adapters.pairs import ReadTarget
from pixeldoubt.data.dataset import Layout, Split, evenly_spaced
from pixeldoubt.data.description.partition import group_of
from pixeldoubt.data.description.spec import OwnSpec
from pixeldoubt.data.files.depths import DepthReader
from pixeldoubt.data.files.labels import MaskReader
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import error_context

_NEIGHBOURS = 8


def layout_of(spec: OwnSpec, levels: Levels | None, fold: int, keep_subfolders: bool) -> Layout:
    """`levels` are for 16-bit photos, unless the file declares its own."""
    sources = spec.sources.values()
    return Layout(
        "own",
        ", ".join(dict.fromkeys(map(str, sources))),
        lambda root: any((root / source.images.path).is_dir() for source in sources),
        lambda _, root: _splits(spec, root, spec.photo_range or levels, fold, keep_subfolders),
    )


def _block_of(spec: OwnSpec, frame_id: str) -> str:
    if spec.groups:
        return group_of(spec.groups, frame_id)
    if spec.blocks == "folders":
        return frame_id.rpartition("/")[0] or frame_id
    return frame_id


def _splits(
    spec: OwnSpec, root: Path, levels: Levels | None, fold: int, keep_subfolders: bool
) -> list[Split]:
    reader = _target_reader(spec)
    block_of = partial(_block_of, spec)
    folders = Folders(spec, root, spec.sources, reader, block_of, keep_subfolders=keep_subfolders)
    with error_context(str(spec.file)):
        splits = folders.splits(levels, fold)
    few = {split.name: evenly_spaced(split.frames, _NEIGHBOURS) for split in splits}
    return [
        replace(
            split,
            neighbours=[x for name in few if name != split.name for x in few[name]],
            copy={"fold": str(fold), "folds": str(spec.folds)} if spec.folds else {},
        )
        for split in splits
    ]


def _target_reader(spec: OwnSpec) -> ReadTarget:
    if spec.task == "depth":
        return DepthReader(spec.units_per_metre, spec.ignore, spec.max_depth)
    if spec.labels:
        return MaskReader.of_declared(len(spec.classes), spec.labels)
    return MaskReader.of_indices(len(spec.classes), spec.ignore)
