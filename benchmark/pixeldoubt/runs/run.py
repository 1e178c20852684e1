"""A run's folder, and the finished run in it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pixeldoubt.data import Photo, read_photo
from pixeldoubt.distributed import choose_device
from pixeldoubt.errors import UserError, require
from pixeldoubt.files import check_writable
from pixeldoubt.inference import Prediction
from pixeldoubt.models.feature_cache import digest
from pixeldoubt.runs.log import Entry, read_log
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import load_stored_recipe
from pixeldoubt.runs.tensor_files import load_tensors, save_tensors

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
            for file in self.log, self.weights, *self.checkpoints():
                require(not file.exists(), f"{self.path} already holds a {file.name}. {fix}")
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
    ) -> None:
        weights = model.state_dict()
        facts = {
            "id": digest(*weights.values()),
            "recipe": model.recipe.essentials(),
            "content_hash": content_hash,
            "training": training,
            "warnings": warnings,
            "seen": {use: sorted(images) for use, images in seen.items()},
        }
        save_tensors(self.weights, weights, facts)


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model
    id: str
    """A hash of the weights."""
    training: dict[str, Any]
    """What it was trained on, with what code, and at what cost."""
    warnings: Warnings
    seen: Seen

    @property
    def recipe(self) -> Recipe:
        return self.model.recipe

    @property
    def pretrained(self) -> bool:
        """Whether it descends from an encoder's published weights."""
        origin = self.training["started_from"]
        return origin["pretrained"] if origin else self.recipe.model.pretrained

    def log(self) -> list[Entry]:
        """An entry for each step of training; none if the run was copied without its log."""
        path = RunFolder(self.folder).log
        return read_log(path) if path.exists() else []

    def predict(
        self, image: Photo | Path | str, samples: int | None = None, key: str = ""
    ) -> Prediction:
        """The maps of an image of any size, at that size.

        Args:
            image: A file, or RGB bytes of shape (H, W, 3).
            samples: T; by default the recipe's.
            key: The image's id. With the run's seed, it decides the random draws.
        """
        photo = read_photo(Path(image)) if isinstance(image, Path | str) else image
        require(
            photo.dtype == "uint8" and photo.ndim == 3 and photo.shape[2] == 3,
            f"An image must be uint8 RGB of shape (H, W, 3), not {photo.dtype} {photo.shape}.",
        )
        prediction = self.model.predictor(samples)(self.model.input(photo), key)
        return prediction.maps((photo.shape[0], photo.shape[1]))


def load_run(path: Path | str, device: torch.device | str | None = None) -> Run:
    """Open a finished run, by default on a GPU if there is one. Nothing is downloaded."""
    folder = RunFolder(Path(path))
    require(
        folder.config.is_file(),
        f"{path} is not a run: it has no config.yaml. Give the folder that was train's --out.",
    )
    require(
        folder.weights.is_file(),
        f"{path} has not finished training. Give the same train command again to resume it.",
    )
    weights, facts = load_tensors(folder.weights)
    recipe = load_stored_recipe(folder.config)
    require(
        facts["recipe"].items() <= recipe.essentials().items(),
        f"{folder.config} is not the recipe that these weights were trained with. Undo the edit.",
    )
    model = Model(recipe, download=False)
    model.load_state_dict(weights)
    model.to(device or choose_device()).eval()
    seen = {use: frozenset(images) for use, images in facts["seen"].items()}
    return Run(folder.path, model, facts["id"], facts["training"], facts["warnings"], seen)
