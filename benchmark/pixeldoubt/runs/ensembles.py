"""An ensemble as a run: a folder with a copy of each member. A run of either kind opens here."""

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
    folder, sources = RunFolder(Path(out)), [RunFolder(Path(run)) for run in runs]
    for source in sources:
        require(
            not source.ensemble.exists(),
            f"{source.path} is an ensemble itself. List its members: {source.member('*').path}",
        )
    members = [load_single(source, "cpu") for source in sources]
    _check_fit(members, dropout)
    listing = {
        "format": FORMAT,
        "name": name or _name(members),
        "dropout": dropout and members[0].uses_dropout,
        "members": [member.id for member in members],
    }
    check_writable(folder.path)
    with locked(folder.path):
        remove_leftovers(folder.path)
        _check_free_for(folder, listing)
        write_json(folder.ensemble, listing)  # first, so that the same command can finish the job
        for index, source in enumerate(sources):
            for theirs in source.config, *source.extras(), source.weights:
                ours = folder.member(index).path / theirs.relative_to(source.path)
                with atomic_write(ours, durable=True) as temporary:
                    shutil.copyfile(theirs, temporary)
    return load_ensemble(folder, "cpu")


def load_ensemble(folder: RunFolder, device: torch.device | str) -> Run:
    fix = "Delete the ensemble, and make it again."
    with reading_json(folder.ensemble, FORMAT, fix) as listing:
        name, dropout, ids = str(listing["name"]), listing["dropout"], list(listing["members"])
        require(bool(ids), f"{folder.ensemble} lists no members. {fix}")
    members = []
    for index, expected in enumerate(ids):
        copy = folder.member(index)
        require(copy.weights.is_file(), f"{copy.weights} is missing. {fix}")
        members.append(load_single(copy, device))
        require(members[-1].id == expected, f"{copy.path} is not the member that it was. {fix}")
    first = members[0]
    seen = {use: frozenset().union(*(x.seen[use] for x in members)) for use in first.seen}
    return Run(
        folder.path,
        tuple(member.model for member in members),
        hash_of(*ids, dropout),
        replace(first.recipe, name=name),
        _training(members, len(seen["training"])),
        [
            warning | {"message": f"Member {index}: {warning['message']}"}
            for index, member in enumerate(members)
            for warning in member.warnings
        ],
        seen,
        pretrained=any(member.pretrained for member in members),
        uses_dropout=bool(dropout),
        members=tuple(members),
    )


def _check_fit(members: Sequence[Run], dropout: bool) -> None:
    first, expected = members[0], _form(members[0])
    for index, member in enumerate(members):
        for what, value in _form(member).items():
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


def _form(run: Run) -> dict[str, Any]:
    """What the members of an ensemble must share."""
    recipe, spec = run.recipe, run.recipe.spec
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


def _name(members: Sequence[Run]) -> str:
    recipes = " + ".join(dict.fromkeys(member.recipe.name for member in members))
    kind = " snapshots" if all(map(_is_snapshot, members)) else ""
    return f"{recipes}, ensemble of {len(members)}{kind}"


def _is_snapshot(run: Run) -> bool:
    return bool(run.training.get("is_snapshot"))


def _training(members: Sequence[Run], distinct_images: int) -> dict[str, Any]:
    """The first member's facts, but for those that add up over all."""
    each = [member.training for member in members]
    seconds: dict[str, float] = {}  # the snapshots of one run cost as much as the last of them
    for member in members:
        key = json.dumps(member.recipe.essentials())
        seconds[key] = max(seconds.get(key, 0), member.training["cost"]["seconds"])
    return {key: value for key, value in each[0].items() if key not in _OF_ONE_RUN} | {
        "images": max(distinct_images, *(x["images"] for x in each)),
        "complete": all(x["complete"] for x in each),
        "notes": list(dict.fromkeys(note for x in each for note in x["notes"])),
        "started_from": next((x["started_from"] for x in each if x["started_from"]), None),
        "kept_step": None,
        "cost": {"seconds": round(sum(seconds.values()), 1)},
    }
