"""The finished images of a job, kept in its output folder so that the job can go on after a kill.

Three checks keep other work out. A pass over the images has a folder that is named by a hash of
the method, the flags and the code. Each image's entry holds a hash of what was read for that image.
And because no hash sees all of a user's method, some finished images are predicted again.
"""

import inspect
import math
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

import pixeldoubt
from pixeldoubt.common.console import say
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.user_code import code_hashes, file_hash
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.value_files import bytes_of, read_value
from pixeldoubt.inference import Prediction
from pixeldoubt.likelihoods.distributions import at_least_float32
from pixeldoubt.methods import PreparedMethod

T = TypeVar("T")

PROGRESS = ".pixeldoubt-progress"
"""The hidden folder, in an output folder, that has a subfolder for each unfinished job."""
EVALUATION = "evaluation"
"""The name of the job that makes a folder's record."""

_EXCERPT_SIDE = 32
_RELATIVE_ROUNDING = 1e-4
"""How far another device or number of threads may move a map, as a share of its largest value."""


class Entry(NamedTuple):
    """What is saved of one finished image."""

    inputs: str
    """A hash of all that was read for the image."""
    excerpts: list[Tensor]
    """A few values of each of its maps, by which to recognise the method."""
    seconds: float
    """Its share of the job's time."""
    value: Any


class Progress:
    """The saved work of one job. Without an output folder, it saves nothing.

    Args:
        job: Tells the job from others that write to the same folder.
        key: What the work depends on, apart from the prepared method and the images.

    Attributes:
        recalled_seconds: The time that earlier commands have spent on the work that was taken over.
    """

    def __init__(self, out: Path | None = None, job: str = EVALUATION, key: str = "") -> None:
        self.folder = None if out is None else out / PROGRESS / job
        self.recalled_seconds = 0.0
        self._key = key

    def journal(
        self, name: str, method: PreparedMethod, world: World, *key: object
    ) -> "Journal | None":
        """Return the journal of one pass over some images, or None if nothing is saved.

        Args:
            name: Tells the pass from the job's other passes.
            key: Whatever else the pass depends on. Each part must have a stable `repr`.
        """
        if self.folder is None:
            return None
        work = hash_of(self._key, _own_code_hash(), _method_hash(method), repr(key))
        return Journal(self, self.folder / hash_of(name) / work, world)

    def clear(self) -> None:
        """Delete the saved work, once the job's own files are written."""
        if self.folder is None:
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # It may hold another job.
            self.folder.parent.rmdir()


class Journal:
    """One pass over some images, with a file for each image that is finished.

    The files do not depend on the rank that wrote them. A file that a kill or a full disk has cut
    off fails its checksum, and that image alone is done again. No fsync is needed.
    """

    def __init__(self, progress: Progress, folder: Path, world: World) -> None:
        self._progress = progress
        self._folder = folder
        self._world = world
        self._finished: set[str] = set()
        self._bytes_written = 0
        self._has_warned = False
        self._last_saved = time.perf_counter()

    def resume(
        self,
        description: str,
        image_ids: Sequence[str],
        inputs_of: Callable[[str], str],
        maps_of: Callable[[str], Iterable[Tensor]],
    ) -> None:
        """Take over the saved images that are still valid. Every rank must call this, once.

        Args:
            description: Names the pass in a message.
            image_ids: This rank's images.
            inputs_of: Returns the hash that an image's entry must have as its `inputs`.
            maps_of: Predicts an image again, and returns the maps that `save` would be given.
        """
        seconds = {}
        for image_id in image_ids:
            entry = self._read(image_id)
            if entry is not None and entry.inputs == inputs_of(image_id):
                seconds[image_id] = entry.seconds
        is_same = all(
            self._matches_saved(image_id, maps_of) for image_id in spot_checks(list(seconds))
        )

        world = self._world
        finished_seconds = world.gather([list(seconds.values())])
        finished_count = sum(len(of_rank) for of_rank in finished_seconds)
        image_count = sum(world.gather([len(image_ids)]))
        place = self._progress.folder
        if world.greatest(not is_same):
            say(f"{description}: starting anew. The method no longer gives what {place} holds.")
            shutil.rmtree(self._folder, ignore_errors=True)
            world.barrier()  # so that no rank deletes what another has just saved
        elif finished_count:
            say(f"{description}: resuming, with {finished_count} of {image_count} images done.")
            self._finished = set(seconds)
            self._progress.recalled_seconds += sum(sum(of_rank) for of_rank in finished_seconds)
        elif any(other != self._folder for other in self._folder.parent.glob("*")):
            say(f"{description}: starting anew. {place} was saved with other flags or code.")
        self._last_saved = time.perf_counter()

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._finished

    def recall(self, image_id: str) -> Any:
        """Return the saved value of an image that `resume` has taken over, or else None."""
        entry = self._read(image_id) if image_id in self._finished else None
        return None if entry is None else entry.value

    def save(self, image_id: str, inputs: str, maps: Iterable[Tensor], value: Any) -> None:
        """Save a finished image. If that fails, the job goes on without the entry."""
        now = time.perf_counter()
        seconds = (now - self._last_saved) / self._world.size
        self._last_saved = now
        entry = Entry(inputs, excerpts_of(maps), seconds, value)
        try:
            self._write(self._path_of(image_id), bytes_of(entry))
        except (OSError, TypeError) as error:
            if not self._has_warned:
                say(f"Cannot save progress ({error}). After a kill, unsaved images are done again.")
            self._has_warned = True

    def _write(self, path: Path, content: bytes) -> None:
        """Write a file, but leave at least as much of the disk free as the journal takes."""
        self._folder.mkdir(parents=True, exist_ok=True)
        free_after = shutil.disk_usage(self._folder).free - len(content)
        if free_after < (self._bytes_written + len(content)) * self._world.size:
            raise OSError(f"the disk of {self._progress.folder} is nearly full")
        try:
            path.write_bytes(content)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._bytes_written += len(content)

    def _read(self, image_id: str) -> Entry | None:
        stored = read_value(self._path_of(image_id))
        return None if stored is None else Entry(*stored)

    def _matches_saved(self, image_id: str, maps_of: Callable[[str], Iterable[Tensor]]) -> bool:
        entry = self._read(image_id)
        return entry is not None and are_alike(entry.excerpts, excerpts_of(maps_of(image_id)))

    def _path_of(self, image_id: str) -> Path:
        return self._folder / hash_of(image_id)


