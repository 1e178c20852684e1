"""Which of a split's images are kept to be looked at."""

import math
from collections.abc import Callable
from dataclasses import replace

from pixeldoubt.data import Frame
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.metrics.base import Faults

TYPICAL, WORST = "typical", "worst"
_EXTREMES: dict[str, Callable[[Faults], float]] = {
    WORST: lambda faults: faults.error,
    "confidently wrong": lambda faults: faults.confident or math.nan,
    "best": lambda faults: -faults.error,
}


class Gallery:
    """So many at even steps, and `extremes` of each kind. It holds no others on the way."""

    def __init__(self, frames: list[Frame], typical: int, extremes: int = 0) -> None:
        self.extremes, self._places = extremes, {frame.id: i for i, frame in enumerate(frames)}
        self._typical = [frame.id for frame in evenly_spaced(frames, typical)]
        self._faults: dict[str, Faults] = {}
        self._kept: dict[str, Example] = {}

    def offer(self, key: str, faults: Faults, make: Callable[[], Example]) -> None:
        self._faults[key] = faults
        reasons = self._reasons()
        if key in reasons:
            self._kept[key] = replace(make(), error=faults.error)
        self._faults = {key: x for key, x in self._faults.items() if key in reasons}
        self._kept = {key: self._kept[key] for key in self._faults}

    def gathered(self, world: World) -> list[Example]:
        """Of all the ranks: the typical ones, and then the others."""
        for faults, kept in world.gather([(self._faults, self._kept)]):
            self._faults, self._kept = self._faults | faults, self._kept | kept
        return [replace(self._kept[key], reasons=x) for key, x in self._reasons().items()]

    def _reasons(self) -> dict[str, list[str]]:
        reasons = {key: list[str]() for key in self._typical if key in self._faults}
        for reason, merit in _EXTREMES.items():
            ranks = {k: (-merit(x), self._places[k]) for k, x in self._faults.items()}
            known = (key for key in ranks if not math.isnan(ranks[key][0]))
            for key in sorted(known, key=ranks.__getitem__)[: self.extremes]:
                reasons.setdefault(key, []).append(reason)
        return {key: found or [TYPICAL] for key, found in reasons.items()}
