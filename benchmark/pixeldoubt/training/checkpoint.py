"""The resume state.

It needs no random state, schedule or loader position: each of those is a function of the step.
"""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from pixeldoubt.runs.tensor_files import load_tensors, save_tensors
from pixeldoubt.training.optimiser import Optimiser


@dataclass(frozen=True)
class Progress:
    content_hash: str
    """Of the training set."""
    step: int = 0
    seconds: float = 0.0
    features_computed: int = 0


def save_checkpoint(path: Path, optimiser: Optimiser, progress: Progress) -> None:
    tensors = {f"model/{name}": value for name, value in optimiser.model.state_dict().items()}
    for index, state in optimiser.adam.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    facts = {**asdict(progress), "scaler": optimiser.scaler.state_dict()}
    save_tensors(path, tensors, facts)


def load_checkpoint(path: Path, optimiser: Optimiser) -> Progress:
    tensors, facts = load_tensors(path)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        group, name = key.split("/", maxsplit=1)
        groups[group][name] = value

    optimiser.model.load_state_dict(groups.pop("model"))
    state = {int(index): values for index, values in groups.items()}
    optimiser.adam.load_state_dict(optimiser.adam.state_dict() | {"state": state})
    if scaler := facts.pop("scaler"):
        optimiser.scaler.load_state_dict(scaler)
    return Progress(**facts)
