"""Making and opening an ensemble, which is a run's folder with a copy of each member."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pixeldoubt.common.files import (
    atomic_write,
    check_writable,
    reading_json,
    remove_leftovers,
    write_json,
)
from pixeldoubt.common.locking import LOCK, locked
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.distributed import choose_device
from pixeldoubt.errors import UserError, require
from pixeldoubt.runs.folder import RunFolder
from pixeldoubt.runs.run import Run, load_single

FORMAT = 1
MOST_MEMBERS = 100
_OF_ONE_RUN = "is_snapshot", "largest_gradient", "median_gradient", "validation_doubt", "ids"
"""The facts of training that mean nothing for an ensemble."""


def load_run(path: Path | str, device: torch.device | str | None = None) -> Run:
    """Open a finished run or an ensemble, by default on a GPU. Nothing is downloaded."""
    folder = RunFolder(Path(path))
    load = load_ensemble if folder.ensemble.exists() else load_single
    return load(folder, device or choose_device())


def make_ensemble(
    runs: Sequence[Path | str], out: Path | str, dropout: bool = True, name: str | None = None
) -> Run:
    """Copy some finished runs into a folder that then serves wherever a run does.

    Args:
        dropout: Whether members that have dropout sample it, or take one pass each.
        name: In records; by default it is made from the members'.
    """
    require(
        1 <= len(runs) <= MOST_MEMBERS,
        f"An ensemble has from 1 to {MOST_MEMBERS} members, not {len(runs)}.",
    )
    folder = RunFolder(Path(out))
    sources = [RunFolder(Path(run)) for run in runs]
    for source in sources:
        require(
            not source.ensemble.exists(),
            f"{source.path} is an ensemble itself. List its members: {source.member('*').path}",
        )
    members = [load_single(source, "cpu") for source in sources]
    _check_compatible(members, dropout)
    listing = {
        "format": FORMAT,
        "name": name or _default_name(members),
        "dropout": dropout and members[0].uses_dropout,
        "members": [member.id for member in members],
    }
    check_writable(folder.path)
    with locked(folder.path):
        remove_leftovers(folder.path)
        _check_free_for(folder, listing)
        write_json(folder.ensemble, listing)  # first, so that the same command can finish the job
        for index, source in enumerate(sources):
            for original in source.config, *source.extras(), source.weights:
                copy = folder.member(index).path / original.relative_to(source.path)
                with atomic_write(copy, durable=True) as temporary:
                    shutil.copyfile(original, temporary)
    return load_ensemble(folder, "cpu")


def load_ensemble(folder: RunFolder, device: torch.device | str) -> Run:
    """Open an ensemble, and check that its members are those that it was made of."""
    fix = "Delete the ensemble, and make it again."
    with reading_json(folder.ensemble, FORMAT, fix) as listing:
        name = str(listing["name"])
        dropout = listing["dropout"]
        ids = list(listing["members"])
        require(bool(ids), f"{folder.ensemble} lists no members. {fix}")
    members = []
    for index, expected in enumerate(ids):
        copy = folder.member(index)
        require(copy.weights.is_file(), f"{copy.weights} is missing. {fix}")
        members.append(load_single(copy, device))
        require(members[-1].id == expected, f"{copy.path} is not the member that it was. {fix}")
    first = members[0]
    seen = {}
    for use in first.seen:
        seen[use] = frozenset[str]().union(*(member.seen[use] for member in members))
    warnings = []
    for index, member in enumerate(members):
        for warning in member.warnings:
            warnings.append(warning | {"message": f"Member {index}: {warning['message']}"})
    return Run(
        folder=folder.path,
        models=tuple(member.model for member in members),
        id=hash_of(*ids, dropout),
        recipe=replace(first.recipe, name=name),
        training=_joint_training(members, len(seen["training"])),
        warnings=warnings,
        seen=seen,
        pretrained=any(member.pretrained for member in members),
        uses_dropout=bool(dropout),
        members=tuple(members),
    )


def _check_compatible(members: Sequence[Run], dropout: bool) -> None:
    first = members[0]
    expected = _shared_traits(first)
    for index, member in enumerate(members):
        for what, value in _shared_traits(member).items():
            require(
                value == expected[what],
                f"{member.folder} does not fit with {first.folder}: its {what} is {value}, and "
                f"not {expected[what]}. Leave one of them out.",
            )
        require(
            not dropout or member.uses_dropout == first.uses_dropout,
            f"Of {member.folder} and {first.folder}, only one has dropout, and its passes would "
            "outweigh the other's one. Add --no-dropout.",
        )
        for earlier in members[:index]:
            require(
                earlier.id != member.id,
                f"{member.folder} has the same weights as {earlier.folder}. List them once, and "
                "train each member with another --seed.",
            )


def _shared_traits(run: Run) -> dict[str, Any]:
    """Return what the members of an ensemble must have in common."""
    recipe = run.recipe
    spec = recipe.spec
    return {
        "task": spec.task,
        "list of classes": spec.classes,
        "likelihood family": run.model.likelihood.family,
        "data set": spec.name,
        "data.fold": recipe.data.fold,
        "data.full_resolution": recipe.data.full_resolution,
        "data.held_out": recipe.data.held_out,
        "data.size": recipe.data.size or spec.size,
        "model.stride": recipe.model.stride,
        "range of 16-bit photos": (run.levels or Levels())[:2],
    }


def _check_free_for(folder: RunFolder, listing: dict[str, Any]) -> None:
    fix = "Choose another --out."
    if folder.ensemble.exists():
        with reading_json(folder.ensemble, FORMAT, fix) as stored:
            require(stored == listing, f"{folder.path} holds a different ensemble. {fix}")
    elif folder.path.exists() and any(x.name != LOCK for x in folder.path.iterdir()):
        raise UserError(f"{folder.path} is not empty. {fix}")


def _default_name(members: Sequence[Run]) -> str:
    recipes = " + ".join(dict.fromkeys(member.recipe.name for member in members))
    kind = " snapshots" if all(map(_is_snapshot, members)) else ""
    return f"{recipes}, ensemble of {len(members)}{kind}"


def _is_snapshot(run: Run) -> bool:
    return bool(run.training.get("is_snapshot"))


def _joint_training(members: Sequence[Run], distinct_images: int) -> dict[str, Any]:
    """Return the first member's facts of training, with those that concern all members joined."""
    trainings = [member.training for member in members]
    # The snapshots of one recipe together cost as much as the last of them.
    seconds_by_recipe: dict[str, float] = {}
    for member in members:
        recipe = json.dumps(member.recipe.essentials())
        seconds = member.training["cost"]["seconds"]
        seconds_by_recipe[recipe] = max(seconds_by_recipe.get(recipe, 0), seconds)
    notes = [note for training in trainings for note in training["notes"]]
    origins = [training["started_from"] for training in trainings if training["started_from"]]
    first = {key: value for key, value in trainings[0].items() if key not in _OF_ONE_RUN}
    return first | {
        "images": max(distinct_images, *(training["images"] for training in trainings)),
        "complete": all(training["complete"] for training in trainings),
        "notes": list(dict.fromkeys(notes)),
        "started_from": origins[0] if origins else None,
        "kept_step": None,
        "cost": {"seconds": round(sum(seconds_by_recipe.values()), 1)},
    }
