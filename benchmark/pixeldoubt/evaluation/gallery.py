"""Choosing the images of a split that are kept to be looked at."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from pixeldoubt.data import Frame
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.metrics.base import Faults

TYPICAL = "typical"
WORST = "worst"
_EXTREMES: dict[str, Callable[[Faults], float]] = {
    WORST: lambda faults: faults.error,
    "confidently wrong": lambda faults: faults.confident or math.nan,
    "best": lambda faults: -faults.error,
}
"""For each kind of extreme image, how extreme an image is. NaN rules the image out."""


class Gallery:
    """The typical and the extreme images of a split. Only those chosen so far are in memory.

    Args:
        typical: How many images to keep at even steps through the split.
        extremes: How many to keep of the worst, of the best and of the most confidently wrong.
    """

    def __init__(self, frames: list[Frame], typical: int, extremes: int = 0) -> None:
        self.extremes = extremes
        self._frames = frames
        self._positions = {frame.id: position for position, frame in enumerate(frames)}
        self._typical_ids = [frame.id for frame in evenly_spaced(frames, typical)]
        self._faults: dict[str, Faults] = {}
        self._examples: dict[str, Example] = {}

    def wants(self, image_id: str, faults: Faults) -> bool:
        """Return whether an image is typical, or would be among the most extreme so far."""
        return image_id in self._reasons_by_id(self._faults | {image_id: faults})

    def add(self, image_id: str, faults: Faults, example: Example | None) -> None:
        """Add an image, with its example if that was made, and drop those that it displaces."""
        self._faults[image_id] = faults
        if example is not None:
            self.supply(example)
        for dropped_id in self._faults.keys() - self._reasons_by_id(self._faults).keys():
            del self._faults[dropped_id]
            self._examples.pop(dropped_id, None)

    def lacking(self, world: World) -> set[str]:
        """Return this rank's images that will be shown and have no example yet.

        Every rank must call this, after its last `add`.
        """
        shown = self._reasons_by_id(self._faults_of_all(world))
        return (shown.keys() & self._faults.keys()) - self._examples.keys()

    def supply(self, example: Example) -> None:
        """Keep the example of an image that has been added."""
        self._examples[example.id] = replace(example, error=self._faults[example.id].error)

    def gathered(self, world: World) -> list[Example]:
        """Return the examples of all ranks, the typical ones first. Every rank must call this."""
        own = {
            image_id: self._with_unknown(example) for image_id, example in self._examples.items()
        }
        examples: dict[str, Example] = {}
        for of_rank in world.gather([own]):
            examples |= of_rank
        return [
            replace(examples[image_id], reasons=reasons)
            for image_id, reasons in self._reasons_by_id(self._faults_of_all(world)).items()
        ]

    def _with_unknown(self, example: Example) -> Example:
        """Return an example with its unknown objects. An image that is all unknown has none."""
        unseen = self._frames[self._positions[example.id]].read().unseen
        if unseen is None or unseen.all():
            return example
        thinned = unseen[:: example.step, :: example.step]
        return replace(example, unknown=torch.from_numpy(thinned.copy()))

    def _faults_of_all(self, world: World) -> dict[str, Faults]:
        faults: dict[str, Faults] = {}
        for of_rank in world.gather([self._faults]):
            faults |= of_rank
        return faults

    def _reasons_by_id(self, known: Mapping[str, Faults]) -> dict[str, list[str]]:
        """Return the images to keep of those that are known, each with why it is kept."""
        reasons: dict[str, list[str]] = {
            image_id: [] for image_id in self._typical_ids if image_id in known
        }
        for reason, extremeness_of in _EXTREMES.items():
            candidates = []
            for image_id, faults in known.items():
                extremeness = extremeness_of(faults)
                if not math.isnan(extremeness):
                    candidates.append((-extremeness, self._positions[image_id], image_id))
            for *_, image_id in sorted(candidates)[: self.extremes]:
                reasons.setdefault(image_id, []).append(reason)
        return {image_id: why or [TYPICAL] for image_id, why in reasons.items()}
