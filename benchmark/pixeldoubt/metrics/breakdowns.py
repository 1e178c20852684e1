"""Where the uncertainty lies: by boundary, object size, depth, noise, class and rarity."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixeldoubt.metrics.pixels import Measure, Pixels, Reduced
from pixeldoubt.metrics.reductions import later
from pixeldoubt.metrics.strata import SHARE_NAMES, SHARES, Strata
from pixeldoubt.metrics.sums import Statistics, ratios

BREAKDOWNS = "breakdowns"
"""The name by which all these metrics are chosen."""
STRATA = "strata/"
"""How the names of these statistics begin."""


class Breakdowns(Measure):
    """Means within strata, named `<quantity>/<breakdown>/<stratum>`, and each one's `share`.

    Args:
        class_shares: Of the valid training pixels. With them, classes are grouped by `rarity` too.
    """

    def __init__(
        self,
        quantities: Sequence[str],
        strata: Mapping[str, Strata],
        class_shares: Sequence[float] = (),
    ) -> None:
        self.quantities, self.strata = quantities, strata
        self._rarities = np.eye(len(SHARE_NAMES), dtype=int)[np.digitize(class_shares, SHARES)]
        names = {name: each.names for name, each in strata.items()}
        if len(class_shares):
            names |= {"rarity": SHARE_NAMES, "class": names.pop("class")}
        self._metrics = {
            (quantity, name): [f"{quantity}/{name}/{stratum}" for stratum in each]
            for name, each in names.items()
            for quantity in ("share", *quantities)
        }

    def statistics(self, pixels: Pixels) -> Reduced:
        if not pixels.wants(BREAKDOWNS):
            return {}
        found, (cells,) = {}, pixels.truth.cells
        index, sizes = cells.index.flatten().long(), list(cells.sizes.values())
        for quantity in "share", *filter(pixels.__contains__, self.quantities):
            addends = pixels.addends("valid" if quantity == "share" else quantity)
            table = addends.by(index, math.prod(sizes))
            for axis, name in enumerate(cells.sizes):
                sums = addends.scaled(
                    table.view(math.prod(sizes[:axis]), sizes[axis], -1).sum((0, 2))
                )
                found[f"{STRATA}{quantity}/{name}"] = sums
            if len(self._rarities):
                of_classes = found[f"{STRATA}{quantity}/class"]
                found[f"{STRATA}{quantity}/rarity"] = later(np.matmul, of_classes, self._rarities)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        values: dict[str, Any] = {}
        for (quantity, name), metrics in self._metrics.items():
            if (sums := total.get(f"{STRATA}{quantity}/{name}")) is not None:
                counts = total["pixels" if quantity == "share" else f"{STRATA}share/{name}"]
                values.update(zip(metrics, ratios(sums, counts).tolist(), strict=True))
        return values
