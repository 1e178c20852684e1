"""The tensors that scores and samplers have fitted to a network's weights after training."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from pixeldoubt.common.console import say
from pixeldoubt.common.files import cache_folder
from pixeldoubt.common.precision import to_device
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.methods.tensor_files import DamagedError, load_tensors, save_tensors

FITTED = "fitted"
"""A run's subfolder for fitted states."""
SWAG = "swag"
"""A run's subfolder for the iterates of SWAG."""
State = dict[str, Tensor]


class FittedStates:
    """The fitted states of one network, by the name and settings of their score or sampler.

    A stored state that is damaged, or was fitted to other weights, counts as absent.

    Args:
        folder: The run's folder. Without one, states are kept only in memory.
        run: The hash of the network's weights.
    """

    def __init__(self, folder: Path | None = None, run: str = "") -> None:
        self.folder = folder
        self._run = run
        self._states: dict[str, State] = {}
        self._unstored: dict[str, Mapping[str, Tensor]] = {}

    def state(self, name: str, device: torch.device) -> State:
        """Return a state. It is always the same dictionary, which is empty until it is fitted."""
        if name not in self._states:
            stored = self._load(name)
            self._states[name] = {key: to_device(x.clone(), device) for key, x in stored.items()}
        return self._states[name]

    def keep(self, name: str, state: Mapping[str, Tensor], world: World) -> None:
        """Use a new state from now on, and store it if the run's folder can be written to.

        Every rank must call this.
        """
        on_device = {key: to_device(tensor, world.device) for key, tensor in state.items()}
        self._states.setdefault(name, {}).update(on_device)
        if self.folder is not None and world.is_main:
            self._unstored[name] = state
            try:
                self.store()
            except OSError as error:
                place = self.folder / FITTED
                say(f"Cannot store {name} in {place} ({error.strerror}), so it is not kept.")
        world.barrier()

    def store(self) -> None:
        """Write every state that is not on the disk yet, or raise an `OSError`."""
        for name, state in list(self._unstored.items()):
            save_tensors(self._path(name), state, {"run": self._run, "name": name})
            del self._unstored[name]

    def iterates(self, count: int) -> list[State]:
        """Return the iterates of SWAG, which must be as many as training left."""
        paths = sorted((self.folder / SWAG).glob("*.safetensors")) if self.folder else []
        require(
            len(paths) == count,
            f"Training left {count} iterates in {self.folder}/{SWAG}, and {len(paths)} are there. "
            "Restore them.",
        )
        return [load_tensors(path)[0] for path in paths]

    def _load(self, name: str) -> State:
        if self.folder is None or not self._path(name).exists():
            return {}
        try:
            tensors, facts = load_tensors(self._path(name))
        except DamagedError:
            return {}
        return tensors if facts["run"] == self._run else {}

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        first_word = re.split(r"[( ]", name)[0]
        return self.folder / FITTED / f"{first_word}-{hash_of(name)[:8]}.safetensors"


def cached_states(key: str) -> FittedStates:
    """Return the states in the user's cache folder for a network and the data that it is fitted on.

    Args:
        key: A hash of all that decides the fits, apart from their own settings.
    """
    return FittedStates(cache_folder() / "networks" / key, key)
