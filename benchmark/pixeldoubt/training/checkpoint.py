"""Checkpoints. Each is one file that holds all that is needed to resume a run.

The schedule, the loader's position and every rank's random state are functions of the seed and the
step, so the step stands for them. That is also why a run can resume on another number of ranks.

A file's tensors are named `group/name`. The groups are `model`, `best`, `log`, and the index of
each parameter that the optimiser has a state for.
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
    """How far a run has come, and what it began with. The names are keys of a checkpoint file."""

    content_hash: str
    """A hash of the training and validation splits."""
    started_from: dict[str, Any] | None = None
    """What the record says of the run whose weights this one started from."""
    lineage: dict[str, Any] | None = None
    """The fields of a `Lineage`."""
    step: int = 0
    """The last step that has been taken."""
    seconds: float = 0.0
    """The time that all of the run's jobs have taken."""
    features_computed: int = 0
    """The number of images whose features were not in the cache, and had to be computed."""
    jobs: list[dict[str, Any]] = field(default_factory=list)
    """The code and hardware of each stretch of steps, where they differ from the one before."""
    knows_background_spellings: bool = False
    """False in a run that began when only the name `background` was left out of the Dice loss."""


@dataclass
class Checkpoint:
    """What a checkpoint holds besides the states of the model and the optimiser."""

    progress: Progress
    log: str = ""
    """The text of the log, up to and including the checkpoint's step."""
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    """All that training changes in the model, as it was at the best validation so far."""


class Checkpoints:
    """A run's checkpoint files. The newest is kept, and so is the good one before it."""

    def __init__(self, folder: RunFolder, optimiser: Optimiser) -> None:
        self._folder = folder
        self._optimiser = optimiser
        self._newest: Path | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, with the current states of the optimiser and its model."""
        optimiser = self._optimiser
        log_bytes = torch.frombuffer(bytearray(checkpoint.log, "utf-8"), dtype=torch.uint8)
        groups = {
            "model": optimiser.model.state_dict(),
            "best": checkpoint.best_weights,
            "log": {"text": log_bytes},
            **optimiser.rule.state_dict()["state"],
        }
        tensors = {}
        for group_name, group in groups.items():
            for name, tensor in group.items():
                tensors[f"{group_name}/{name}"] = tensor
        facts = {**asdict(checkpoint.progress), "scaler": optimiser.scaler.state_dict()}

        path = self._folder.checkpoint(checkpoint.progress.step)
        save_tensors(path, tensors, facts)
        previous = self._newest
        self._newest = path
        self.prune(keep=previous)

    def prune(self, keep: Path | None = None) -> None:
        """Delete every checkpoint but the newest and `keep`."""
        for path in self._folder.checkpoints():
            if path not in (self._newest, keep):
                path.unlink()

    def restore(self) -> Checkpoint | None:
        """Load the newest undamaged checkpoint into the optimiser and its model, and return it.

        Return None if the run has no checkpoints.
        """
        paths = self._folder.checkpoints()
        if not paths:
            return None
        damaged_paths = []
        for path in reversed(paths):
            try:
                tensors, facts = load_tensors(path)
            except DamagedError:
                damaged_paths.append(path)
                continue
            for damaged in reversed(damaged_paths):
                say(f"{damaged} is damaged. Falling back to {path.name}.")
            self._newest = path
            return self._load(tensors, facts)
        raise UserError(
            f"Every checkpoint in {paths[0].parent} is damaged. Restore one, or delete them "
            "to train from the first step."
        )

    def _load(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> Checkpoint:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group_name, name = key.split("/", maxsplit=1)
            # A copy, or the file would stay mapped into memory after its deletion.
            groups[group_name][name] = tensor.clone()

        optimiser = self._optimiser
        optimiser.model.load_state_dict(groups["model"])
        parameter_states = {int(name): group for name, group in groups.items() if name.isdigit()}
        optimiser.rule.load_state_dict(optimiser.rule.state_dict() | {"state": parameter_states})
        scaler_state = facts.pop("scaler")
        if scaler_state:  # It is empty unless the run trained in float16.
            optimiser.scaler.load_state_dict(scaler_state)

        log = groups["log"]["text"].numpy().tobytes().decode()
        return Checkpoint(Progress(**facts), log, best_weights=groups["best"])
