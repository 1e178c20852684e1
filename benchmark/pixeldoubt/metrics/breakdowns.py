"""Where the uncertainty lies, and where the error does."""

from collections.abc import Mapping, Sequence

import numpy as np

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.strata import Strata
from pixeldoubt.metrics.sums import Statistics, ratios

STRATA = "strata/"
"""How the names of these statistics begin."""


class Breakdowns(Measure):
    """Means within strata, named `<quantity>/<breakdown>/<stratum>`, and each one's `share`."""

    def __init__(self, quantities: Sequence[str], breakdowns: Mapping[str, Strata]) -> None:
        self.quantities, self.breakdowns = quantities, breakdowns

    def statistics(self, pixels: Pixels) -> Statistics:
        found = {}
        for name, strata in self.breakdowns.items():
            if (indices := strata.of(pixels)) is None:
                continue
            found[f"{STRATA}share/{name}"] = np.bincount(indices, minlength=len(strata.names))
            for quantity in filter(pixels.values.__contains__, self.quantities):
                sums = np.bincount(indices, pixels.values[quantity], len(strata.names))
                # Sums of no pixel at all are integers.
                found[f"{STRATA}{quantity}/{name}"] = sums.astype(np.float64)
        return found

    def values(self, total: Statistics) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, strata in self.breakdowns.items():
            for quantity in "share", *self.quantities:
                if (sums := total.get(f"{STRATA}{quantity}/{name}")) is not None:
                    counts = total["pixels" if quantity == "share" else f"{STRATA}share/{name}"]
                    means = zip(strata.names, ratios(sums, counts).tolist(), strict=True)
                    values |= {f"{quantity}/{name}/{stratum}": mean for stratum, mean in means}
        return values
