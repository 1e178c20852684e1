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
from pixeldoubt.options.method_kinds import RUN_ENSEMBLE, RUN_LOG, RUN_WEIGHTS
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.probe import probe
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import changed_recipe, load_stored_recipe

Warnings = list[dict[str, Any]]
"""What went wrong in training: each has a `kind`, a `step` and a `message`."""
Seen = dict[str, frozenset[str]]
"""Hashes of the images that a run has used, for `training` and for `validation`."""
Entry = dict[str, Any]
"""What the log says of one step."""


@dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files, with the reading and writing of its weights."""

    path: Path

    @property
    def config(self) -> Path:
        """The resolved recipe."""
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        """A line of JSON for each step of training."""
        return self.path / RUN_LOG

    def checkpoint(self, step: int) -> Path:
        """Return the file of the resume state after a step."""
        return self.path / "checkpoints" / f"step-{step:09d}.safetensors"

    def checkpoints(self) -> list[Path]:
        """Return the resume states that are there, oldest first."""
        return sorted(self.checkpoint(0).parent.glob("step-*.safetensors"))

    @property
    def ensemble(self) -> Path:
        """The list of members, which an ensemble has in place of a config and weights."""
        return self.path / RUN_ENSEMBLE

    def member(self, index: int | str) -> "RunFolder":
        """Return the folder of an ensemble's copy of a member."""
        return RunFolder(self.path / "members" / str(index))

    @property
    def calibrations(self) -> Path:
        """The folder of what `calibrate` has stored."""
        return self.path / "calibration"

    def snapshot(self, step: int) -> "RunFolder":
        """Return the folder of the run that was kept after a step."""
        return RunFolder(self.path / "snapshots" / f"step-{step:09d}")

    def iterate(self, step: int) -> Path:
        """Return the file of SWAG's iterate after a step."""
        return self.path / SWAG / f"step-{step:09d}.safetensors"

    def extras(self) -> list[Path]:
        """Return the files of fitted scores and samplers."""
        fitted = (self.path / FITTED).glob("*.safetensors")
        iterates = (self.path / SWAG).glob("*.safetensors")
        return [*fitted, *iterates]

    @property
    def weights(self) -> Path:
        """The trained weights. They are written last, so they show that training has finished."""
        return self.path / RUN_WEIGHTS

    def has_finished(self) -> bool:
        """Whether the weights are there. Damaged ones count as absent if there is a checkpoint."""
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
        resume = command_line("train", self.config, "--out", self.path)
        require(
            not changes,
            f"{self.path} holds a different run: {'; '.join(changes)}. {fix} "
            f"To go on with it as it was: {resume}",
        )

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
        """Write the trained weights, with the facts that opening and evaluating the run need.

        Args:
            size: The size of an image that the network is known to take, for its probe.
        """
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
        """Return the weights and the facts of `save_model`, whichever release wrote them."""
        try:
            weights, facts = load_tensors(self.weights)
        except DamagedError as error:
            fix = "Restore it. If you cannot, delete the whole run, and make it again."
            if self.checkpoints():
                again = command_line("train", self.config, "--out", self.path)
                fix = f"To make it again from the last checkpoint: {again}"
            raise UserError(f"{error} {fix}") from error
        training = facts["training"]
        if "photo_levels" not in training:
            # The first release read the upper 8 bits of a 16-bit photo, as default levels do.
            is_own_data = "data.classes" in facts["recipe"]
            training["photo_levels"] = Levels()._asdict() if is_own_data else None
        if facts["recipe"]["train.start_from"] and not facts.get("inherits"):
            source = load_stored_recipe(self.config).train.start_from
            _add_ancestors(facts, RunFolder(Path(str(source))))
        return weights, facts


def _add_ancestors(facts: dict[str, Any], parent: RunFolder) -> None:
    """Add the images of the run that this one started from, which the first release left out."""
    with suppress(UserError, OSError):
        _, stored = load_tensors(parent.weights)
        if stored["id"] == facts["training"]["started_from"]["run"]:
            _, parent_facts = parent.load_model()
            for use, images in facts["seen"].items():
                images += parent_facts["seen"][use]
            return
    facts["training"]["notes"].append(
        "The run that it started from is gone, so a test image that trained that run is not found."
    )


def line_of(entry: Entry) -> str:
    """Return an entry as a line of the log."""
    return json.dumps(entry, allow_nan=False) + "\n"


def finite_or_none(value: float) -> float | None:
    """Return the value, or None for NaN and infinity, which JSON lacks."""
    return value if math.isfinite(value) else None


def read_log(path: Path) -> list[Entry]:
    """Return the entries of a log."""
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or delete it.") from error
