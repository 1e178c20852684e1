"""A user's own metrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.errors import require
from pixeldoubt.metrics.glossary import meaning_of
from pixeldoubt.metrics.pixels import Measure, Pixels, Reduced, names_under
from pixeldoubt.metrics.sums import Statistics

Better = Literal["lower", "higher"]
_VALUES = "loss", "wrong", "error", "confidence"


class PixelArrays:
    """An image as a plug-in sees it: NumPy arrays, which are fetched when first used."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels, self.prediction = pixels, pixels.prediction

    @cached_property
    def target(self) -> NDArray[Any]:
        return self._plane(self._pixels.target)

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        return self._plane(self._pixels.valid)

    @cached_property
    def maps(self) -> dict[str, NDArray[Any]]:
        return {name: self._plane(x) for name, x in self._pixels.maps.items()}

    @cached_property
    def values(self) -> dict[str, NDArray[Any]]:
        """Over the valid pixels. A method of scores alone has only its maps here."""
        pixels = self._pixels
        own = {"prediction": pixels["predicted"]} if "predicted" in pixels else {}
        own |= {name: pixels[name] for name in _VALUES if name in pixels}
        planes = self.maps | {name: self._plane(x) for name, x in own.items()}
        return {name: plane[self.valid] for name, plane in planes.items()}

    def _plane(self, values: Tensor) -> NDArray[Any]:
        plane = values.view(self._pixels.truth.target.shape).cpu().numpy()
        return plane.astype(np.float64 if values.is_floating_point() else plane.dtype)


class Metric(ABC):
    """The base of a plug-in."""

    better: ClassVar[Mapping[str, Better]]
    """The names of its `values`, each with the way that is better."""

    @abstractmethod
    def statistics(self, pixels: PixelArrays) -> Statistics:
        """Of one image: numbers or arrays that add up."""

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]:
        """From their sum over any images."""


class PluginMetric(Measure):
    """A plug-in, with its statistics kept apart from all others and its faults put down to it."""

    needs_prediction = False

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

    def statistics(self, pixels: Pixels) -> Reduced:
        with users_code(self.name):
            found = self._metric.statistics(PixelArrays(pixels))
            return {self._prefix + name: np.array(x, np.float64) for name, x in found.items()}

    def values(self, total: Statistics) -> dict[str, float]:
        with users_code(self.name), np.errstate(divide="ignore", invalid="ignore"):
            found = self._metric.values(names_under(self._prefix, total))
            return {name: float(found[name]) for name in self.better}
