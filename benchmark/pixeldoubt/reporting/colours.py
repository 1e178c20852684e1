"""How each task's maps are coloured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, LogNorm, Normalize
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.data import Spec
from pixeldoubt.evaluation import Example
from pixeldoubt.targets import Task, has_depth, has_label

NO_TARGET = "#d9d9d9"
_CLIPPED = 0.01
"""The share of an image's pixels that may lie beyond either end of a scale."""
_DECADES = 4
"""The widest span of a logarithmic scale."""


@dataclass(frozen=True)
class Scale:
    colours: Colormap
    norm: Normalize
    unit: str = ""
    names: list[str] | None = None
    """For categories, what each colour stands for."""


Layers = dict[str, NDArray[Any]]
"""Maps by title, with NaN where there is no target."""


class Colouring(ABC):
    """Scales that are shared by a set of images, so that a colour means the same in each."""

    def __init__(self, spec: Spec, examples: Iterable[Example]) -> None:
        self.spec = spec
        self._ranges: dict[str, tuple[float, float]] = {}
        for example in examples:
            layers = self.layers(example) | {"total": example.prediction.total.numpy()}
            valid = np.isfinite(layers.get("truth", np.nan))
            for title, layer in layers.items():
                if (values := layer[valid if valid.any() else np.isfinite(layer)]).size:
                    low, high = np.quantile(values, [_CLIPPED, 1 - _CLIPPED]).tolist()
                    least, most = self._ranges.get(title, (math.inf, -math.inf))
                    self._ranges[title] = min(low, least), max(high, most)

    def layers(self, example: Example) -> Layers:
        maps, target = example.prediction, example.target
        layers = {"prediction": maps.prediction}
        if target is not None:
            missing = ~self._valid(target)
            layers = {
                "truth": target.float().masked_fill(missing, torch.nan),
                **layers,
                "error": self._error(maps.prediction, target).masked_fill(missing, torch.nan),
            }
        layers |= {"aleatoric": maps.aleatoric, "epistemic": maps.epistemic}
        return {title: layer.float().numpy() for title, layer in layers.items()}

    @abstractmethod
    def scale(self, title: str) -> Scale: ...

    @abstractmethod
    def _valid(self, target: Tensor) -> Tensor: ...

    @abstractmethod
    def _error(self, prediction: Tensor, target: Tensor) -> Tensor: ...

    def _range(self, *titles: str) -> tuple[float, float]:
        ends = [end for title in titles for end in self._ranges.get(title, ())]
        low, high = min(ends, default=0), max(ends, default=0)
        return low, high if high > 0 else 1.0

    def _linear(self, name: str, unit: str, title: str) -> Scale:
        return Scale(_colour_map(name), Normalize(0, self._range(title)[1]), unit)

    def _logarithmic(self, name: str, unit: str, *titles: str) -> Scale:
        low, high = self._range(*titles)
        low = min(max(low, high / 10**_DECADES), high / 2)
        return Scale(_colour_map(name), _ClippedLogNorm(low, high), unit)


class SegmentationColouring(Colouring):
    def scale(self, title: str) -> Scale:
        if title in ("truth", "prediction"):
            return _categories(self.spec.classes, np.array(self.spec.class_colours) / 255)
        if title == "error":
            return _categories(["right", "wrong"], ["#ffffff", "#c1272d"])
        return self._linear("magma", "entropy (nats)", title)

    def _valid(self, target: Tensor) -> Tensor:
        return has_label(target)

    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction != target).float()


class DepthColouring(Colouring):
    def scale(self, title: str) -> Scale:
        if title in ("truth", "prediction"):
            return self._logarithmic("viridis_r", "depth (m)", "truth", "prediction")
        if title == "error":
            return self._linear("Reds", "absolute error (m)", title)
        return self._logarithmic("magma", "variance (m²)", title)

    def _valid(self, target: Tensor) -> Tensor:
        return has_depth(target)

    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).abs()


_COLOURINGS: dict[Task, type[Colouring]] = {
    "segmentation": SegmentationColouring,
    "depth": DepthColouring,
}


def colouring_for(spec: Spec, examples: Iterable[Example]) -> Colouring:
    return _COLOURINGS[spec.task](spec, examples)


class _ClippedLogNorm(LogNorm):
    """Shows 0 as the least value. LogNorm would show it as missing."""

    def __call__(self, value: Any, clip: bool | None = None) -> Any:
        return super().__call__(np.maximum(value, self.vmin or 0), clip)


def _colour_map(name: str) -> Colormap:
    return matplotlib.colormaps[name].with_extremes(bad=NO_TARGET)


def _categories(names: list[str], colours: Any) -> Scale:
    colour_map = ListedColormap(colours).with_extremes(bad=NO_TARGET)
    return Scale(colour_map, BoundaryNorm(np.arange(len(names) + 1) - 0.5, len(names)), names=names)
