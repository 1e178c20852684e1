"""What has been fitted to a run's weights since they were trained, in RUN/fitted."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from pixeldoubt.common.console import say
from pixeldoubt.common.precision import to_device
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.methods.tensor_files import DamagedError, load_tensors, save_tensors

FITTED, SWAG = "fitted", "swag"
State = dict[str, Tensor]


class FittedStates:
    """States by the name of their score or sampler, with its settings.

    One that is damaged, or is of other weights, counts as absent. Without a folder none is stored.
    """

    def __init__(self, folder: Path | None = None, run: str = "") -> None:
        self.folder, self._run = folder, run
        self._states: dict[str, State] = {}
        self._unstored: dict[str, Mapping[str, Tensor]] = {}

    def state(self, name: str, device: torch.device) -> State:
        """Always the same dictionary, which is empty until it is fitted."""
        if name not in self._states:
            self._states[name] = {}
            if (path := self._path(name)) and path.exists():
                with suppress(DamagedError):
                    tensors, facts = load_tensors(path)
                    if facts["run"] == self._run:
                        self._states[name] = {
                            k: to_device(x.clone(), device) for k, x in tensors.items()
                        }
        return self._states[name]

    def keep(self, name: str, found: Mapping[str, Tensor], world: World) -> None:
        """Use this state from now on, and store it if the run's folder can be written to."""
        self._states.setdefault(name, {}).update(
            {k: to_device(x, world.device) for k, x in found.items()}
        )
        if (path := self._path(name)) and world.is_main:
            self._unstored[name] = found
            try:
                self.store()
            except OSError as error:
                say(f"Cannot store {name} in {path.parent} ({error.strerror}), so it is not kept.")
        world.barrier()

    def store(self) -> None:
        """Write every state that is not on the disk yet, or raise an `OSError`."""
        for name, state in list(self._unstored.items()):
            if path := self._path(name):
                save_tensors(path, state, {"run": self._run, "name": name})
            del self._unstored[name]

    def iterates(self, count: int) -> list[State]:
        """Of SWAG, as many as training left."""
        paths = sorted((self.folder / SWAG).glob("*.safetensors")) if self.folder else []
        require(
            len(paths) == count,
            f"Training left {count} iterates in {self.folder}/{SWAG}, and {len(paths)} are there. "
            "Restore them.",
        )
        return [load_tensors(path)[0] for path in paths]

    def _path(self, name: str) -> Path | None:
        file = f"{name.partition('(')[0].partition(' ')[0]}-{hash_of(name)[:8]}.safetensors"
        return self.folder and self.folder / FITTED / file
