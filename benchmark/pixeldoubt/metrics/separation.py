"""How far the two kinds of uncertainty are really apart, and how near one is to the true noise."""

import math

import numpy as np

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.sketches import Floats, Joint
from pixeldoubt.metrics.sums import Statistics, ratio


class RankCorrelation(Measure):
    """Spearman's, over all valid pixels. If they lack one of the two values, it has no metric."""

    def __init__(self, name: str, first: str, second: str) -> None:
        self.name, self._joint, self.keys = name, f"joint/{name}", (first, second)

    def statistics(self, pixels: Pixels) -> Statistics:
        if not all(key in pixels.values for key in self.keys):
            return {}
        values = [pixels.values[key] for key in self.keys]
        return {self._joint: Joint.of(values, [pixels.order(key) for key in self.keys])}

    def values(self, total: Statistics) -> dict[str, float]:
        return {self.name: _spearman(total[self._joint])} if self._joint in total else {}


class NoiseError(Measure):
    """The mean absolute error of the aleatoric map, where the true noise is known.

    Args:
        power: Brings the map to the noise's units: 1 for an entropy, ½ for a variance.
    """

    def __init__(self, power: float) -> None:
        self.power = power

    def statistics(self, pixels: Pixels) -> Statistics:
        if (noise := pixels.values.get("noise")) is None or "aleatoric" not in pixels.values:
            return {}
        return {"noise_error": np.abs(pixels.values["aleatoric"] ** self.power - noise).sum()}

    def values(self, total: Statistics) -> dict[str, float]:
        if "noise_error" not in total:
            return {}
        return {"noise_error": ratio(total["noise_error"], total["pixels"])}


def _spearman(counts: Floats) -> float:
    margins = counts.sum(1), counts.sum(0)
    ranks = [margin.cumsum() - (margin + margin.sum()) / 2 for margin in margins]  # about the mean
    spreads = [margin @ rank**2 for margin, rank in zip(margins, ranks, strict=True)]
    return ratio(ranks[0] @ counts @ ranks[1], math.sqrt(spreads[0] * spreads[1]))
