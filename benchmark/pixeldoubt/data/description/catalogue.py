"""Finding a copy of a data set, and recognising its layout."""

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
    "fishyscapes-laf": anomalies.FISHYSCAPES,
    "make3d": make3d.LAYOUTS,
    "nyuv2": nyuv2.LAYOUTS,
    "nyuv2-seg": [nyuv2_mat.LAYOUT],
    "road-anomaly": anomalies.ROAD_ANOMALY,
    "smiyc-anomaly": anomalies.SMIYC,
    "smiyc-obstacle": anomalies.SMIYC,
}
"""Where a folder holds several, the first is read."""
GENERATED = "scenes", "scenes-depth"
_LEVELS_TOO_HIGH = 2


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
        levels: For its 16-bit photos, those that a run was trained with.
        fold: From 0, for a data set whose file gives one split `folds`.
        keep_subfolders: False gives the splits of a run whose `data.keep_subfolders` is false.
    """
    spec = load_spec(dataset)
    check_fold(spec, fold)
    if spec.name in GENERATED:
        require(
            root is None,
            f"{spec.name} is generated, and reads nothing from {root}. Leave out --data.root, or "
            "name the data set in that folder with --dataset.",
        )
        splits = [scenes.open_split(spec, name) for name in spec.splits]
        return _described(spec, "generated", None, splits, [])

    given = default_folder(spec) if root is None else Path(root).expanduser()
    require(given.exists(), f"The folder {given} does not exist. {_how_to_point_at(spec)}")
    layouts = (
        [own.layout_of(spec, levels, fold, keep_subfolders)]
        if isinstance(spec, OwnSpec)
        else LAYOUTS[spec.name]
    )
    is_exact = isinstance(spec, OwnSpec) and root is None
    folder = _root_below(given, spec, layouts, 0 if is_exact else _LEVELS_TOO_HIGH)
    layout, *others = (layout for layout in layouts if layout.holds(folder))
    remarks = [f"Found {spec.name} in {folder}."] if folder != given else []
    remarks += [
        f"Reading the {layout.name} layout, and passing over {other.looks_like} in {folder}."
        for other in others
    ]
    return _described(spec, layout.name, folder, layout.list_splits(spec, folder), remarks)


def check_fold(spec: Spec, fold: int) -> None:
    has = f"the folds 0 to {spec.folds - 1}" if spec.folds else "no split with `folds`"
    require(0 <= fold < (spec.folds or 1), f"{spec.name} has {has}. Change --data.fold.")


def default_folder(spec: Spec) -> Path:
    if isinstance(spec, OwnSpec):
        return spec.file.parent
    if not (parent := os.environ.get("PIXELDOUBT_DATA")):
        raise UserError(f"The folder of {spec.name} is not known. {_how_to_point_at(spec)}")
    its_own = Path(parent).expanduser() / spec.name
    return its_own if its_own.exists() else its_own.with_name(spec.family)


def _how_to_point_at(spec: Spec) -> str:
    if isinstance(spec, OwnSpec):
        return "Check --data.root, which takes the place of the YAML file's folder."
    return (
        f"Pass --data.root, or set PIXELDOUBT_DATA to a folder that holds {spec.family}/. "
        f"To get the data: pixeldoubt data download {spec.name}"
    )


def _root_below(given: Path, spec: Spec, layouts: list[Layout], levels: int) -> Path:
    """The nearest folder that holds a copy: the given one, or one just below it."""
    candidates = [given]
    for level in range(levels + 1):
        if level:
            below = (path for folder in candidates for path in sorted(folder.glob("*")))
            candidates = [p for p in below if not is_clutter(p.name) and _can_enter(p)]
        found = [path for path in candidates if any(layout.holds(path) for layout in layouts)]
        found = [path for path in found if path.name == spec.family] or found
        require(
            len(found) < 2,
            f"{given} holds several copies of {spec.name}: {', '.join(map(str, found))}. "
            "Set --data.root to one of them.",
        )
        if found:
            return found[0]
    expected = "".join(f"\n  {layout.looks_like}" for layout in layouts)
    fix = f"Correct {spec.file}, or set" if isinstance(spec, OwnSpec) else "Set"
    raise UserError(
        f"{given} holds no copy of {spec.name}. {fix} --data.root to a folder with"
        f"{' one of' if layouts[1:] else ''}:{expected}"
    )


def _can_enter(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir()


def _described(
    spec: Spec, layout: str, folder: Path | None, splits: list[Split], remarks: list[str]
) -> Dataset:
    described = {}
    for split in splits:
        note = f"{len(split.unpaired)} {split.name} file(s) have no partner, and are left out."
        notes = [note, *split.notes] if split.unpaired else split.notes
        described[split.name] = replace(split, notes=notes, copy={"layout": layout, **split.copy})
    return Dataset(spec, layout, folder, described, remarks)
