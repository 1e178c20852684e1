"""A user's own metrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.errors import require
from pixeldoubt.metrics.glossary import meaning_of
from pixeldoubt.metrics.pixels import Measure, Pixels, names_under
from pixeldoubt.metrics.reductions import to_numpy
from pixeldoubt.metrics.sums import Statistics

Better = Literal["lower", "higher"]

_PREFIX = "plugin/"
_TASK_VALUES = {
    "prediction": "predicted",
    "loss": "loss",
    "wrong": "wrong",
    "error": "error",
    "confidence": "confidence",
}
"""The values that a plug-in sees beside the maps, each with its name among the `Pixels`."""


def is_of_plugin(statistic: str) -> bool:
    """Return whether this is the name of a statistic that a user's metric has made."""
    return statistic.startswith(_PREFIX)


class PixelArrays:
    """An image as a plug-in sees it: NumPy arrays, each copied from the device when first used."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self.prediction = pixels.prediction
        """The method's prediction, whose tensors are still on their device."""

    @cached_property
    def target(self) -> NDArray[Any]:
        """The (H, W) labels, or depths in metres."""
        return self._as_plane(self._pixels.target)

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        """The (H, W) mask of the pixels that count."""
        return self._as_plane(self._pixels.valid)

    @cached_property
    def maps(self) -> dict[str, NDArray[Any]]:
        """The method's (H, W) maps: the kinds of uncertainty, the scores and the diagnostics."""
        return {name: self._as_plane(values) for name, values in self._pixels.maps.items()}

    @cached_property
    def values(self) -> dict[str, NDArray[Any]]:
        """Each map at the valid pixels, and `prediction`, `loss`, `wrong` and `error` there.

        Segmentation also has `confidence`. A method that gives only scores has only its maps.
        """
        planes = dict(self.maps)
        for name, name_in_pixels in _TASK_VALUES.items():
            if name_in_pixels in self._pixels:
                planes[name] = self._as_plane(self._pixels[name_in_pixels])
        return {name: plane[self.valid] for name, plane in planes.items()}

    def _as_plane(self, values: Tensor) -> NDArray[Any]:
        """Return (H·W,) values as an (H, W) copy that the plug-in may change, floats in float64."""
        plane = to_numpy(values.view(self._pixels.truth.target.shape))
        return plane.astype(np.float64 if values.is_floating_point() else plane.dtype)


class Metric(ABC):
    """The base class of a user's metric. Its intervals and ranks follow from these two methods."""

    better: ClassVar[Mapping[str, Better]]
    """The name of each of its `values`, and whether `"lower"` or `"higher"` is better."""

    @abstractmethod
    def statistics(self, pixels: PixelArrays) -> Statistics:
        """Return one image's statistics: numbers or arrays, by name, that add up over images."""

    @abstractmethod
    def values(self, total: Statistics) -> dict[str, float]:
        """Return the metrics, from the sum of the statistics of any images."""


class PluginMetric(Measure):
    """A user's `Metric` as a measure of a suite.

    Its statistics are kept apart from all others, and its exceptions are reported under its name.

    Args:
        name: The plug-in, as `module:Class` or `module:Class(option=value)`.
    """

    needs_prediction = False
    needs_probabilities = True

    def __init__(self, name: str) -> None:
        plugin = Plugin.named(name)
        self.name = str(plugin)
        self._metric = plugin.build(plugin.find("metric", Metric))
        self._prefix = f"{_PREFIX}{self.name}/"
        self.better = self._checked_directions()

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        with users_code(self.name):
            statistics = self._metric.statistics(PixelArrays(pixels))
            return {
                self._prefix + name: np.array(value, np.float64)
                for name, value in statistics.items()
            }

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        with users_code(self.name), np.errstate(divide="ignore", invalid="ignore"):
            values = self._metric.values(names_under(self._prefix, total))
            return {name: float(values[name]) for name in self.better}

    def _checked_directions(self) -> dict[str, Better]:
        """Return the plug-in's `better`, once its names and its directions are checked."""
        better = getattr(self._metric, "better", None)
        directions = set(better.values()) if isinstance(better, Mapping) else set()
        require(
            bool(directions) and directions.issubset(get_args(Better)),
            f"{self.name} must say which way is better, as in better = {{'mine': 'lower'}}.",
        )
        for metric in self._metric.better:
            require(
                str(metric).isidentifier() and meaning_of(metric) is None,
                f"{self.name} has a metric '{metric}'. Give it a name that is none of ours, of "
                "letters, digits and _.",
            )
        return dict(self._metric.better)
