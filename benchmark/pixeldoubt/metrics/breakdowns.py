"""Where the uncertainty lies: by boundary, object size, depth, noise, class and rarity."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.reductions import marginal
from pixeldoubt.metrics.strata import SHARE_EDGES, SHARE_NAMES, Stratifier
from pixeldoubt.metrics.sums import Statistics, ratios

BREAKDOWNS = "breakdowns"
"""The name by which all these metrics are chosen."""
STRATA_PREFIX = "strata/"
"""How the names of these statistics begin."""
_SHARE = "share"


class Breakdowns(Measure):
    """The means of some (H, W) maps within strata of the valid pixels, pooled over the images.

    - `<quantity>/<breakdown>/<stratum>`, such as `epistemic/depth/8-16 m`: the mean in a stratum.
    - `share/<breakdown>/<stratum>`: the share of the valid pixels that is in the stratum.

    Args:
        quantities: The values of the `Pixels` to average. Those that an image lacks are skipped.
        stratifier: The task's breakdowns.
        class_shares: Each class's share of the valid training pixels. With them, the classes are
            also grouped by `rarity`.
    """

    def __init__(
        self, quantities: Sequence[str], stratifier: Stratifier, class_shares: Sequence[float] = ()
    ) -> None:
        self.quantities = quantities
        self.stratifier = stratifier

        stratum_names = dict(stratifier.names)
        self._rarity_of_class: NDArray[Any] | None = None
        """(classes, strata of rarity), one-hot."""
        if len(class_shares) > 0:
            rarities = np.digitize(class_shares, SHARE_EDGES)
            self._rarity_of_class = np.eye(len(SHARE_NAMES), dtype=int)[rarities]
            stratum_names["rarity"] = SHARE_NAMES
            stratum_names["class"] = stratum_names.pop("class")  # The longest list comes last.

        # `values` runs for every resample, so the names are made only once.
        self._metric_names: dict[tuple[str, str], list[str]] = {}
        for breakdown, strata in stratum_names.items():
            for quantity in (_SHARE, *quantities):
                names = [f"{quantity}/{breakdown}/{stratum}" for stratum in strata]
                self._metric_names[quantity, breakdown] = names

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if not pixels.wants(BREAKDOWNS):
            return {}
        # One pass over the pixels fills a table with an axis for each breakdown.
        (strata,) = pixels.truth.strata
        cells = strata.cells.flatten()
        shape = tuple(strata.sizes.values())
        tables = {_SHARE: pixels.counts_by_bin(cells, math.prod(shape))}
        for quantity in self.quantities:
            if quantity in pixels:
                tables[quantity] = pixels.sums_by_bin(quantity, cells, math.prod(shape))

        sums = {}
        for quantity, table in tables.items():
            for axis, breakdown in enumerate(strata.sizes):
                sums[_statistic(quantity, breakdown)] = marginal(table.reshape(shape), axis)
            if self._rarity_of_class is not None:
                by_class = sums[_statistic(quantity, "class")]
                sums[_statistic(quantity, "rarity")] = by_class @ self._rarity_of_class
        return sums

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        values: dict[str, float] = {}
        for (quantity, breakdown), names in self._metric_names.items():
            sums = total.get(_statistic(quantity, breakdown))
            if sums is None:
                continue
            counts = total["pixels"] if quantity == _SHARE else total[_statistic(_SHARE, breakdown)]
            values.update(zip(names, ratios(sums, counts).tolist(), strict=True))
        return values


def _statistic(quantity: str, breakdown: str) -> str:
    """Return the name of the statistic that holds a quantity's sum in each stratum."""
    return f"{STRATA_PREFIX}{quantity}/{breakdown}"