def spot_checks(finished: Sequence[T]) -> list[T]:
    """Return the finished images to predict again: the middle one and the last."""
    indices = {len(finished) // 2, len(finished) - 1} if finished else set()
    return [finished[index] for index in sorted(indices)]


def are_alike(stored: Sequence[Tensor], fresh: Sequence[Tensor]) -> bool:
    """Return whether two results of `excerpts_of` differ by no more than rounding."""
    if len(stored) != len(fresh):
        return False
    for old, new in zip(stored, fresh, strict=True):
        if old.shape != new.shape:
            return False
        largest = float(old.abs().nan_to_num(0, posinf=0).max()) if old.numel() else 0.0
        tolerance = _RELATIVE_ROUNDING * largest
        if not torch.allclose(old.double(), new.double(), rtol=0, atol=tolerance, equal_nan=True):
            return False
    return True


def source_hash(given: Any) -> str:
    """Return a hash of the source files behind a method that is given as a Python object.

    They are the files of its class, and of the functions and the networks among its attributes.
    """
    definitions = {type(given)}
    for part in given, *getattr(given, "__dict__", {}).values():
        if isinstance(part, nn.Module):
            definitions.update(type(module) for module in part.modules())
        elif inspect.isfunction(part):
            definitions.add(part)  # type: ignore[arg-type]
    hashes = set()
    for definition in definitions:
        with suppress(TypeError, OSError):  # It is built in, or was typed into a notebook.
            hashes.add(file_hash(Path(inspect.getfile(definition))))
    return hash_of(*sorted(hashes))


def maps_to_compare(prediction: Prediction) -> list[Tensor]:
    """Return the maps by which to check that a method is unchanged.

    The total stands in for the epistemic map, which may be so small that it is all rounding.
    """
    planes = prediction.planes
    if "epistemic" in planes and "aleatoric" in planes:
        planes["epistemic"] = prediction.total
    return list(planes.values())


def excerpts_of(maps: Iterable[Tensor]) -> list[Tensor]:
    """Return each map's values on a coarse grid, and the mean of all its absolute values."""
    excerpts = []
    for plane in maps:
        step = max(math.ceil(max(plane.shape) / _EXCERPT_SIDE), 1)
        grid = plane[(slice(None, None, step),) * plane.ndim]
        excerpts.append(grid.cpu().double())
        excerpts.append(at_least_float32(plane).abs().mean().nan_to_num().cpu())
    return excerpts


def _method_hash(method: PreparedMethod) -> str:
    """Return a hash of a method, with its sampling and all that has been fitted for it."""
    info = method.info
    signature = method.signature
    parts = [
        (signature.samples, signature.missing, signature.score_names, signature.classes),
        (info.seed, info.device.type, info.scores, info.novelty, info.cache_key),
        method.additions,
        code_hashes(info.plugins),
    ]
    # The identity of stored predictions changes with any one file. Each entry knows its own file.
    if not info.is_precomputed:
        parts.append((signature.identity, signature.definition))
    return hash_of(repr(parts))


@cache
def _own_code_hash() -> str:
    """Return a hash of pixeldoubt's source, which in a checkout may change under one version."""
    sources = sorted(Path(pixeldoubt.__file__).parent.rglob("*.py"))
    return hash_of(str(torch.__version__), np.__version__, *(file_hash(path) for path in sources))
