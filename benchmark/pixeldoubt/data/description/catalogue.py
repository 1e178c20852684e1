"""Opening a data set: finding its copy on disk, and recognising the copy's layout."""

import os
from dataclasses import replace
from pathlib import Path

from pixeldoubt.data.adapters import (
    anomalies,
    camvid,
    chase_db1,
    cityscapes,
    make3d,
    nyuv2,
    nyuv2_mat,
    own,
    scenes,
)
from pixeldoubt.data.dataset import Dataset, Layout, Split
from pixeldoubt.data.description.spec import OwnSpec, Spec
from pixeldoubt.data.description.spec_files import load_spec
from pixeldoubt.data.files.finding import is_clutter
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import UserError, require

LAYOUTS = {
    "camvid": camvid.LAYOUTS,
    "chase-db1": chase_db1.LAYOUTS,
    "cityscapes": cityscapes.LAYOUTS,
    "cityscapes-depth": cityscapes.DEPTH_LAYOUTS,
    "fishyscapes-laf": anomalies.FISHYSCAPES_LAYOUTS,
    "make3d": make3d.LAYOUTS,
    "nyuv2": nyuv2.LAYOUTS,
    "nyuv2-seg": [nyuv2_mat.LAYOUT],
    "road-anomaly": anomalies.ROAD_ANOMALY_LAYOUTS,
    "smiyc-anomaly": anomalies.SMIYC_LAYOUTS,
    "smiyc-obstacle": anomalies.SMIYC_LAYOUTS,
}
"""The layouts of each shipped data set. If a folder holds several, the first is read."""
GENERATED = "scenes", "scenes-depth"
"""The shipped data sets that have no files."""

_SEARCH_DEPTH = 2
"""How many levels below the user's folder a copy may lie."""


def open_split(
    dataset: str | Path, split: str, root: Path | str | None = None, fold: int = 0
) -> Split:
    """Find a split's frames, without reading them. The arguments are those of `open_dataset`."""
    return open_dataset(dataset, root, fold=fold).split(split)


def open_dataset(
    dataset: str | Path,
    root: Path | str | None = None,
    levels: Levels | None = None,
    fold: int = 0,
    keep_subfolders: bool = True,
) -> Dataset:
    """Find the frames of every split, without reading them.

    Args:
        dataset: A name, or the YAML file of a user's own data set.
        root: Its folder; by default `$PIXELDOUBT_DATA/<name>`, or the folder of that file.
        levels: The black and white of its 16-bit photos, if a run was trained with some.
        fold: From 0, for a data set whose file gives one split `folds`.
        keep_subfolders: False gives the splits of a run whose `data.keep_subfolders` is false.
    """
    spec = load_spec(dataset)
    _check_fold(spec, fold)
    if spec.name in GENERATED:
        return _open_generated(spec, root)

    given_folder = default_folder(spec) if root is None else Path(root).expanduser()
    require(
        given_folder.exists(), f"The folder {given_folder} does not exist. {_root_advice(spec)}"
    )
    search_depth = _SEARCH_DEPTH
    if isinstance(spec, OwnSpec):
        layouts = [own.layout_of(spec, levels, fold, keep_subfolders)]
        if root is None:
            search_depth = 0  # The paths in the user's file start exactly at the file's folder.
    else:
        layouts = LAYOUTS[spec.name]

    folder = _find_root(given_folder, spec, layouts, search_depth)
    layout, *passed_over = [layout for layout in layouts if layout.is_root(folder)]
    remarks = []
    if folder != given_folder:
        remarks.append(f"Found {spec.name} in {folder}.")
    for other in passed_over:
        remarks.append(
            f"Reading the {layout.name} layout, and passing over {other.looks_like} in {folder}."
        )
    splits = _by_name_with_notes(layout.list_splits(spec, folder), layout.name)
    return Dataset(spec, layout.name, folder, splits, remarks)


