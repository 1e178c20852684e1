"""A run's folder, and the files in it."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from pixeldoubt.common.files import check_writable
from pixeldoubt.common.resampling import Size
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import UserError, command_line, require
from pixeldoubt.methods.fitted import FITTED, SWAG
from pixeldoubt.methods.tensor_files import DamagedError, load_tensors, save_tensors
from pixeldoubt.models.feature_cache import digest
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.probe import probe
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import changed_recipe, load_stored_recipe

Warnings = list[dict[str, Any]]
"""What went wrong in training: each has a `kind`, a `step` and a `message`."""
Seen = dict[str, frozenset[str]]
"""Hashes of the images that a run has used, for `training` and for `validation`."""
Entry = dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        return self.path / "log.jsonl"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:09d}.safetensors"

    def checkpoints(self) -> list[Path]:
        """Those that are there, oldest first."""
        return sorted(self.checkpoint(0).parent.glob("step-*.safetensors"))

    @property
    def ensemble(self) -> Path:
        """If this is there, the run has members in place of a config and weights."""
        return self.path / "ensemble.json"

    def member(self, index: int | str) -> "RunFolder":
        return RunFolder(self.path / "members" / str(index))

    @property
    def calibrations(self) -> Path:
        return self.path / "calibration"

    def snapshot(self, step: int) -> "RunFolder":
        return RunFolder(self.path / "snapshots" / f"step-{step:09d}")

    def iterate(self, step: int) -> Path:
        return self.path / SWAG / f"step-{step:09d}.safetensors"

    def extras(self) -> list[Path]:
        """The files of its scores and samplers."""
        return [x for name in (FITTED, SWAG) for x in (self.path / name).glob("*.safetensors")]

    @property
    def weights(self) -> Path:
        """Written last, so that it is there only when training has finished."""
        return self.path / "model.safetensors"

    def has_finished(self) -> bool:
        """Whether its weights are there and, if a checkpoint could make them again, whole."""
        if self.weights.exists() and self.checkpoints():
            try:
                load_tensors(self.weights)
            except DamagedError:
                return False
        return self.weights.exists()

    def check_free_for(self, recipe: Recipe) -> None:
        """Refuse unless training `recipe` here would start a run or continue its own."""
        if not self.weights.exists():
            check_writable(self.path)
        fix = "Choose another --out, or delete this one."
        if not self.config.exists():
            for file in self.log, self.weights, self.ensemble, *self.checkpoints():
                require(not file.exists(), f"{self.path} already holds {file.name}. {fix}")
            return
        try:
            # A run's own config starts with its format; a recipe that a user keeps here does not.
            is_ours = self.config.read_bytes().startswith(b"format:")
            stored = load_stored_recipe(self.config).essentials()
        except UserError:
            is_ours = False
        require(is_ours, f"{self.path} holds a config.yaml that is not of a run of ours. {fix}")
        changes = [
            f"{key} is {stored.get(key)} there and {value} here"
            for key, value in recipe.essentials().items()
            if value != stored.get(key)
        ]
        require(not changes, f"{self.path} holds a different run: {'; '.join(changes)}. {fix}")

    def with_own_splits(self, recipe: Recipe) -> Recipe:
        """Return `recipe`, changed if need be so that it splits the data as the run here does."""
        if not self.config.exists():
            return recipe
        keep_subfolders = load_stored_recipe(self.config).data.keep_subfolders
        if keep_subfolders == recipe.data.keep_subfolders:
            return recipe
        return changed_recipe(recipe, {"data.keep_subfolders": keep_subfolders})

    def save_model(
        self,
        model: Model,
        content_hash: str,
        training: dict[str, Any],
        warnings: Warnings,
        seen: Seen,
        size: Size,
    ) -> None:
        """`size` is that of an image that the network is known to take."""
        weights = model.state_dict()
        facts = {
            "id": digest(*weights.values()),
            "recipe": model.recipe.essentials(),
            "content_hash": content_hash,
            "training": training,
            "warnings": warnings,
            "inherits": True,  # `seen` has the images of any run that it started from
            "seen": {use: sorted(images) for use, images in seen.items()},
        }
        if model.recipe.model.module:
            facts["probe"] = probe(model.network, size)
        save_tensors(self.weights, weights, facts)

    def load_model(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The weights, and what `save_model` noted of them, whichever release wrote it."""
        try:
            weights, facts = load_tensors(self.weights)
        except DamagedError as error:
            fix = "Restore it. If you cannot, delete the whole run, and make it again."
            if self.checkpoints():
                again = command_line("train", self.config, "--out", self.path)
                fix = f"To make it again from the last checkpoint: {again}"
            raise UserError(f"{error} {fix}") from error
        training, is_own_data = facts["training"], "data.classes" in facts["recipe"]
        if "photo_levels" not in training:  # the upper 8 bits were all that it saw
            training["photo_levels"] = Levels()._asdict() if is_own_data else None
        if facts["recipe"]["train.start_from"] and not facts.get("inherits"):
            source = load_stored_recipe(self.config).train.start_from
            _add_ancestors(facts, RunFolder(Path(str(source))))
        return weights, facts


def _add_ancestors(facts: dict[str, Any], parent: RunFolder) -> None:
    """For weights that were stored with their own images alone."""
    with suppress(UserError, OSError):
        if load_tensors(parent.weights)[1]["id"] == facts["training"]["started_from"]["run"]:
            theirs = parent.load_model()[1]["seen"]
            facts["seen"] = {use: [*images, *theirs[use]] for use, images in facts["seen"].items()}
            return
    facts["training"]["notes"].append(
        "The run that it started from is gone, so a test image that trained that run is not found."
    )


def line_of(entry: Entry) -> str:
    return json.dumps(entry, allow_nan=False) + "\n"


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def read_log(path: Path) -> list[Entry]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or delete it.") from error
