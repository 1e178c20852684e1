"""The resume state: one file that holds all of it.

The schedule, the loader's position and every rank's random state are functions of the seed and the
step, so the step stands for them. That is also why a run can resume on another number of ranks.
"""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.console import say
from pixeldoubt.errors import UserError
from pixeldoubt.methods.tensor_files import DamagedError, load_tensors, save_tensors
from pixeldoubt.runs import RunFolder
from pixeldoubt.training.optimiser import Optimiser


@dataclass
class Progress:
    content_hash: str
    """Of the training and validation splits."""
    started_from: dict[str, Any] | None = None
    lineage: dict[str, Any] | None = None
    """The fields of a `Lineage`."""
    step: int = 0
    seconds: float = 0.0
    features_computed: int = 0
    jobs: list[dict[str, Any]] = field(default_factory=list)
    """The code and hardware of each stretch of steps, where they differ from the one before."""
    knows_background_spellings: bool = False
    """False in a run that began when only the name `background` was left out of the Dice loss."""


@dataclass
class Checkpoint:
    progress: Progress
    log: str = ""
    best: dict[str, Tensor] = field(default_factory=dict)
    """All that training changes in the model, as it was at the best validation so far."""


class Checkpoints:
    """A run's newest checkpoint, and the good one before it."""

    def __init__(self, folder: RunFolder, optimiser: Optimiser) -> None:
        self._folder, self._optimiser = folder, optimiser
        self._newest: Path | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        optimiser = self._optimiser
        groups = {
            "model": optimiser.model.state_dict(),
            "best": checkpoint.best,
            "log": {
                "text": torch.frombuffer(bytearray(checkpoint.log, "utf-8"), dtype=torch.uint8)
            },
            **optimiser.rule.state_dict()["state"],
        }
        tensors = {f"{g}/{name}": x for g, group in groups.items() for name, x in group.items()}
        facts = {**asdict(checkpoint.progress), "scaler": optimiser.scaler.state_dict()}
        path = self._folder.checkpoint(checkpoint.progress.step)
        save_tensors(path, tensors, facts)
        previous, self._newest = self._newest, path
        self.prune(keep=previous)

    def prune(self, keep: Path | None = None) -> None:
        for path in set(self._folder.checkpoints()) - {self._newest, keep}:
            path.unlink()

    def restore(self) -> Checkpoint | None:
        """Load the newest one that is whole into the optimiser and its model, if there is any."""
        paths = self._folder.checkpoints()
        for path in reversed(paths):
            try:
                tensors, facts = load_tensors(path)
            except DamagedError:
                continue
            for newer in paths[paths.index(path) + 1 :]:
                say(f"{newer} is damaged. Falling back to {path.name}.")
            self._newest = path
            return self._load(tensors, facts)
        if paths:
            raise UserError(
                f"Every checkpoint in {paths[0].parent} is damaged. Restore one, or delete them "
                "to train from the first step."
            )
        return None

    def _load(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> Checkpoint:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            group, name = key.split("/", maxsplit=1)
            groups[group][name] = value.clone()  # or the file would stay mapped after its deletion

        optimiser = self._optimiser
        optimiser.model.load_state_dict(groups["model"])
        state = {int(index): values for index, values in groups.items() if index.isdigit()}
        optimiser.rule.load_state_dict(optimiser.rule.state_dict() | {"state": state})
        if scaler := facts.pop("scaler"):
            optimiser.scaler.load_state_dict(scaler)
        log = groups["log"]["text"].numpy().tobytes().decode()
        return Checkpoint(Progress(**facts), log, groups["best"])
