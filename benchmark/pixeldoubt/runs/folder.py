"""A run's folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pixeldoubt.errors import UserError, require
from pixeldoubt.files import check_writable
from pixeldoubt.models.feature_cache import digest
from pixeldoubt.resampling import Size
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.probe import probe
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import load_stored_recipe
from pixeldoubt.runs.tensor_files import save_tensors

Warnings = list[dict[str, Any]]
"""What went wrong in training: each has a `kind`, a `step` and a `message`."""
Seen = dict[str, frozenset[str]]
"""Hashes of the images that a run has used, for `training` and for `validation`."""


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

    @property
    def weights(self) -> Path:
        """Written last, so that it is there only when training has finished."""
        return self.path / "model.safetensors"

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
            "seen": {use: sorted(images) for use, images in seen.items()},
        }
        if model.recipe.model.module:
            facts["probe"] = probe(model.network, size)
        save_tensors(self.weights, weights, facts)
