"""Choosing the images of a split that are kept to be looked at."""

import math
from collections.abc import Callable
from dataclasses import replace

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
        self._positions = {frame.id: position for position, frame in enumerate(frames)}
        self._typical_ids = [frame.id for frame in evenly_spaced(frames, typical)]
        self._faults: dict[str, Faults] = {}
        self._examples: dict[str, Example] = {}

    def offer(self, image_id: str, faults: Faults, make: Callable[[], Example]) -> None:
        """Keep an image if it is typical or among the most extreme so far. Only then is it made."""
        self._faults[image_id] = faults
        chosen = self._reasons_by_id()
        if image_id in chosen:
            self._examples[image_id] = replace(make(), error=faults.error)
        for dropped_id in self._faults.keys() - chosen.keys():
            del self._faults[dropped_id]
            self._examples.pop(dropped_id, None)

    def gathered(self, world: World) -> list[Example]:
        """Return the examples of all ranks, the typical ones first. Every rank must call this."""
        for faults, examples in world.gather([(self._faults, self._examples)]):
            self._faults = self._faults | faults
            self._examples = self._examples | examples
        return [
            replace(self._examples[image_id], reasons=reasons)
            for image_id, reasons in self._reasons_by_id().items()
        ]

    def _reasons_by_id(self) -> dict[str, list[str]]:
        """Return the images to keep of those that are known, each with why it is kept."""
        reasons: dict[str, list[str]] = {
            image_id: [] for image_id in self._typical_ids if image_id in self._faults
        }
        for reason, extremeness_of in _EXTREMES.items():
            candidates = []
            for image_id, faults in self._faults.items():
                extremeness = extremeness_of(faults)
                if not math.isnan(extremeness):
                    candidates.append((-extremeness, self._positions[image_id], image_id))
            for *_, image_id in sorted(candidates)[: self.extremes]:
                reasons.setdefault(image_id, []).append(reason)
        return {image_id: why or [TYPICAL] for image_id, why in reasons.items()}