def default_folder(spec: Spec) -> Path:
    """Return where a data set is looked for when no root is given. The folder may not exist."""
    if isinstance(spec, OwnSpec):
        return spec.file.parent
    parent = os.environ.get("PIXELDOUBT_DATA")
    if not parent:
        raise UserError(f"The folder of {spec.name} is not known. {_root_advice(spec)}")
    folder = Path(parent).expanduser() / spec.name
    return folder if folder.exists() else folder.with_name(spec.family)


def _check_fold(spec: Spec, fold: int) -> None:
    """Refuse a fold that the data set lacks. A data set without folds has only fold 0."""
    if spec.folds:
        require(
            0 <= fold < spec.folds,
            f"{spec.name} has the folds 0 to {spec.folds - 1}. Change --data.fold.",
        )
    else:
        require(fold == 0, f"{spec.name} has no split with `folds`. Change --data.fold.")


def _open_generated(spec: Spec, root: Path | str | None) -> Dataset:
    require(
        root is None,
        f"{spec.name} is generated, and reads nothing from {root}. Leave out --data.root, or "
        "name the data set in that folder with --dataset.",
    )
    layout = "generated"
    splits = [scenes.open_split(spec, name) for name in spec.splits]
    return Dataset(spec, layout, folder=None, splits=_by_name_with_notes(splits, layout))


def _root_advice(spec: Spec) -> str:
    """Return the sentences that tell a user how to point at a data set's folder."""
    if isinstance(spec, OwnSpec):
        return "Check --data.root, which takes the place of the YAML file's folder."
    return (
        f"Pass --data.root, or set PIXELDOUBT_DATA to a folder that holds {spec.family}/. "
        f"To get the data: pixeldoubt data download {spec.name}"
    )


def _find_root(top: Path, spec: Spec, layouts: list[Layout], search_depth: int) -> Path:
    """Return the nearest folder that holds a copy: `top`, or one up to `search_depth` below it.

    Among several at one level, a folder that is named after the data set wins.
    """
    candidates = [top]
    for depth in range(search_depth + 1):
        if depth > 0:
            candidates = _subfolders_of(candidates)
        roots = [path for path in candidates if any(layout.is_root(path) for layout in layouts)]
        named_roots = [path for path in roots if path.name == spec.family]
        if named_roots:
            roots = named_roots
        if len(roots) > 1:
            raise UserError(
                f"{top} holds several copies of {spec.name}: {', '.join(map(str, roots))}. "
                "Set --data.root to one of them."
            )
        if roots:
            return roots[0]
    raise _no_copy_error(top, spec, layouts)


def _subfolders_of(folders: list[Path]) -> list[Path]:
    """Return the folders directly inside these, but for hidden ones and those we may not enter."""
    subfolders = []
    for folder in folders:
        for path in sorted(folder.glob("*")):
            if not is_clutter(path.name) and os.access(path, os.R_OK | os.X_OK) and path.is_dir():
                subfolders.append(path)
    return subfolders


def _no_copy_error(folder: Path, spec: Spec, layouts: list[Layout]) -> UserError:
    """Return the error for a folder without a copy, which shows what a copy looks like."""
    fix = f"Correct {spec.file}, or set" if isinstance(spec, OwnSpec) else "Set"
    wanted = "a folder with one of" if len(layouts) > 1 else "a folder with"
    examples = "".join(f"\n  {layout.looks_like}" for layout in layouts)
    return UserError(
        f"{folder} holds no copy of {spec.name}. {fix} --data.root to {wanted}:{examples}"
    )


def _by_name_with_notes(splits: list[Split], layout: str) -> dict[str, Split]:
    """Return the splits by name, each with its layout and a note of any unpaired files."""
    by_name = {}
    for split in splits:
        notes = split.notes
        if split.unpaired:
            note = f"{len(split.unpaired)} {split.name} file(s) have no partner, and are left out."
            notes = [note, *notes]
        facts_of_copy = {"layout": layout, **split.copy}
        by_name[split.name] = replace(split, notes=notes, copy=facts_of_copy)
    return by_name
