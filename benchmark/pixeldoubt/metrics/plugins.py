"""A user's own metrics."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.errors import require
from pixeldoubt.metrics.glossary import meaning_of
from pixeldoubt.metrics.pixels import Measure, Pixels, below
from pixeldoubt.metrics.sums import Statistics

Better = Literal["lower", "higher"]


class Metric(Measure):
    """The base of a plug-in. Its `statistics` of an image are numbers or arrays that add up."""

    better: ClassVar[Mapping[str, Better]]
    """The names of its `values`, each with the way that is better."""


class Checked(Measure):
    """A plug-in, with its statistics kept apart from all others and its faults put down to it."""

    def __init__(self, name: str) -> None:
        plugin = Plugin.named(name)
        self.name, self._metric = str(plugin), plugin.build(plugin.find("metric", Metric))
        self._prefix = f"plugin/{self.name}/"
        better = getattr(self._metric, "better", None)
        require(
            isinstance(better, Mapping)
            and {*better.values()} in ({"lower"}, {"higher"}, {"lower", "higher"}),
            f"{self.name} must say which way is better, as in better = {{'mine': 'lower'}}.",
        )
        self.better: dict[str, Better] = dict(self._metric.better)
        for metric in self.better:
            require(
                str(metric).isidentifier() and not meaning_of(metric),
                f"{self.name} has a metric '{metric}'. Give it a name that is none of ours, of "
                "letters, digits and _.",
            )

    def statistics(self, pixels: Pixels) -> Statistics:
        with users_code(self.name):
            found = self._metric.statistics(pixels)
            return {self._prefix + name: np.array(x, np.float64) for name, x in found.items()}

    def values(self, total: Statistics) -> dict[str, float]:
        with users_code(self.name), np.errstate(divide="ignore", invalid="ignore"):
            found = self._metric.values(below(self._prefix, total))
            return {name: float(found[name]) for name in self.better}
